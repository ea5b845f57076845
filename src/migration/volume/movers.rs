//! Starting, adopting and removing the two movers of one claim.

use std::convert::Infallible;
use std::net::IpAddr;
use std::time::Duration;

use jiff::Timestamp;
use tracing::{info, warn};

use super::claim::Volume;
use super::end::{End, has_ended};
use super::manifests::{Attachment, Manifest};
use super::orphans::live_run_of;
use crate::api::{Kind, Listener, Object, Transport, keys, names};
use crate::mover::TransferKeys;
use crate::plan::pods;
use crate::supervision::Failure;

/// Movers usually start sooner.
const DELAY: Duration = Duration::from_secs(10);

pub struct Movers<'a> {
    volume: &'a Volume,
    pub sender: End,
    pub receiver: End,
    pub senders_node: String,
    pub receivers_pod: Object,
    pub senders_address: Option<IpAddr>,
}

impl<'a> Movers<'a> {
    /// Returns once both are running.
    pub async fn start(volume: &'a Volume, beside: Option<&Object>) -> Result<Self, Failure> {
        tokio::select! {
        movers = Self::start_with(volume, beside, Self::receiver_of(volume)) => movers,
        never = explain_delay(volume) => match never {},
        }
    }

    /// With a receiver that has no claim, in some namespace of the destination.
    pub async fn start_probe(
        volume: &'a Volume,
        beside: Option<&Object>,
        namespace: &str,
    ) -> Result<Self, Failure> {
        Self::start_with(volume, beside, Self::scratch_receiver(volume, namespace)).await
    }

    /// For looking at the destination's files. No sender could mount a ReadWriteOncePod claim in use.
    pub async fn start_lone_receiver(volume: &Volume) -> Result<End, Failure> {
        let (Volume { run, claim, consumer, .. }, receiver) = (volume, Self::receiver_of(volume));
        yield_to_other_run(volume, receiver.get().await?.as_ref()).await?;
        receiver.clear().await?;
        let manifest = Manifest { run, pod: &receiver.pod, transfer: "inspection", consumer };
        let keys = TransferKeys::generate().map_err(Failure::permanent)?;
        receiver.create(Kind::SECRET, manifest.secret(&keys.receiver)).await?;
        let attachment = Attachment { claim: &claim.source.name, is_block: volume.is_block() };
        receiver.create_pod(manifest.receiver(&attachment), consumer).await?;
        receiver.await_running(run.config().timeouts.mover_start).await?;
        Ok(receiver)
    }

    /// Gives each side's refusal of its mover, if there would be one.
    pub async fn rehearse(volume: &Volume, namespace: &str) -> Result<[Option<Failure>; 2], Failure> {
        let (sender, receiver) = (Self::sender_of(volume), Self::scratch_receiver(volume, namespace));
        let Volume { run, claim, consumer, .. } = volume;
        let manifest = |pod| Manifest { run, pod, transfer: "rehearsal", consumer };
        let attachment = Attachment { claim: &claim.source.name, is_block: volume.is_block() };
        Ok([
            sender.rehearse_pod(manifest(&sender.pod).sender(&attachment, None), consumer).await?,
            receiver.rehearse_pod(manifest(&receiver.pod).receiver(&attachment), consumer).await?,
        ])
    }

    fn scratch_receiver(volume: &Volume, namespace: &str) -> End {
        let subject = &volume.run.subject;
        let name = format!("drover-probe-{}", names::digest(&[&subject.uid, &volume.claim.source_uid]));
        End::new(subject, volume.there(), &Kind::CLAIM.at(namespace, &name), name.clone())
    }

    async fn start_with(volume: &'a Volume, beside: Option<&Object>, receiver: End) -> Result<Self, Failure> {
        let subject = &volume.run.subject;
        let mut movers = Self {
            volume,
            sender: Self::sender_of(volume),
            receiver,
            receivers_pod: Object::default(),
            senders_node: String::new(),
            senders_address: None,
        };
        let (sender, receiver) = tokio::try_join!(movers.sender.get(), movers.receiver.get())?;
        // One that an interrupted attempt left may be reading an older snapshot.
        let reads_the_right_claim = |sender: &&Object| pods::uses_claim(sender, &volume.claim_to_read());
        let pair = sender.as_ref().filter(reads_the_right_claim).zip(receiver.as_ref());
        if !pair.is_some_and(|(sender, receiver)| are_partners(sender, receiver, &subject.uid)) {
            yield_to_other_run(volume, receiver.as_ref()).await?;
            tokio::try_join!(movers.sender.clear(), movers.receiver.clear())?;
            movers.create(beside).await?;
        }
        let patience = volume.run.config().timeouts.mover_start;
        let (sender, receiver) =
            tokio::try_join!(movers.sender.await_running(patience), movers.receiver.await_running(patience))?;
        movers.senders_node = sender.text("/spec/nodeName").to_owned();
        movers.receivers_pod = receiver;
        movers.senders_address = sender.text("/status/podIP").parse().ok();
        Ok(movers)
    }

