//! The volume actor. It lives as long as its run, and owns one claim's movers and what they have read.

use std::rc::Rc;

use actix::prelude::*;
use tokio::sync::Mutex;
use tokio_util::sync::CancellationToken;

use super::commands::{Cancel, DismissMovers, Finish, KeepMovers, Pass, PassResult, Recheck, ReverseSync};
use super::state::Volume;
use super::{finish, keeping, pass, reverse_sync};
use crate::api::ObjectRef;
use crate::supervision::{Failure, Result};

pub struct VolumeActor {
    /// Locked by the command that is being carried out.
    volume: Rc<Mutex<Volume>>,
    /// Interrupts that command.
    interrupt: CancellationToken,
}

type Reply<T> = ResponseActFuture<VolumeActor, Result<T>>;

impl VolumeActor {
    pub fn new(volume: Volume) -> Self {
        Self { volume: Rc::new(volume.into()), interrupt: CancellationToken::new() }
    }

    /// Interrupts the current command, carries out `work`, and then stands by until the next.
    fn perform<T: 'static>(
        &mut self,
        work: impl AsyncFnOnce(&mut Volume) -> Result<T> + 'static,
    ) -> Reply<T> {
        std::mem::take(&mut self.interrupt).cancel();
        let (interrupt, volume) = (self.interrupt.clone(), self.volume.clone());
        let work = interrupt.run_until_cancelled_owned(async move {
            let mut volume = volume.lock().await;
            volume.supervisor.clone().attempt(work(&mut volume)).await
        });
        let (interrupt, volume) = (self.interrupt.clone(), self.volume.clone());
        let idle = interrupt.run_until_cancelled_owned(async move { volume.lock().await.stand_by().await });
        Box::pin(work.into_actor(self).map(|outcome, actor, context| {
            context.spawn(idle.into_actor(actor).map(|_, _, _| ()));
            outcome.unwrap_or_else(|| Err(Failure::transient("it was interrupted")))
        }))
    }
}

impl Actor for VolumeActor {
    type Context = Context<Self>;
}

impl Handler<Pass> for VolumeActor {
    type Result = Reply<PassResult>;

    fn handle(&mut self, pass: Pass, _: &mut Context<Self>) -> Self::Result {
        self.perform(async move |volume| {
            volume.supervisor.clone().run(async || pass::make(volume, &pass).await).await
        })
    }
}

impl Handler<Finish> for VolumeActor {
    type Result = Reply<()>;

    fn handle(&mut self, command: Finish, _: &mut Context<Self>) -> Self::Result {
        self.perform(async |volume| finish::finish(volume, command).await)
    }
}

impl Handler<ReverseSync> for VolumeActor {
    type Result = Reply<Option<String>>;

    fn handle(&mut self, command: ReverseSync, _: &mut Context<Self>) -> Self::Result {
        self.perform(async |volume| match command {
            ReverseSync::Inspect => pass::with_retries(volume, None, reverse_sync::inspect).await,
            ReverseSync::Adopt { note } => reverse_sync::adopt(volume, note).await.map(|()| None),
        })
    }
}

impl Handler<DismissMovers> for VolumeActor {
    type Result = Reply<()>;

    fn handle(&mut self, _: DismissMovers, _: &mut Context<Self>) -> Self::Result {
        self.perform(Volume::dismiss_movers)
    }
}

impl Handler<KeepMovers> for VolumeActor {
    type Result = Reply<Vec<ObjectRef>>;

    fn handle(&mut self, _: KeepMovers, _: &mut Context<Self>) -> Self::Result {
        self.perform(async |volume| Ok(keeping::keep(volume)))
    }
}

impl Handler<Recheck> for VolumeActor {
    type Result = Reply<Option<String>>;

    fn handle(&mut self, _: Recheck, _: &mut Context<Self>) -> Self::Result {
        self.perform(pass::recheck)
    }
}

impl Handler<Cancel> for VolumeActor {
    type Result = ();

    fn handle(&mut self, _: Cancel, _: &mut Context<Self>) {
        self.interrupt.cancel();
    }
}
