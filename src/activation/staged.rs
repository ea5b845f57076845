//! Finishing or discarding, with no source, the changes that a run staged in a volume.
//!
//! A run records what each claim of a namespace would become, then marks them all `Committing`,
//! and only then commits any. So if one is marked, all of its round can be committed, and must be.

use std::time::Duration;

use serde_json::{Value, json};

use crate::api::{CopyState, Kind, Object, ObjectRef, Staged, WholeCopy, keys, names};
use crate::apply::{claim_users, movers};
use crate::cluster::{Cluster, ClusterError, Persist};
use crate::plan::select;
use crate::supervision::{Failure, Result};

/// How long a receiver may take to go, or to start.
const PATIENCE: Duration = Duration::from_secs(120);
const CONTAINER_FIELDS: [&str; 5] = ["name", "image", "imagePullPolicy", "resources", "securityContext"];
const POD_FIELDS: [&str; 4] = ["imagePullSecrets", "priorityClassName", "securityContext", "tolerations"];

/// What it took for this receiver to be admitted and to write.
pub fn receiver_spec(pod: &Object) -> Value {
    let own = pod.items("/spec/containers").iter().find(|container| container["name"] == "mover");
    let (mut spec, mut container) = (Object::from(pod.at("/spec").clone()), Object::from(json!(own)));
    spec.retain_keys("", |field| POD_FIELDS.contains(&field));
    container.retain_keys("", |field| CONTAINER_FIELDS.contains(&field));
    spec.set("/containers", json!([container]));
    json!(spec)
}

/// Returns the claims whose commit must be finished, and marks each `Committing`.
pub async fn resume(cluster: &Cluster, claims: &[Object]) -> Result<Vec<Object>> {
    let round = |claim: &Object| {
        Staged::of(claim).filter(|staged| staged.outcome.is_some()).map(|staged| staged.round)
    };
    let begun: Vec<_> = claims.iter().filter(|claim| is_committing(claim)).filter_map(round).collect();
    let is_due = |claim: &Object| round(claim).is_some_and(|round| begun.contains(&round));
    let mut due = Vec::new();
    for claim in claims.iter().filter(|claim| is_due(claim)) {
        let mark = |claim: &mut Object| {
            if is_due(claim) {
                CopyState::Committing.record(claim);
            }
        };
        due.extend(edit(cluster, claim, mark).await?.filter(is_committing));
    }
    Ok(due)
}

/// Removes the claim's receiver, and then commits or discards whatever that had staged.
pub async fn settle(cluster: &Cluster, claim: &Object, commit: bool) -> Result<()> {
    let work = async {
        let pod = Kind::POD.at(claim.namespace().unwrap_or_default(), &names::receiver(claim.name()));
        remove_mover(cluster, &pod).await?;
        let Some(Staged { receiver, outcome, .. }) = Staged::of(claim) else { return Ok(()) };
        let outcome = outcome.filter(|_| commit);
        if let Some(user) = claim_users(cluster, &claim.reference(&Kind::CLAIM)).await?.first() {
            return Err(Failure::permanent(format!("pod {} already uses it", user.name())));
        }
        let checkpoint = run(cluster, &pod, finisher(&pod, claim, receiver, outcome.as_ref())).await?;
        let record = |claim: &mut Object| match &outcome {
            Some(outcome) => WholeCopy { checkpoint: checkpoint.clone(), ..outcome.clone() }.record(claim),
            None => claim.remove_annotation(keys::COPY_STAGE),
        };
        edit(cluster, claim, record).await.map(drop)
    };
    let verb = if commit { "committed" } else { "cleared away" };
    work.await.map_err(|failure: Failure| {
        failure.reword(|cause| format!("what a run left in claim {} cannot be {verb}: {cause}", claim.name()))
    })
}

/// Makes sure that nobody applies the staged changes later, over newer data.
pub async fn abandon(cluster: &Cluster, claim: &Object) -> Result<()> {
    let abandon = |claim: &mut Object| {
        claim.remove_annotation(keys::COPY_STAGE);
        if is_committing(claim) {
            CopyState::Incomplete.record(claim);
        }
    };
    edit(cluster, claim, abandon).await.map(drop)
}

fn finisher(pod: &ObjectRef, claim: &Object, spec: Value, outcome: Option<&WholeCopy>) -> Object {
    // Whoever may edit the claim wrote the spec, so only what a receiver needs is taken from it.
    let mut pod = Object::new(pod, json!({"spec": receiver_spec(&json!({"spec": spec}).into())}));
    let mut command = ["drover", "mover", "settle", "--path", "/volume"].map(str::to_owned).to_vec();
    command.extend(outcome.map(|outcome| format!("--commit={}", outcome.checkpoint)));
    pod.set("/spec/containers/0/command", command);
    pod.set("/spec/containers/0/terminationMessagePolicy", "FallbackToLogsOnError");
    pod.set("/spec/containers/0/volumeMounts", json!([{"name": "volume", "mountPath": "/volume"}]));
    pod.set(
        "/spec/volumes",
        json!([{"name": "volume", "persistentVolumeClaim": {"claimName": claim.name()}}]),
    );
    movers::confine(&mut pod);
    pod.set_label(keys::COMPONENT, movers::COMPONENT);
    pod.set_label(keys::MOVER, &names::receiver(claim.name()));
    pod
}

/// Gives the pod's last words. It may work for as long as it needs, once it has started.
async fn run(cluster: &Cluster, name: &ObjectRef, pod: Object) -> Result<String> {
    cluster.create(&Kind::POD, &pod, Persist::Yes).await?;
    let has_ended = |pod: &Object| select::is_finished(&Kind::POD, pod);
    let pod = loop {
        match cluster.wait_until(name, PATIENCE, |pod| pod.is_none_or(has_ended)).await? {
            Some(pod) if pod.text("/status/phase") == "Running" => {}
            pod => break pod.ok_or_else(|| Failure::transient(format!("{name} was deleted")))?,
        }
    };
    let words = pod.text("/status/containerStatuses/0/state/terminated/message").trim().to_owned();
    let outcome = match pod.text("/status/phase") {
        "Succeeded" => Ok(words),
        "Failed" => Err(words),
        _ => Err(format!("{name} did not start: {}", cluster.last_warning(&pod).await?.unwrap_or_default())),
    };
    remove_mover(cluster, name).await?;
    outcome.map_err(Failure::permanent)
}

async fn remove_mover(cluster: &Cluster, pod: &ObjectRef) -> Result<()> {
    if cluster.get(pod).await?.is_none_or(|pod| !movers::is_a_part(&pod)) {
        return Ok(());
    }
    movers::delete(cluster, pod).await?;
    match cluster.wait_until(pod, PATIENCE, |pod| pod.is_none()).await? {
        Some(_) => Err(Failure::permanent(format!("{pod} may still be writing to it, and has not gone"))),
        None => Ok(()),
    }
}

fn is_committing(claim: &Object) -> bool {
    CopyState::of(claim) == Some(CopyState::Committing)
}

async fn edit(cluster: &Cluster, claim: &Object, edit: impl Fn(&mut Object)) -> Result<Option<Object>> {
    let edit = |live: &mut Object| {
        if live.uid() == claim.uid() {
            edit(live);
        }
        Ok::<_, ClusterError>(())
    };
    Ok(cluster.modify(&claim.reference(&Kind::CLAIM), edit).await?)
}
