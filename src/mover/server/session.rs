//! The mover's end of a control connection. A command runs only while its caller is there.

use std::convert::Infallible;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::select;
use tokio::time::timeout;
use tokio_util::sync::CancellationToken;

use super::receiver::Receiver;
use super::sender::Sender;
use crate::mover::control::{Command, Reply};
use crate::mover::send::Tally;
use crate::mover::wire::{self, Frame, FrameReader, FrameWriter, Protocol, SILENCE_LIMIT};
use crate::mover::{MoverError, Result, receive};

const PROGRESS_INTERVAL: Duration = Duration::from_millis(500);

pub enum Mover {
    Sender(Sender),
    Receiver(Arc<Receiver>),
}

impl Mover {
    async fn obey(self: Arc<Self>, command: Command, tally: Arc<Tally>, cancel: CancellationToken) -> Reply {
        match (&*self, command) {
            (Self::Sender(sender), Command::Pass(request)) => {
                sender.pass(request, tally, &cancel).await.map(Reply::Passed)
            }
            (Self::Receiver(receiver), Command::Inspect { checkpoint }) => {
                receiver.inspect(checkpoint, cancel).await.map(Reply::Inspected)
            }
            (Self::Sender(sender), Command::Inspect { checkpoint }) => {
                sender.inspect(checkpoint, cancel).await.map(Reply::Inspected)
            }
            (Self::Receiver(receiver), Command::Commit { checkpoint }) => receiver
                .alter(move |path, kept| {
                    receive::check_staged(path).and_then(|()| kept.commit(path, &checkpoint, &|| Ok(())))
                })
                .await
                .map(Reply::Passed),
            (Self::Receiver(receiver), Command::Discard) => {
                receiver.alter(|path, _| receive::discard(path)).await.map(|()| Reply::Done)
            }
            (Self::Receiver(receiver), Command::Tidy) => {
                receiver.alter(|path, _| receive::tidy(path)).await.map(|()| Reply::Done)
            }
            (Self::Receiver(receiver), Command::Accept) => {
                receiver.accept(cancel).await.map(|checkpoint| Reply::Accepted { checkpoint })
            }
            (Self::Sender(sender), Command::Confirm { checkpoint }) => {
                sender.confirm(checkpoint, cancel).await.map(|changed| Reply::Confirmed { changed })
            }
            (Self::Receiver(receiver), Command::Dial(addresses)) => {
                receiver.dial(&addresses).await.map(|()| Reply::Done)
            }
            (Self::Sender(sender), Command::Measure { enough }) => {
                sender.measure(enough, cancel).await.map(Reply::Measured)
            }
            (Self::Sender(sender), Command::BeginCatalogue { most_bytes }) => {
                sender.begin_catalogue(most_bytes).await;
                Ok(Reply::Done)
            }
            (Self::Sender(sender), Command::NextPage) => sender.next_page(cancel).await.map(Reply::Page),
            _ => Err(MoverError::protocol("that command is for the other mover")),
        }
        .unwrap_or_else(Reply::Failed)
    }
}

/// Callers are silent between commands, so only `idle_limit` tells a dead one from a patient one.
pub async fn serve(mut stream: TcpStream, mover: Arc<Mover>, idle_limit: Duration) -> Result<Infallible> {
    stream.set_nodelay(true).map_err(MoverError::lost)?;
    wire::answer(&mut stream, Protocol::Control).await?;
    let (reader, writer) = stream.split();
    let (mut reader, mut writer) = (FrameReader::new(reader), FrameWriter::new(writer, None));
    loop {
        let command = match reader.read_with_patience(idle_limit.max(SILENCE_LIMIT)).await? {
            Frame::Heartbeat => continue,
            Frame::Control(command) => wire::decode(&command)?,
            _ => return Err(MoverError::out_of_turn()),
        };
        let reply = select! {
            reply = work(Arc::clone(&mover), command, &mut writer) => reply?,
            Err(lost) = hear_heartbeats(&mut reader) => return Err(lost),
        };
        send(&reply, &mut writer).await?;
    }
}

async fn work(
    mover: Arc<Mover>,
    command: Command,
    writer: &mut FrameWriter<impl AsyncWrite + Unpin>,
) -> Result<Reply> {
    let (tally, cancel) = (Arc::new(Tally::default()), CancellationToken::new());
    let _cancel_if_dropped = cancel.clone().drop_guard();
    // A task of its own, so that a cancelled pass keeps its turn until it has really stopped.
    let mut task = pin!(tokio::spawn(mover.obey(command, Arc::clone(&tally), cancel)));
    loop {
        match timeout(PROGRESS_INTERVAL, &mut task).await {
            Ok(reply) => return reply.map_err(MoverError::lost),
            Err(_) => send(&Reply::Working(tally.progress()), writer).await?,
        }
    }
}

async fn hear_heartbeats(reader: &mut FrameReader<impl AsyncRead + Unpin>) -> Result<Infallible> {
    while reader.read().await? == Frame::Heartbeat {}
    Err(MoverError::out_of_turn())
}

async fn send(reply: &Reply, writer: &mut FrameWriter<impl AsyncWrite + Unpin>) -> Result<()> {
    writer.write(Frame::Control(wire::encode(reply)?.into())).await
}
