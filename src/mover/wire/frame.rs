//! The greeting and the frames that data and control connections share.
//!
//! A frame is a kind (1 byte), a lane (1), a big-endian length (4) and that many bytes.

use std::num::NonZeroU64;
use std::time::Duration;

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::time::{Instant, sleep_until, timeout};

use crate::mover::{MoverError, Result};

/// The most that a frame may carry, both before and after decompression.
pub const MAX_PAYLOAD: usize = 1024 * 1024;

/// A peer that sends not one byte for this long is lost.
pub const SILENCE_LIMIT: Duration = Duration::from_secs(30);

const VERSION: u16 = 5;
const HEADER_LEN: usize = 6;
/// One TLS record.
const READ_AHEAD: usize = 16 * 1024;

#[derive(Clone, Copy)]
pub enum Protocol {
    Data,
    Control,
}

impl Protocol {
    /// Magic bytes and a version. These ten bytes must keep their form in every version.
    fn greeting(self) -> Vec<u8> {
        let magic = match self {
            Self::Data => b"DROVER/D",
            Self::Control => b"DROVER/C",
        };
        [&magic[..], &VERSION.to_be_bytes()].concat()
    }

    async fn say(self, stream: &mut (impl AsyncWrite + Unpin)) -> Result<()> {
        stream.write_all(&self.greeting()).await.map_err(MoverError::lost)?;
        stream.flush().await.map_err(MoverError::lost)
    }

    fn check(self, [magic @ .., high, low]: [u8; 10]) -> Result<()> {
        match u16::from_be_bytes([high, low]) {
            _ if !self.greeting().starts_with(&magic) => {
                Err(MoverError::protocol("the peer is not a Drover mover"))
            }
            VERSION => Ok(()),
            theirs => Err(MoverError::Version { ours: VERSION, theirs }),
        }
    }
}

/// Speaks first, and checks the answer.
pub async fn greet(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), protocol: Protocol) -> Result<()> {
    protocol.say(stream).await?;
    protocol.check(hear(stream).await?)
}

/// Speaks second, so that its answer proves the connection to be alive.
pub async fn answer(stream: &mut (impl AsyncRead + AsyncWrite + Unpin), protocol: Protocol) -> Result<()> {
    let theirs = hear(stream).await?;
    protocol.say(stream).await?;
    protocol.check(theirs)
}

async fn hear(stream: &mut (impl AsyncRead + Unpin)) -> Result<[u8; 10]> {
    let mut theirs = [0; 10];
    timeout(SILENCE_LIMIT, stream.read_exact(&mut theirs))
        .await
        .map_err(|_| silent())?
        .map_err(MoverError::lost)?;
    Ok(theirs)
}

