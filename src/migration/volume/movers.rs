//! Starting, adopting and removing the two movers of one claim.

use std::time::Duration;

use jiff::Timestamp;
use tracing::{info, warn};

use super::actor::Volume;
use super::manifests::{COMPONENT, Manifest, concede};
use crate::api::{Kind, Object, ObjectRef, Transport, keys, names};
use crate::apply::classify;
use crate::cluster::{Cluster, Dependents, Persist};
use crate::migration::lifecycle::is_final;
use crate::mover::{Role, TransferKeys};
use crate::plan::select;
use crate::supervision::Failure;

/// How long a deleted mover may take to go before its actor gives its permit back.
const DEPARTURE: Duration = Duration::from_secs(30);
const HOPELESS: [&str; 3] = ["ErrImageNeverPull", "InvalidImageName", "CreateContainerError"];

pub struct Movers<'a> {
    volume: &'a Volume,
    pub sender: End,
    pub receiver: End,
}

pub struct End {
    pub cluster: Cluster,
    pub pod: ObjectRef,
    claim: ObjectRef,
}

impl<'a> Movers<'a> {
    /// Returns once both are running.
    pub async fn start(volume: &'a Volume, beside: Option<&Object>) -> Result<Self, Failure> {
        let (claim, run) = (&volume.claim, &volume.run.subject.uid);
        let end = |cluster, claim: &ObjectRef, name| End {
            cluster,
            pod: ObjectRef { kind: Kind::POD, name, ..claim.clone() },
            claim: claim.clone(),
        };
        // The receiver is named after its claim alone, so that two can never write to it.
        let movers = Self {
            volume,
            sender: end(
                volume.here(),
                &claim.source,
                format!("drover-send-{}", names::digest(&[run, &claim.source.name])),
            ),
            receiver: end(
                volume.there(),
                &claim.target,
                format!("drover-recv-{}", names::digest(&[&claim.target.name])),
            ),
        };
        let (sender, receiver) = tokio::try_join!(movers.sender.get(), movers.receiver.get())?;
        if !sender
            .zip(receiver.as_ref())
            .is_some_and(|(sender, receiver)| are_partners(&sender, receiver, run))
        {
            movers.yield_to_other_run(receiver.as_ref()).await?;
            tokio::try_join!(movers.sender.clear(), movers.receiver.clear())?;
            movers.create(beside).await?;
        }
        let patience = volume.run.config().timeouts.mover_start;
        tokio::try_join!(movers.sender.await_running(patience), movers.receiver.await_running(patience))?;
        Ok(movers)
    }

    /// Does not wait for them to go.
    pub async fn remove(self) -> Result<(), Failure> {
        tokio::try_join!(self.sender.delete(), self.receiver.delete()).map(drop)
    }

    /// Where the sender might reach the receiver without a tunnel.
    pub async fn direct_addresses(&self) -> Result<Vec<String>, Failure> {
        let End { cluster, pod, .. } = &self.receiver;
        let service =
            cluster.get(&ObjectRef { kind: Kind::SERVICE, ..pod.clone() }).await?.unwrap_or_default();
        let port = service.at("/spec/ports/0/nodePort").as_u64().and_then(|port| u16::try_from(port).ok());
        let node = self.receiver.get().await?.unwrap_or_default().text("/status/hostIP").parse().ok();
        Ok(node
            .zip(port)
            .map(|(node, port)| std::net::SocketAddr::new(node, port).to_string())
            .into_iter()
            .collect())
    }

    /// The run of another daemon may be writing to this claim.
    async fn yield_to_other_run(&self, receiver: Option<&Object>) -> Result<(), Failure> {
        let subject = &self.volume.run.subject;
        let Some(receiver) = receiver.filter(|pod| pod.label(keys::RUN) != Some(&subject.uid)) else {
            return Ok(());
        };
        let note = |key| receiver.annotation(key).filter(|name| names::is_subdomain(name));
        let Some((namespace, name)) = note(keys::MIGRATION_NAMESPACE).zip(note(keys::MIGRATION_NAME)) else {
            return Ok(());
        };
        let other = self.volume.here().get(&Kind::MIGRATION.at(namespace, name)).await?;
        match other.filter(|other| Some(other.uid()) == receiver.label(keys::RUN) && !is_final(other)) {
            Some(_) => Err(Failure::transient(format!(
                "Migration {namespace}/{name} is still copying to this claim"
            ))),
            None => Ok(()),
        }
    }

    async fn create(&self, beside: Option<&Object>) -> Result<(), Failure> {
        let (run, claim) = (&self.volume.run, &self.volume.claim);
        let (settings, pair) = (&run.config().mover, &run.destination.pair);
        let keys = TransferKeys::generate().map_err(Failure::permanent)?;
        let transfer = names::digest(&[&run.subject.uid, &Timestamp::now().to_string()]);
        let sender = Manifest {
            role: Role::Sender,
            pod: &self.sender.pod,
            claim: &claim.source.name,
            is_block: claim.desired.unpack().text("/spec/volumeMode") == "Block",
            migration: &run.subject.reference,
            run: &run.subject.uid,
            transfer: &transfer,
            image: &settings.image,
            settings,
            pull_secrets: &settings.image_pull_secrets,
            beside,
        };
        let receiver = Manifest {
            role: Role::Receiver,
            pod: &self.receiver.pod,
            claim: &claim.target.name,
            image: if pair.mover_image.is_empty() { &settings.image } else { &pair.mover_image },
            pull_secrets: match &pair.mover_image_pull_secret {
                secret if secret.is_empty() => &settings.image_pull_secrets,
                secret => std::slice::from_ref(secret),
            },
            beside: None,
            ..sender
        };
        self.post(&self.receiver, Kind::SECRET, receiver.secret(&keys.receiver)).await?;
        if pair.transport != Transport::Tunnel {
            match self.post(&self.receiver, Kind::SERVICE, receiver.service()).await {
                Err(failure) if pair.transport == Transport::Auto && !failure.is_transient() => {
                    warn!(%failure, "no node port, so the copy will use the tunnel");
                }
                outcome => outcome?,
            }
        }
        self.post_pod(&self.receiver, receiver.pod()).await?;
        self.post(&self.sender, Kind::SECRET, sender.secret(&keys.sender)).await?;
        self.post_pod(&self.sender, sender.pod()).await?;
        info!(sender = self.sender.pod.name, receiver = self.receiver.pod.name, "movers created");
        Ok(())
    }

