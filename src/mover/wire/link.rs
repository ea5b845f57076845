//! Carries three lanes over one stream, between blocking stages and the async socket.
//!
//! Invariants:
//! - A lane may have only its window in flight. That bounds memory, and means the socket is always
//!   being read: one full lane cannot stall another, or hide a heartbeat or a failure.
//! - The first failure, from any stage or from the socket, stops every stage and is the one reported.

use std::convert::Infallible;
use std::num::NonZeroU64;
use std::panic::resume_unwind;
use std::pin::pin;
use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use bytes::Bytes;
use futures::executor::block_on;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::select;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::sync::{Mutex, Semaphore};
use tokio::task::spawn_blocking;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::frame::{Frame, FrameReader, FrameWriter, Lane, MAX_PAYLOAD, SILENCE_LIMIT};
use crate::mover::{MoverError, Result};

const HEARTBEAT_INTERVAL: Duration = Duration::from_secs(5);

/// Bytes that may be in flight: for changes, enough to fill 2.5 Gbit/s at 50 ms.
fn window(lane: Lane) -> usize {
    match lane {
        Lane::Offers | Lane::Requests => 4 << 20,
        Lane::Changes => 16 << 20,
    }
}

/// What a batch takes from its window. Even an empty one takes some, or they could pile up.
fn cost(payload: &Bytes) -> u32 {
    payload.len() as u32 + 128
}

/// glibc returns free memory to the kernel beyond twice the largest block that it has seen freed
/// (see `mallopt(3)`). Left at a batch's size, that costs a seventh of a copy's time in page faults.
fn keep_freed_memory() {
    drop(std::hint::black_box(Vec::<u8>::with_capacity(window(Lane::Changes))));
}

#[derive(Clone, Copy)]
pub enum Side {
    Sender { bytes_per_second: Option<NonZeroU64> },
    Receiver,
}

impl Side {
    fn rate_limit(self) -> Option<NonZeroU64> {
        match self {
            Self::Sender { bytes_per_second } => bytes_per_second,
            Self::Receiver => None,
        }
    }
}

pub struct Link {
    lanes: [LaneState; 3],
    outgoing: UnboundedSender<Frame>,
    failure: OnceLock<MoverError>,
    stopped: CancellationToken,
}

struct LaneState {
    /// What is left of the window. Both sides keep count, so an overrun is caught.
    room: Semaphore,
    arrivals: UnboundedSender<(bool, Bytes)>,
    queue: Mutex<UnboundedReceiver<(bool, Bytes)>>,
}

impl LaneState {
    fn new(lane: Lane) -> Self {
        let (arrivals, queue) = unbounded_channel();
        Self { room: Semaphore::new(window(lane)), arrivals, queue: Mutex::new(queue) }
    }
}

