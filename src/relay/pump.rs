//! Carries a call's bytes both ways.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;

use super::read_ahead::BUFFER;
use super::tally::Tally;

/// If either side breaks, `near` is reset, so that an answer which was cut short cannot pass for a whole one.
pub async fn join(mut near: TcpStream, far: impl AsyncRead + AsyncWrite, tally: &Tally) {
    let ((from_near, to_near), (from_far, to_far)) = (near.split(), tokio::io::split(far));
    if tokio::try_join!(one_way(from_near, to_far, tally), one_way(from_far, to_near, tally)).is_err() {
        reset(near);
    }
}

pub fn reset(socket: TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
}

async fn one_way(
    mut from: impl AsyncRead + Unpin,
    mut to: impl AsyncWrite + Unpin,
    tally: &Tally,
) -> io::Result<()> {
    loop {
        let (bytes, end) = read_what_is_there(&mut from).await;
        if !bytes.is_empty() {
            tally.note_use();
            to.write_all(&bytes).await?;
            to.flush().await?;
        }
        if let Some(end) = end {
            end?;
            return to.shutdown().await;
        }
    }
}

/// Holds no buffer while it waits. Also says how the stream has ended, if it has.
async fn read_what_is_there(from: &mut (impl AsyncRead + Unpin)) -> (Vec<u8>, Option<io::Result<()>>) {
    poll_fn(|cx| {
        let mut bytes = Vec::with_capacity(BUFFER);
        while bytes.len() < BUFFER {
            let read = pin!(from.read_buf(&mut bytes)).poll(cx);
            match read {
                Poll::Pending if bytes.is_empty() => return Poll::Pending,
                Poll::Pending => break,
                Poll::Ready(Ok(1..)) => {}
                Poll::Ready(end) => return Poll::Ready((bytes, Some(end.map(drop)))),
            }
        }
        Poll::Ready((bytes, None))
    })
    .await
}