    pub fn sender_of(volume: &Volume) -> End {
        let (claim, subject) = (&volume.claim.source, &volume.run.subject);
        let name = format!("drover-send-{}", names::digest(&[&subject.uid, &claim.name]));
        End::new(subject, volume.here(), claim, name)
    }

    pub fn receiver_of(volume: &Volume) -> End {
        let target = &volume.claim.target;
        End::new(&volume.run.subject, volume.there(), target, names::receiver(&target.name))
    }

    /// Does not wait for them to go.
    pub async fn remove(&self) -> Result<(), Failure> {
        tokio::try_join!(self.sender.delete(), self.receiver.delete()).map(drop)
    }

    /// The one that a direct connection is made to.
    pub fn listener(&self) -> &End {
        match self.volume.run.destination.pair.direct.listener {
            Listener::Destination => &self.receiver,
            Listener::Source => &self.sender,
        }
    }

    async fn create(&self, beside: Option<&Object>) -> Result<(), Failure> {
        let Volume { run, claim, consumer, .. } = self.volume;
        let (pair, keys) = (&run.destination.pair, TransferKeys::generate().map_err(Failure::permanent)?);
        let transfer = names::digest(&[&run.subject.uid, &Timestamp::now().to_string()]);
        let manifest = |pod| Manifest { run, pod, transfer: &transfer, consumer };
        let (sender, receiver) = (manifest(&self.sender.pod), manifest(&self.receiver.pod));
        let volume = Attachment { claim: &claim.source.name, is_block: self.volume.is_block() };
        if pair.transport != Transport::Tunnel {
            let listener = self.listener();
            match listener.create(Kind::SERVICE, manifest(&listener.pod).service(&pair.direct)).await {
                Err(failure) if pair.transport == Transport::Auto && !failure.is_transient() => {
                    warn!(%failure, "no Service, so the copy will use the tunnel");
                }
                outcome => outcome?,
            }
        }
        self.receiver.create(Kind::SECRET, receiver.secret(&keys.receiver)).await?;
        let pod = if run.spec().probe { receiver.scratch_receiver() } else { receiver.receiver(&volume) };
        self.receiver.create_pod(pod, consumer).await?;
        self.sender.create(Kind::SECRET, sender.secret(&keys.sender)).await?;
        let mut pod = sender.sender(&Attachment { claim: &self.volume.claim_to_read(), ..volume }, beside);
        if self.volume.snapshot.borrow().is_some() {
            // A filesystem that was caught in use must be able to replay its journal.
            pod.remove("/spec/volumes/1/persistentVolumeClaim/readOnly");
        }
        self.sender.create_pod(pod, consumer).await?;
        info!(sender = self.sender.pod.name, receiver = self.receiver.pod.name, "movers created");
        Ok(())
    }
}

/// The run of another daemon may be writing to this claim.
async fn yield_to_other_run(volume: &Volume, receiver: Option<&Object>) -> Result<(), Failure> {
    let Some(receiver) = receiver.filter(|pod| pod.label(keys::RUN) != Some(&volume.run.subject.uid)) else {
        return Ok(());
    };
    match live_run_of(&volume.here(), receiver).await? {
        Some(other) => Err(Failure::transient(format!("{other} is still copying to this claim"))),
        None => Ok(()),
    }
}

/// So that a wrong image or class shows long before `timeouts.mover_start`.
async fn explain_delay(volume: &Volume) -> Infallible {
    loop {
        tokio::time::sleep(DELAY).await;
        for mover in [Movers::receiver_of(volume), Movers::sender_of(volume)] {
            if let Some(cause) = mover.hindrance().await {
                volume.report(|entry| {
                    entry.reason = format!("Waiting for the mover on {}: {cause}", mover.cluster.name())
                });
                break;
            }
        }
    }
}

fn are_partners(sender: &Object, receiver: &Object, run: &str) -> bool {
    let is_usable =
        |pod: &Object| pod.label(keys::RUN) == Some(run) && !pod.is_terminating() && !has_ended(pod);
    is_usable(sender) && is_usable(receiver) && sender.label(keys::TRANSFER) == receiver.label(keys::TRANSFER)
}