fn silent() -> MoverError {
    MoverError::lost(format_args!("it was silent for {} seconds", SILENCE_LIMIT.as_secs()))
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Lane {
    Offers,
    Requests,
    Changes,
}

impl Lane {
    pub const ALL: [Self; 3] = [Self::Offers, Self::Requests, Self::Changes];
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Frame {
    Heartbeat,
    /// A command or a reply on a control connection.
    Control(Bytes),
    /// Whole messages of one lane, end to end.
    Batch {
        lane: Lane,
        compressed: bool,
        payload: Bytes,
    },
    /// The lane's reader has made room for this much more.
    Credit {
        lane: Lane,
        amount: u32,
    },
    /// Why the receiver has given up.
    Failure(Bytes),
}

impl Frame {
    pub(super) fn encode(self) -> Result<impl Buf> {
        let (kind, lane, payload) = match self {
            Self::Heartbeat => (0, 0, Bytes::new()),
            Self::Control(payload) => (1, 0, payload),
            Self::Batch { lane, compressed, payload } => (2 + u8::from(compressed), lane as u8, payload),
            Self::Credit { lane, amount } => (4, lane as u8, Bytes::copy_from_slice(&amount.to_be_bytes())),
            Self::Failure(reason) => (5, 0, reason),
        };
        let [a, b, c, d] = (within_limit(payload.len())? as u32).to_be_bytes();
        Ok(Buf::chain(std::io::Cursor::new([kind, lane, a, b, c, d]), payload))
    }

    /// Takes one frame off the front of `buffer`, if it is all there.
    pub(super) fn decode(buffer: &mut BytesMut) -> Result<Option<Self>> {
        let Some(&[kind, lane, ref len @ ..]) = buffer.first_chunk::<HEADER_LEN>() else { return Ok(None) };
        let len = within_limit(u32::from_be_bytes(*len) as usize)?;
        if buffer.len() < HEADER_LEN + len {
            buffer.reserve(HEADER_LEN + len - buffer.len() + READ_AHEAD);
            return Ok(None);
        }
        buffer.advance(HEADER_LEN);
        let mut payload = buffer.split_to(len).freeze();
        if len < 4 * READ_AHEAD {
            // A copy, so that a small frame in a queue does not pin a large buffer.
            payload = Bytes::copy_from_slice(&payload);
        }
        Ok(Some(match (kind, Lane::ALL.get(usize::from(lane))) {
            (0, _) => Self::Heartbeat,
            (1, _) => Self::Control(payload),
            (2 | 3, Some(&lane)) => Self::Batch { lane, compressed: kind == 3, payload },
            (4, Some(&lane)) if len == 4 => Self::Credit { lane, amount: payload.get_u32() },
            (5, _) => Self::Failure(payload),
            _ => return Err(MoverError::protocol("a frame of an unknown kind")),
        }))
    }
}

fn within_limit(len: usize) -> Result<usize> {
    if len > MAX_PAYLOAD {
        return Err(MoverError::protocol(format_args!("a frame of {len} bytes exceeds {MAX_PAYLOAD}")));
    }
    Ok(len)
}

pub struct FrameReader<R> {
    stream: R,
    buffer: BytesMut,
}

impl<R: AsyncRead + Unpin> FrameReader<R> {
    pub fn new(stream: R) -> Self {
        Self { stream, buffer: BytesMut::new() }
    }

    /// Cancel safe.
    pub async fn read(&mut self) -> Result<Frame> {
        self.read_with_patience(SILENCE_LIMIT).await
    }

    pub async fn read_with_patience(&mut self, patience: Duration) -> Result<Frame> {
        loop {
            if let Some(frame) = Frame::decode(&mut self.buffer)? {
                return Ok(frame);
            }
            self.buffer.reserve(HEADER_LEN);
            let read = timeout(patience, self.stream.read_buf(&mut self.buffer)).await;
            match read.map_err(|_| silent())? {
                Ok(1..) => {}
                Err(error) if error.kind() != std::io::ErrorKind::UnexpectedEof => {
                    return Err(MoverError::lost(error));
                }
                _ => return Err(MoverError::lost("it closed the connection")),
            }
        }
    }
}

pub struct FrameWriter<W> {
    stream: W,
    pace: Option<Pace>,
}

impl<W: AsyncWrite + Unpin> FrameWriter<W> {
    pub fn new(stream: W, bytes_per_second: Option<NonZeroU64>) -> Self {
        Self { stream, pace: bytes_per_second.map(|rate| Pace { rate, due: Instant::now() }) }
    }

    pub async fn write(&mut self, frame: Frame) -> Result<()> {
        let mut bytes = frame.encode()?;
        while bytes.has_remaining() {
            let len = match &mut self.pace {
                Some(pace) => pace.admit(bytes.remaining()).await,
                None => bytes.remaining(),
            };
            self.stream.write_all_buf(&mut (&mut bytes).take(len)).await.map_err(MoverError::lost)?;
        }
        self.stream.flush().await.map_err(MoverError::lost)
    }
}

/// Holds a rate in small slices, so that a slow link is never a silent one.
struct Pace {
    rate: NonZeroU64,
    due: Instant,
}

impl Pace {
    const SLICES_PER_SECOND: u64 = 20;
    /// How much lost time may be made up, timers being late more often than early.
    const CATCH_UP: Duration = Duration::from_millis(50);

    /// Waits until some of `wanted` bytes may go, and says how many.
    async fn admit(&mut self, wanted: usize) -> usize {
        let len = (wanted as u64).min(self.rate.get().div_ceil(Self::SLICES_PER_SECOND));
        let now = Instant::now();
        self.due += now.saturating_duration_since(self.due).saturating_sub(Self::CATCH_UP);
        self.due += Duration::from_secs_f64(len as f64 / self.rate.get() as f64);
        if self.due > now {
            sleep_until(self.due).await;
        }
        len as usize
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::duplex;

    use super::*;

    #[tokio::test]
    async fn frames_survive_a_stream_that_takes_three_bytes_at_a_time() {
        let frames = [
            Frame::Heartbeat,
            Frame::Control("command".into()),
            Frame::Batch { lane: Lane::Changes, compressed: true, payload: "batch".into() },
            Frame::Credit { lane: Lane::Requests, amount: 70_000 },
            Frame::Failure("reason".into()),
        ];
        let (near, far) = duplex(3);
        let (mut writer, mut reader) = (FrameWriter::new(near, None), FrameReader::new(far));
        for frame in frames {
            let (written, read) = tokio::join!(writer.write(frame.clone()), reader.read());
            assert_eq!((written, read), (Ok(()), Ok(frame)));
        }
    }

    #[test]
    fn an_oversized_frame_is_refused_on_its_header() {
        let mut header = BytesMut::from(&[2, 0, 0, 0x10, 0, 1][..]);
        assert!(matches!(Frame::decode(&mut header), Err(MoverError::Protocol(_))));
    }

    #[tokio::test(start_paused = true)]
    async fn a_slow_link_keeps_its_rate_and_is_never_silent() {
        let frame = Frame::Control(vec![0; 100_000].into());
        let (near, far) = duplex(MAX_PAYLOAD);
        let (mut writer, mut reader) = (FrameWriter::new(near, NonZeroU64::new(1000)), FrameReader::new(far));
        let start = Instant::now();
        let (_, read) = tokio::join!(writer.write(frame.clone()), reader.read());
        assert_eq!(read, Ok(frame));
        assert_eq!(start.elapsed().as_secs(), 100, "on the paused clock");
    }
}
