//! Carries a call's bytes both ways.
//!
//! If either side breaks, the near one is reset, so that an answer which was cut short cannot pass for a whole one.

use std::future::poll_fn;
use std::io;
use std::pin::pin;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio::net::tcp::{ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::link::Stream;
use super::read_ahead::BUFFER;
use super::tally::Tally;

/// On a link, each piece follows its length. An empty one ends its direction.
const HEADER: usize = size_of::<u32>();
/// Some servers never speak, and some callers connect long before they ask.
const FIRST_WORD: Duration = Duration::from_secs(3);

/// Within one cluster.
pub async fn join(mut near: TcpStream, mut far: TcpStream, tally: &Tally) {
    let ((from_near, to_near), (mut from_far, to_far)) = (near.split(), far.split());
    let silence = tally.await_first_word();
    let answer = async {
        timeout(FIRST_WORD, from_far.peek(&mut [0])).await.unwrap_or(Ok(0))?;
        drop(silence);
        copy(from_far, to_near, tally).await
    };
    if tokio::try_join!(copy(from_near, to_far, tally), answer).is_err() {
        reset(near);
        reset(far);
    }
}

/// Over a link. Gives that back if both directions have ended well, so that it can carry another call.
pub async fn carry(mut near: TcpStream, mut link: Stream, tally: &Tally) -> Option<Stream> {
    let ((from_near, to_near), (from_link, to_link)) = (near.split(), tokio::io::split(&mut link));
    if tokio::try_join!(pack(from_near, to_link, tally), unpack(from_link, to_near, tally)).is_err() {
        reset(near);
        return None;
    }
    Some(link)
}

pub fn reset(socket: TcpStream) {
    let _ = rustix::net::sockopt::set_socket_linger(&socket, Some(Duration::ZERO));
}

async fn copy(mut from: ReadHalf<'_>, mut to: WriteHalf<'_>, tally: &Tally) -> io::Result<()> {
    while let Some(piece) = next_piece(&mut from).await? {
        tally.note_use();
        to.write_all(&piece[HEADER..]).await?;
    }
    to.shutdown().await
}

async fn pack(mut from: ReadHalf<'_>, mut to: impl AsyncWrite + Unpin, tally: &Tally) -> io::Result<()> {
    while let Some(piece) = next_piece(&mut from).await? {
        tally.note_use();
        to.write_all(&piece).await?;
        to.flush().await?;
    }
    to.write_u32(0).await?;
    to.flush().await
}

async fn unpack(mut from: impl AsyncRead + Unpin, mut to: WriteHalf<'_>, tally: &Tally) -> io::Result<()> {
    loop {
        let mut bytes = match from.read_u32().await? as usize {
            0 => return to.shutdown().await,
            length @ ..BUFFER => vec![0; length],
            _ => return Err(io::ErrorKind::InvalidData.into()),
        };
        from.read_exact(&mut bytes).await?;
        tally.note_use();
        to.write_all(&bytes).await?;
    }
}

/// With its header, or `None` at the end. Holds no buffer while it waits.
async fn next_piece(from: &mut ReadHalf<'_>) -> io::Result<Option<Vec<u8>>> {
    poll_fn(|cx| {
        let mut piece = Vec::with_capacity(BUFFER);
        piece.extend([0; HEADER]);
        let length = ready!(pin!(from.read_buf(&mut piece)).poll(cx))?;
        piece[..HEADER].copy_from_slice(&(length as u32).to_be_bytes());
        Poll::Ready(Ok((length > 0).then_some(piece)))
    })
    .await
}
