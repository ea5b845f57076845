//! Telling whether a pod has been cut off, by calling one that takes every call.

use std::convert::Infallible;
use std::net::SocketAddr;
use std::time::Duration;

use tokio::net::TcpStream;
use tokio::time::{sleep, timeout};

use super::{DATA_PORT, Result, net};

const PATIENCE: Duration = Duration::from_millis(700);
const PAUSE: Duration = Duration::from_millis(100);
/// One call can be lost by chance.
const FAILURES: usize = 3;

pub async fn take_calls() -> Result<Infallible> {
    let listener = net::listen(None, DATA_PORT)?;
    loop {
        drop(net::accept(&listener).await);
    }
}

pub async fn until_reached(witness: SocketAddr) {
    while !answers(witness).await {}
}

pub async fn until_cut_off(witness: SocketAddr) {
    let mut failures = 0;
    while failures < FAILURES {
        failures = if answers(witness).await { 0 } else { failures + 1 };
    }
}

async fn answers(witness: SocketAddr) -> bool {
    tokio::join!(timeout(PATIENCE, TcpStream::connect(witness)), sleep(PAUSE))
        .0
        .is_ok_and(|call| call.is_ok())
}