    async fn post_pod(&self, end: &End, mut pod: Object) -> Result<(), Failure> {
        while let Err(failure) = self.post(end, Kind::POD, pod.clone()).await {
            pod = concede(&pod, &failure.to_string()).ok_or(failure)?;
        }
        Ok(())
    }

    /// Carries on if the run is cancelled, so that the sweep cannot overtake it.
    async fn post(&self, end: &End, kind: Kind, object: Object) -> Result<(), Failure> {
        let cluster = end.cluster.clone();
        let creation =
            async move { cluster.create(&kind, &object, Persist::Yes).await.map(drop).map_err(classify) };
        actix::spawn(self.volume.run.subject.creations.track_future(creation))
            .await
            .map_err(Failure::transient)?
    }
}

fn are_partners(sender: &Object, receiver: &Object, run: &str) -> bool {
    let is_usable = |pod: &Object| {
        pod.label(keys::RUN) == Some(run) && !pod.is_terminating() && !select::is_finished(&Kind::POD, pod)
    };
    is_usable(sender) && is_usable(receiver) && sender.label(keys::TRANSFER) == receiver.label(keys::TRANSFER)
}

impl End {
    async fn get(&self) -> Result<Option<Object>, Failure> {
        Ok(self.cluster.get(&self.pod).await?)
    }

    async fn delete(&self) -> Result<(), Failure> {
        for kind in [Kind::POD, Kind::SERVICE, Kind::SECRET] {
            let found = self.cluster.get(&ObjectRef { kind: kind.clone(), ..self.pod.clone() }).await?;
            if let Some(object) = found.filter(|object| object.label(keys::COMPONENT) == Some(COMPONENT)) {
                self.cluster.delete(&kind, &object, Dependents::Delete).await?;
            }
        }
        Ok(())
    }

    async fn clear(&self) -> Result<(), Failure> {
        self.delete().await?;
        match self.cluster.wait_until(&self.pod, DEPARTURE, |pod| pod.is_none()).await? {
            Some(_) => {
                Err(Failure::transient(format!("{} has not gone yet from {}", self.pod, self.cluster.name())))
            }
            None => Ok(()),
        }
    }

    async fn await_running(&self, patience: Duration) -> Result<(), Failure> {
        let is_decided = |pod: &Object| {
            pod.text("/status/phase") != "Pending"
                || HOPELESS.contains(&state(pod, "waiting/reason"))
                || pod.is_terminating()
        };
        let found = self.cluster.wait_until(&self.pod, patience, |pod| pod.is_none_or(is_decided)).await?;
        let who = format!("the mover, {}, on {}", self.pod, self.cluster.name());
        let Some(pod) = found.filter(|pod| !pod.is_terminating()) else {
            return Err(Failure::transient(format!("{who} was deleted")));
        };
        match pod.text("/status/phase") {
            "Running" => Ok(()),
            "Pending" => {
                Err(Failure::permanent(format!("{who} did not start: {}", self.why_pending(&pod).await?)))
            }
            _ => {
                let said = [
                    pod.text("/status/message"),
                    state(&pod, "terminated/reason"),
                    state(&pod, "terminated/message"),
                ];
                Err(Failure::transient(format!("{who} ended: {}", said.join(" ").trim())))
            }
        }
    }

    async fn why_pending(&self, pod: &Object) -> Result<String, Failure> {
        let (reason, scheduled) = (state(pod, "waiting/reason"), pod.condition("PodScheduled"));
        if reason.contains("Image") {
            let image = pod.text("/spec/containers/0/image");
            return Ok(format!(
                "its image, {image}, cannot be pulled ({reason}); set mover.image or the pair's moverImage"
            ));
        }
        let unscheduled = scheduled["message"].as_str().filter(|_| scheduled["status"] == "False");
        let mut causes =
            Vec::from_iter(unscheduled.map(|message| format!("it cannot be scheduled: {message}")));
        if causes.is_empty() {
            causes.extend(self.cluster.last_warning(pod).await.ok().flatten());
        }
        if let Some(claim) =
            self.cluster.get(&self.claim).await?.filter(|claim| claim.text("/status/phase") != "Bound")
        {
            let warning = self.cluster.last_warning(&claim).await.ok().flatten();
            causes.push(format!(
                "its claim is not bound: {}",
                warning.as_deref().unwrap_or("nothing has provisioned it")
            ));
        }
        Ok(if causes.is_empty() {
            "it took longer than timeouts.mover_start".to_owned()
        } else {
            causes.join("; ")
        })
    }
}

fn state<'a>(pod: &'a Object, field: &str) -> &'a str {
    pod.text(&format!("/status/containerStatuses/0/state/{field}"))
}
