//! Starting and adopting the two movers of one claim.

use std::convert::Infallible;
use std::fmt::Display;
use std::time::Duration;

use jiff::Timestamp;
use tracing::{info, warn};

use super::host::Host;
use super::manifests::{Attachment, Manifest};
use super::orphans::live_run_of;
use super::pod::{MoverPod, has_ended};
use crate::api::{Kind, Listener, Object, Transport, keys, names};
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::status::VolumeEvent;
use crate::mover::TransferKeys;
use crate::plan::pods;
use crate::supervision::{Failure, Result};

/// Movers usually start sooner.
const DELAY: Duration = Duration::from_secs(10);

/// Both are running.
pub struct Movers {
    pub sender: MoverPod,
    pub receiver: MoverPod,
    pub senders_pod: Object,
    pub receivers_pod: Object,
}

impl Movers {
    /// The sender mounts the claim `snapshot` if there is one, and runs `beside` that pod.
    pub async fn start(
        claim: &Claim,
        snapshot: Option<&str>,
        beside: Option<&Object>,
        on_no_room: impl Fn(),
    ) -> Result<Self> {
        tokio::select! {
            movers = Self::start_with(claim, snapshot, beside, Self::receiver_of(claim)) => movers,
            never = explain_delay(claim, on_no_room) => match never {},
        }
    }

    /// With a receiver that has no claim, in some namespace of the destination.
    pub async fn start_probe(claim: &Claim, beside: Option<&Object>, namespace: &str) -> Result<Self> {
        Self::start_with(claim, None, beside, scratch_receiver(claim, namespace)).await
    }

    /// For looking at the destination's files. No sender could mount a ReadWriteOncePod claim in use.
    pub async fn start_lone_receiver(claim: &Claim) -> Result<MoverPod> {
        let receiver = Self::receiver_of(claim);
        yield_to_other_run(claim, receiver.get().await?.as_ref()).await?;
        receiver.clear().await?;
        let manifest = receiving(claim, &receiver, "inspection");
        let keys = TransferKeys::generate().map_err(Failure::permanent)?;
        receiver.create(Kind::SECRET, manifest.secret(&keys.receiver)).await?;
        receiver.create_pod(manifest.receiver(&copy_of(claim)), &claim.successor).await?;
        await_running(claim, &receiver).await?;
        Ok(receiver)
    }

    /// For reading the source's files, `beside` a pod that has them mounted.
    pub async fn start_lone_sender(claim: &Claim, beside: Option<&Object>) -> Result<MoverPod> {
        let sender = Self::sender_of(claim);
        let (manifest, host) = (sending(claim, &sender, "reading"), Host::of(&sender.cluster, beside).await?);
        start_alone(claim, &sender, &manifest, manifest.sender(&attachment(claim), host.as_ref())).await?;
        Ok(sender)
    }

    /// The same for the destination's, which it mounts read-only too.
    pub async fn start_reader(claim: &Claim, beside: Option<&Object>) -> Result<MoverPod> {
        let reader = Self::reader_of(claim);
        let (manifest, host) =
            (receiving(claim, &reader, "reading"), Host::of(&reader.cluster, beside).await?);
        let pod = manifest.sender(&Attachment { tolerations: &[], ..attachment(claim) }, host.as_ref());
        start_alone(claim, &reader, &manifest, manifest.on_destination(pod)).await?;
        Ok(reader)
    }

    /// Gives each side's refusal of its mover, if there would be one.
    pub async fn dry_run(claim: &Claim, namespace: &str) -> Result<[Option<Failure>; 2]> {
        let (sender, receiver, volume) =
            (Self::sender_of(claim), scratch_receiver(claim, namespace), attachment(claim));
        let pods = [
            sending(claim, &sender, "dry-run").sender(&volume, None),
            receiving(claim, &receiver, "dry-run").receiver(&copy_of(claim)),
        ];
        let [senders, receivers] = pods;
        Ok([
            sender.dry_run_pod(senders, &claim.consumer).await?,
            receiver.dry_run_pod(receivers, &claim.successor).await?,
        ])
    }

    pub fn sample_receiver(claim: &Claim) -> Object {
        receiving(claim, &Self::receiver_of(claim), "sample").receiver(&copy_of(claim))
    }