impl Link {
    /// Runs blocking `work` over a greeted stream. Returns only once `work` has, even if cancelled.
    pub async fn run<T: Send + 'static>(
        stream: impl AsyncRead + AsyncWrite,
        side: Side,
        cancel: &CancellationToken,
        work: impl FnOnce(&Self) -> Result<T> + Send + 'static,
    ) -> Result<T> {
        keep_freed_memory();
        let (outgoing, queued) = unbounded_channel();
        let lanes = Lane::ALL.map(LaneState::new);
        if let Some(rate) = side.rate_limit() {
            // Queue about a second's worth, or progress would run far ahead of the link.
            let useful = (rate.get() as usize).saturating_add(MAX_PAYLOAD);
            lanes[Lane::Changes as usize].room.forget_permits(window(Lane::Changes).saturating_sub(useful));
        }
        let link =
            Arc::new(Self { lanes, outgoing, failure: OnceLock::new(), stopped: cancel.child_token() });
        let _stop_if_dropped = link.stopped.clone().drop_guard();

        let worker = spawn_blocking({
            let link = Arc::clone(&link);
            move || link.stage(|| work(&link))
        });
        let mut worker = pin!(async { worker.await.unwrap_or_else(|error| Err(MoverError::lost(error))) });
        let mut pump = pin!(link.pump(stream, side, queued));
        let outcome = select! {
            outcome = &mut worker => outcome,
            Err(error) = &mut pump => {
                link.fail(error);
                return worker.await;
            }
        };
        if let (Side::Receiver, Err(error)) = (side, &outcome)
            && !error.is_transient()
        {
            // Let the sender hang up: closing first could reset the connection and lose the reason.
            link.post(Frame::Failure(super::encode(error)?.into()));
            let _ = cancel.run_until_cancelled(timeout(SILENCE_LIMIT, pump)).await;
        }
        outcome
    }

    /// Runs two stages at once. If either fails, the other is stopped.
    pub fn both<A: Send, B>(
        &self,
        first: impl FnOnce() -> Result<A> + Send,
        second: impl FnOnce() -> Result<B>,
    ) -> Result<(A, B)> {
        thread::scope(|scope| {
            let first = scope.spawn(|| self.stage(first));
            let second = self.stage(second);
            Ok((first.join().unwrap_or_else(|panic| resume_unwind(panic))?, second?))
        })
    }

    /// Fails once the pass has been stopped. Long work that sends nothing calls this as it goes.
    pub fn check(&self) -> Result<()> {
        if self.stopped.is_cancelled() { Err(self.reason()) } else { Ok(()) }
    }

    fn stage<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let stop_on_panic = self.stopped.clone().drop_guard();
        let outcome = work().map_err(|error| self.fail(error));
        stop_on_panic.disarm();
        outcome
    }

    /// Stops the pass, and returns its first failure.
    fn fail(&self, error: MoverError) -> MoverError {
        let first = self.failure.get_or_init(|| error).clone();
        self.stopped.cancel();
        first
    }

    fn reason(&self) -> MoverError {
        self.failure.get().cloned().unwrap_or(MoverError::Replaced)
    }

    fn wait<T>(&self, event: impl Future<Output = Option<T>>) -> Result<T> {
        block_on(self.stopped.run_until_cancelled(event)).flatten().ok_or_else(|| self.reason())
    }

    fn lane(&self, lane: Lane) -> &LaneState {
        &self.lanes[lane as usize]
    }

    fn post(&self, frame: Frame) {
        // If the pump has ended, it has said why.
        let _ = self.outgoing.send(frame);
    }

    pub(super) fn send_batch(&self, lane: Lane, compressed: bool, payload: Bytes) -> Result<()> {
        self.wait(async { self.lane(lane).room.acquire_many(cost(&payload)).await.ok() })?.forget();
        self.post(Frame::Batch { lane, compressed, payload });
        Ok(())
    }

    /// Returns whether the batch is compressed, and its payload.
    pub(super) fn receive_batch(&self, lane: Lane) -> Result<(bool, Bytes)> {
        let (compressed, payload) = self.wait(async { self.lane(lane).queue.lock().await.recv().await })?;
        let amount = cost(&payload);
        self.lane(lane).room.add_permits(amount as usize);
        self.post(Frame::Credit { lane, amount });
        Ok((compressed, payload))
    }

    pub(super) fn has_batch(&self, lane: Lane) -> bool {
        self.lane(lane).queue.try_lock().is_ok_and(|queue| !queue.is_empty())
    }

    async fn pump(
        &self,
        stream: impl AsyncRead + AsyncWrite,
        side: Side,
        mut queued: UnboundedReceiver<Frame>,
    ) -> Result<Infallible> {
        let (reader, writer) = tokio::io::split(stream);
        let (mut reader, mut writer) =
            (FrameReader::new(reader), FrameWriter::new(writer, side.rate_limit()));
        let read = async {
            loop {
                self.deliver(reader.read().await?, side)?;
            }
        };
        let write = async {
            loop {
                let frame = timeout(HEARTBEAT_INTERVAL, queued.recv()).await.ok().flatten();
                writer.write(frame.unwrap_or(Frame::Heartbeat)).await?;
            }
        };
        // Reading goes first, since the peer's reason is better than a broken pipe.
        select! { biased; ended = read => ended, ended = write => ended }
    }

    fn deliver(&self, frame: Frame, side: Side) -> Result<()> {
        let is_inbound = |lane| (lane == Lane::Requests) == matches!(side, Side::Sender { .. });
        let overrun = || MoverError::protocol("the peer overran its window");
        match frame {
            Frame::Heartbeat => {}
            Frame::Batch { lane, compressed, payload } if is_inbound(lane) => {
                let state = self.lane(lane);
                state.room.try_acquire_many(cost(&payload)).map_err(|_| overrun())?.forget();
                state.arrivals.send((compressed, payload)).map_err(MoverError::lost)?;
            }
            Frame::Credit { lane, amount } if !is_inbound(lane) => {
                let room = &self.lane(lane).room;
                if amount as usize > window(lane) - room.available_permits() {
                    return Err(overrun());
                }
                room.add_permits(amount as usize);
            }
            Frame::Failure(error) if is_inbound(Lane::Requests) => {
                return Err(super::decode::<MoverError>(&error)?.on_destination());
            }
            _ => return Err(MoverError::out_of_turn()),
        }
        Ok(())
    }
}
