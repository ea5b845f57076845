//! One forwarded port over SPDY/3.1, which costs a container runtime less than half the processor
//! time that a WebSocket does. No maintained crate speaks it, and Kubernetes uses little of it: two
//! streams, and no flow control.

use std::io;

use futures::StreamExt;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, DuplexStream};
use tokio::sync::Notify;
use tokio_util::codec::LengthDelimitedCodec;

pub(super) const LONGEST_MESSAGE: usize = 512 << 10;
/// A frame begins with its type or its stream, then a byte of flags, and three of length.
const HEADER: usize = 8;
const OPEN: u32 = 0x8003_0001;
const OPENED: u32 = 0x8003_0002;
const RESET: u32 = 0x8003_0003;
const GO_AWAY: u32 = 0x8003_0007;
const LAST: u8 = 1;
const ERRORS: u32 = 1;
const DATA: u32 = 3;

/// Ends when the pod's side does, however it does.
pub async fn relay(
    connection: impl AsyncRead + AsyncWrite,
    port: u16,
    local: DuplexStream,
) -> io::Result<()> {
    let (from_pod, mut to_pod) = tokio::io::split(connection);
    let ((mut reader, mut writer), opened) = (tokio::io::split(local), Notify::new());
    let outward = async {
        to_pod.write_all(&[opening(ERRORS, "error", port), opening(DATA, "data", port)].concat()).await?;
        to_pod.flush().await?;
        // Data that comes before the server's answer is dropped.
        opened.notified().await;
        let mut frame = Vec::with_capacity(LONGEST_MESSAGE);
        loop {
            frame.resize(HEADER, 0);
            let length = reader.read_buf(&mut frame).await?;
            frame[..HEADER].copy_from_slice(&header(DATA, if length == 0 { LAST } else { 0 }, length));
            to_pod.write_all(&frame).await?;
            to_pod.flush().await?;
            if length == 0 {
                return std::future::pending().await;
            }
        }
    };
    let inward = async {
        let mut frames = LengthDelimitedCodec::builder()
            .length_field_offset(5)
            .length_field_length(3)
            .length_adjustment(HEADER as isize)
            .num_skip(0)
            .new_read(from_pod);
        while let Some(frame) = frames.next().await.transpose()? {
            let Some((&[a, b, c, d, flags, ..], payload)) = frame.split_first_chunk::<HEADER>() else {
                break;
            };
            match u32::from_be_bytes([a, b, c, d]) {
                OPENED if payload.starts_with(&DATA.to_be_bytes()) => opened.notify_one(),
                DATA if flags & LAST != 0 => return writer.write_all(payload).await,
                DATA => writer.write_all(payload).await?,
                ERRORS if !payload.is_empty() => {
                    return Err(io::Error::other(String::from_utf8_lossy(payload)));
                }
                RESET if payload.starts_with(&DATA.to_be_bytes()) => break,
                GO_AWAY => break,
                _ => {}
            }
        }
        Ok(())
    };
    tokio::select! {
        outcome = outward => outcome,
        outcome = inward => outcome,
    }
}

fn header(first: u32, flags: u8, length: usize) -> [u8; HEADER] {
    (u64::from(first) << 32 | u64::from(flags) << 24 | length as u64).to_be_bytes()
}

/// All the headers of a connection are one zlib stream, here of blocks that are merely stored.
fn opening(stream: u32, kind: &str, port: u16) -> Vec<u8> {
    const ZLIB_HEADER: &[u8] = &[0x78, 0x01];

    let fields = ["streamtype", kind, "port", &port.to_string(), "requestid", "0"];
    let mut headers = (fields.len() as u32 / 2).to_be_bytes().to_vec();
    for text in fields {
        headers.extend([&(text.len() as u32).to_be_bytes(), text.as_bytes()].concat());
    }
    let stored = |bytes: &[u8]| {
        let length = bytes.len() as u16;
        [&[0][..], &length.to_le_bytes(), &(!length).to_le_bytes(), bytes].concat()
    };
    // No parent stream and no priority. The empty block flushes the one before it.
    let payload = [
        &stream.to_be_bytes()[..],
        &[0; 6],
        if stream == ERRORS { ZLIB_HEADER } else { &[] },
        &stored(&headers),
        &stored(&[]),
    ]
    .concat();
    [&header(OPEN, 0, payload.len())[..], &payload].concat()
}
