//! A relay's loopback port: one line of JSON each way.

use std::io;
use std::sync::Arc;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::{AsyncBufReadExt, AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};

use super::entrance::Entrance;
use super::link;
use super::settings::Order;
use super::tally::{Counts, Tally};

const LONGEST_LINE: u64 = 16 << 10;

/// An exit only reports.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum Request {
    Report,
    Obey(Order),
    ProbeLink,
    ProbeTarget,
    /// Whether this port of its local target answers.
    ProbeLocal(u16),
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Report {
    pub counts: Counts,
    pub order: Option<Order>,
    /// Why a probe failed.
    pub problem: Option<String>,
}

pub async fn ask(mut stream: impl AsyncRead + AsyncWrite + Unpin, request: Request) -> io::Result<Report> {
    write_line(&mut stream, &request).await?;
    read_line(&mut stream).await
}

pub(super) async fn serve(listener: TcpListener, tally: Arc<Tally>, entrance: Option<Arc<Entrance>>) {
    link::accept_each(listener, |socket| drop(tokio::spawn(answer(socket, tally.clone(), entrance.clone()))))
        .await;
}

async fn answer(mut socket: TcpStream, tally: Arc<Tally>, entrance: Option<Arc<Entrance>>) -> io::Result<()> {
    let outcome = match (read_line(&mut socket).await?, &entrance) {
        (Request::Obey(order), Some(entrance)) => {
            entrance.obey(order);
            entrance.await_lull().await;
            Ok(())
        }
        (Request::ProbeLink, Some(entrance)) => entrance.probe_link().await,
        (Request::ProbeTarget, Some(entrance)) => entrance.probe_target().await,
        (Request::ProbeLocal(port), Some(entrance)) => entrance.probe_local(port).await,
        _ => Ok(()),
    };
    let (order, problem) =
        (entrance.map(|entrance| entrance.order()), outcome.err().map(|error| error.to_string()));
    write_line(&mut socket, &Report { counts: tally.counts(), order, problem }).await
}

async fn write_line(stream: &mut (impl AsyncWrite + Unpin), message: &impl Serialize) -> io::Result<()> {
    let line = serde_json::to_string(message)? + "\n";
    stream.write_all(line.as_bytes()).await
}

async fn read_line<T: DeserializeOwned>(stream: &mut (impl AsyncRead + Unpin)) -> io::Result<T> {
    let mut line = String::new();
    match BufReader::new(stream.take(LONGEST_LINE)).read_line(&mut line).await? {
        0 => Err(io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(serde_json::from_str(&line)?),
    }
}