    /// A pod that has the destination bind these claims where the application would. It mounts none.
    pub async fn start_binder(
        claim: &Claim,
        name: String,
        family: &str,
        claims: &[&str],
    ) -> Result<MoverPod> {
        let binder = MoverPod::new(&claim.run.migration, claim.destination(), &claim.item.target, name);
        if binder.get().await?.is_none() {
            binder.create_pod(receiving(claim, &binder, family).binder(claims), &claim.successor).await?;
        }
        Ok(binder)
    }

    pub fn sender_of(claim: &Claim) -> MoverPod {
        let (source, migration) = (&claim.item.source, &claim.run.migration);
        let name = format!("drover-send-{}", names::digest(&[&claim.run.owner_of_movers(), &source.name]));
        MoverPod::new(migration, claim.source(), source, name)
    }

    pub fn reader_of(claim: &Claim) -> MoverPod {
        let (target, migration) = (&claim.item.target, &claim.run.migration);
        let name = format!("drover-read-{}", names::digest(&[&migration.uid, &target.name]));
        MoverPod::new(migration, claim.destination(), target, name)
    }

    pub fn receiver_of(claim: &Claim) -> MoverPod {
        let target = &claim.item.target;
        MoverPod::new(&claim.run.migration, claim.destination(), target, names::receiver(&target.name))
    }

    async fn start_with(
        claim: &Claim,
        snapshot: Option<&str>,
        beside: Option<&Object>,
        receiver: MoverPod,
    ) -> Result<Self> {
        let sender = Self::sender_of(claim);
        let (senders_pod, receivers_pod) = tokio::try_join!(sender.get(), receiver.get())?;
        // A sender that an interrupted attempt left may be reading an older snapshot.
        let reads_the_right_claim =
            |pod: &&Object| pods::uses_claim(pod, snapshot.unwrap_or(&claim.item.source.name));
        let pair = senders_pod.as_ref().filter(reads_the_right_claim).zip(receivers_pod.as_ref());
        if !pair.is_some_and(|(sender, receiver)| are_partners(sender, receiver, &claim.run)) {
            yield_to_other_run(claim, receivers_pod.as_ref()).await?;
            tokio::try_join!(sender.clear(), receiver.clear())?;
            create(claim, [&sender, &receiver], snapshot, beside).await?;
        }
        let (senders_pod, receivers_pod) =
            tokio::try_join!(await_running(claim, &sender), await_running(claim, &receiver))?;
        Ok(Self { sender, receiver, senders_pod, receivers_pod })
    }
}

async fn create(
    claim: &Claim,
    [sender, receiver]: [&MoverPod; 2],
    snapshot: Option<&str>,
    beside: Option<&Object>,
) -> Result<()> {
    let (pair, keys) =
        (&claim.run.clusters.remote.pair, TransferKeys::generate().map_err(Failure::permanent)?);
    let transfer = names::digest(&[&claim.run.migration.uid, &Timestamp::now().to_string()]);
    if pair.transport != Transport::Tunnel {
        let listener = if pair.direct.listener == Listener::Source { sender } else { receiver };
        match listener.create(Kind::SERVICE, sending(claim, listener, &transfer).service(&pair.direct)).await
        {
            Err(failure) if pair.transport == Transport::Auto && !failure.is_transient() => {
                warn!(%failure, "no Service, so the copy will use the tunnel");
            }
            outcome => outcome?,
        }
    }
    let (sending, receiving, volume) =
        (sending(claim, sender, &transfer), receiving(claim, receiver, &transfer), attachment(claim));
    receiver.create(Kind::SECRET, receiving.secret(&keys.receiver)).await?;
    let pod = if claim.run.spec().probe {
        receiving.scratch_receiver()
    } else {
        receiving.receiver(&copy_of(claim))
    };
    receiver.create_pod(pod, &claim.successor).await?;
    sender.create(Kind::SECRET, sending.secret(&keys.sender)).await?;
    let host = Host::of(&sender.cluster, beside).await?;
    let mut pod =
        sending.sender(&Attachment { claim: snapshot.unwrap_or(volume.claim), ..volume }, host.as_ref());
    if snapshot.is_some() {
        // A filesystem that was caught in use must be able to replay its journal.
        pod.remove("/spec/volumes/1/persistentVolumeClaim/readOnly");
    }
    sender.create_pod(pod, &claim.consumer).await?;
    info!(sender = sender.pod.name, receiver = receiver.pod.name, "movers created");
    Ok(())
}

