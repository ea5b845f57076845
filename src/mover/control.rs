//! The daemon's end of a control connection.
//!
//! A call is one command, then a frame from the mover twice a second, then its result. The caller
//! answers each frame with a heartbeat, so either end notices when the other has silently gone.

use serde::{Deserialize, Serialize};
use tokio::io::{AsyncRead, AsyncWrite, ReadHalf, WriteHalf};
use tokio::time::timeout;

use super::wire::{Frame, FrameReader, FrameWriter, Protocol, SILENCE_LIMIT};
use super::{Contents, MoverError, Page, PassReport, PassRequest, Progress, Result, wire};

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Command {
    Inspect { checkpoint: Option<String> },
    Pass(PassRequest),
    Dial(Vec<String>),
    Measure { enough: u64 },
    Commit { checkpoint: String },
    Confirm { checkpoint: String },
    Accept,
    Discard,
    Tidy,
    BeginCatalogue { most_bytes: u64 },
    NextPage,
}

#[derive(Debug, Serialize, Deserialize)]
pub(super) enum Reply {
    Working(Progress),
    Inspected(Contents),
    Passed(PassReport),
    Failed(MoverError),
    Done,
    Measured(u64),
    Confirmed { changed: Option<String> },
    Accepted { checkpoint: String },
    Page(Page),
}

/// A connection to one mover. Dropping it ends whatever that mover was doing for it.
pub struct Control<S> {
    reader: FrameReader<ReadHalf<S>>,
    writer: FrameWriter<WriteHalf<S>>,
    /// Stays set if a call is abandoned, whose result must not be taken for the next one's.
    mid_call: bool,
}

impl<S: AsyncRead + AsyncWrite + Unpin> Control<S> {
    pub async fn open(mut stream: S) -> Result<Self> {
        wire::greet(&mut stream, Protocol::Control).await?;
        let (reader, writer) = tokio::io::split(stream);
        Ok(Self { reader: FrameReader::new(reader), writer: FrameWriter::new(writer, None), mid_call: false })
    }

    /// Asks a mover whether its volume has been written to since the pass that gave `checkpoint`.
    pub async fn inspect(&mut self, checkpoint: Option<&str>) -> Result<Contents> {
        match self.call(Command::Inspect { checkpoint: checkpoint.map(str::to_owned) }, |_| {}).await? {
            Reply::Inspected(contents) => Ok(contents),
            _ => Err(MoverError::out_of_turn()),
        }
    }

    /// Has a receiver connect to its sender, for a pass that will [accept](super::Route::Accept).
    pub async fn dial(&mut self, addresses: Vec<String>) -> Result<()> {
        self.order(Command::Dial(addresses)).await
    }

    /// Asks a sender how much room its files take. An answer within `enough` may be too high.
    pub async fn measure(&mut self, enough: u64) -> Result<u64> {
        match self.call(Command::Measure { enough }, |_| {}).await? {
            Reply::Measured(bytes) => Ok(bytes),
            _ => Err(MoverError::out_of_turn()),
        }
    }

    /// Has a sender bring the destination up to date. Success means that it is on disk.
    pub async fn pass(
        &mut self,
        request: PassRequest,
        on_progress: impl FnMut(Progress),
    ) -> Result<PassReport> {
        match self.call(Command::Pass(request), on_progress).await? {
            Reply::Passed(report) => Ok(report),
            _ => Err(MoverError::out_of_turn()),
        }
    }

    /// Has a receiver apply what the pass that gave `checkpoint` staged.
    pub async fn commit(&mut self, checkpoint: &str) -> Result<PassReport> {
        match self.call(Command::Commit { checkpoint: checkpoint.to_owned() }, |_| {}).await? {
            Reply::Passed(report) => Ok(report),
            _ => Err(MoverError::out_of_turn()),
        }
    }

    /// Asks a sender what has changed since the pass that gave `checkpoint` read it, if anything has.
    pub async fn confirm(&mut self, checkpoint: &str) -> Result<Option<String>> {
        match self.call(Command::Confirm { checkpoint: checkpoint.to_owned() }, |_| {}).await? {
            Reply::Confirmed { changed } => Ok(changed),
            _ => Err(MoverError::out_of_turn()),
        }
    }

    /// Asks a receiver for a checkpoint by which its volume, as it now stands, is untouched.
    pub async fn accept(&mut self) -> Result<String> {
        match self.call(Command::Accept, |_| {}).await? {
            Reply::Accepted { checkpoint } => Ok(checkpoint),
            _ => Err(MoverError::out_of_turn()),
        }
    }

    /// Has a receiver remove whatever is staged.
    pub async fn discard(&mut self) -> Result<()> {
        self.order(Command::Discard).await
    }

    /// Tells a receiver that its last checkpoint has been stored, so that it need keep no marker.
    pub async fn tidy(&mut self) -> Result<()> {
        self.order(Command::Tidy).await
    }

    /// Has a sender begin to read all that its volume holds. Of a device, only so many bytes count.
    pub async fn begin_catalogue(&mut self, most_bytes: u64) -> Result<()> {
        self.order(Command::BeginCatalogue { most_bytes }).await
    }

    pub async fn next_page(&mut self) -> Result<Page> {
        match self.call(Command::NextPage, |_| {}).await? {
            Reply::Page(page) => Ok(page),
            _ => Err(MoverError::out_of_turn()),
        }
    }

    async fn order(&mut self, command: Command) -> Result<()> {
        match self.call(command, |_| {}).await? {
            Reply::Done => Ok(()),
            _ => Err(MoverError::out_of_turn()),
        }
    }

    async fn call(&mut self, command: Command, mut on_progress: impl FnMut(Progress)) -> Result<Reply> {
        if std::mem::replace(&mut self.mid_call, true) {
            return Err(MoverError::lost("an earlier call on this connection did not finish"));
        }
        self.write(Frame::Control(wire::encode(&command)?.into())).await?;
        loop {
            let Frame::Control(reply) = self.reader.read().await? else {
                return Err(MoverError::out_of_turn());
            };
            let result = match wire::decode(&reply)? {
                Reply::Working(progress) => {
                    on_progress(progress);
                    self.write(Frame::Heartbeat).await?;
                    continue;
                }
                Reply::Failed(error) => Err(error),
                reply => Ok(reply),
            };
            self.mid_call = false;
            return result;
        }
    }

    async fn write(&mut self, frame: Frame) -> Result<()> {
        timeout(SILENCE_LIMIT, self.writer.write(frame)).await.map_err(MoverError::lost)?
    }
}