async fn start_alone(claim: &Claim, mover: &MoverPod, manifest: &Manifest<'_>, pod: Object) -> Result<()> {
    mover.clear().await?;
    let keys = TransferKeys::generate().map_err(Failure::permanent)?;
    mover.create(Kind::SECRET, manifest.secret(&keys.sender)).await?;
    mover.create_pod(pod, manifest.consumer).await?;
    await_running(claim, mover).await.map(drop)
}

fn scratch_receiver(claim: &Claim, namespace: &str) -> MoverPod {
    let migration = &claim.run.migration;
    let name = format!("drover-probe-{}", names::digest(&[&migration.uid, &claim.item.source_uid]));
    MoverPod::new(migration, claim.destination(), &Kind::CLAIM.at(namespace, &name), name.clone())
}

fn sending<'a>(claim: &'a Claim, mover: &'a MoverPod, transfer: &'a str) -> Manifest<'a> {
    Manifest { run: &claim.run, pod: &mover.pod, transfer, consumer: &claim.consumer }
}

fn receiving<'a>(claim: &'a Claim, mover: &'a MoverPod, transfer: &'a str) -> Manifest<'a> {
    Manifest { consumer: &claim.successor, ..sending(claim, mover, transfer) }
}

fn attachment(claim: &Claim) -> Attachment<'_> {
    let tolerations = claim.way_to_its_volume.as_deref().unwrap_or_default();
    Attachment { claim: &claim.item.source.name, is_block: claim.is_block(), tolerations }
}

/// Within one namespace it has another name.
fn copy_of(claim: &Claim) -> Attachment<'_> {
    Attachment { claim: &claim.item.target.name, ..attachment(claim) }
}

/// The run of another daemon may be writing to this claim.
async fn yield_to_other_run(claim: &Claim, receiver: Option<&Object>) -> Result<()> {
    let Some(receiver) = receiver.filter(|pod| pod.label(keys::RUN) != Some(&claim.run.owner_of_movers()))
    else {
        return Ok(());
    };
    match live_run_of(&claim.source(), receiver)
        .await?
        .filter(|other| *other != claim.run.migration.reference)
    {
        Some(other) => Err(Failure::transient(format!("{other} is still copying to this claim"))),
        None => Ok(()),
    }
}

async fn await_running(claim: &Claim, mover: &MoverPod) -> Result<Object> {
    mover
        .await_running(claim.run.config().timeouts.mover_start, |pull| report_delay(claim, mover, pull))
        .await
}

fn report_delay(claim: &Claim, mover: &MoverPod, cause: impl Display) {
    claim.report(VolumeEvent::Delayed(format!("Waiting for the mover on {}: {cause}", mover.cluster.name())));
}

/// Puts what keeps a mover from starting into the status, long before `timeouts.mover_start`.
async fn explain_delay(claim: &Claim, on_no_room: impl Fn()) -> Infallible {
    loop {
        tokio::time::sleep(DELAY).await;
        for mover in [Movers::receiver_of(claim), Movers::sender_of(claim)] {
            if let Some((pod, cause)) = mover.hindrance().await {
                if pod.condition("PodScheduled")["reason"] == "Unschedulable" {
                    on_no_room();
                }
                report_delay(claim, &mover, cause);
                break;
            }
        }
    }
}

/// Kept movers would otherwise never get a new image, or a Service that the pair has come to need.
fn are_partners(sender: &Object, receiver: &Object, run: &RunContext) -> bool {
    let is_outdated = |pod: &Object| {
        run.keeper().is_some() && pod.annotation(keys::MOVER_SETTINGS) != Some(&run.mover_settings())
    };
    let is_usable = |pod: &Object| {
        pod.label(keys::RUN) == Some(&run.owner_of_movers())
            && !pod.is_terminating()
            && !has_ended(pod)
            && !is_outdated(pod)
    };
    is_usable(sender) && is_usable(receiver) && sender.label(keys::TRANSFER) == receiver.label(keys::TRANSFER)
}
