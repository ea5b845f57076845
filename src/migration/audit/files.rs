//! Comparing the files of claims. A mover on each side reads them all, and only their hashes travel.

use std::cmp::Ordering;
use std::collections::{BTreeSet, VecDeque};
use std::rc::Rc;

use futures::future::join_all;
use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;

use crate::api::{CopyState, Difference, Evidence, Object, ObjectRef, State};
use crate::apply::claim_users;
use crate::cluster::{Cluster, PortStream};
use crate::migration::claim::Claim;
use crate::migration::context::RunContext;
use crate::migration::movers::{MoverPod, Movers, control};
use crate::migration::status::{AuditEvent, RunEvent, VolumeEvent};
use crate::migration::volume::leaves_node;
use crate::mover::{Control, Entry, Summariser};
use crate::supervision::{Failure, Result};

/// Of one claim. Further ones are only counted.
const MOST_NAMED: usize = 10_000;

#[derive(Default)]
struct Findings {
    evidence: Evidence,
    named: Vec<Difference>,
    notes: Vec<String>,
}

/// One side's entries, as they come.
struct Reader<'a> {
    claim: &'a Claim,
    control: Control<PortStream>,
    entries: VecDeque<Entry>,
    has_ended: bool,
    reserved: Vec<String>,
    summariser: Summariser,
}

/// Gives how many could not be compared.
pub async fn compare_all(run: &RunContext, claims: &[Rc<Claim>]) -> usize {
    let report = async |claim: &Rc<Claim>| {
        claim.report(VolumeEvent::Queued(claim.item.volume.clone().unwrap_or_default()));
        let supervisor = run.migration.shared.supervisor("volume", claim.item.source.path());
        match supervisor.run(async || compare(claim).await).await {
            Ok(Findings { evidence, named, notes }) => {
                let (state, verdict) = match evidence.differences {
                    0 => (State::Successful, "The files are the same".to_owned()),
                    count => (State::Failed, format!("Differences: {count}")),
                };
                run.reporter.tell(RunEvent::Audit(AuditEvent::Differences(named)));
                claim.report(VolumeEvent::Compared(evidence));
                claim.enter(state, &[vec![verdict], notes].concat().join("; "));
                0
            }
            Err(failure) => {
                claim.enter(State::Failed, &format!("It could not be compared: {failure}"));
                1
            }
        }
    };
    join_all(claims.iter().map(report)).await.into_iter().sum()
}

async fn compare(claim: &Claim) -> Result<Findings> {
    let (source, destination, target) = (claim.source(), claim.destination(), &claim.item.target);
    let copy = destination.get(target).await?.filter(|copy| copy.text("/status/phase") == "Bound");
    let copy =
        copy.ok_or_else(|| Failure::permanent(format!("{target} has no volume on the destination")))?;
    if CopyState::of(&copy) == Some(CopyState::Reattached) {
        let notes = vec!["both claims are of one disk, so nothing was read".to_owned()];
        return Ok(Findings { notes, ..Findings::default() });
    }
    let _permit = claim.run.volume_permits().acquire().await;
    claim.enter(State::InProgress, "Starting the movers");
    let (here, there) =
        tokio::try_join!(claim_users(&source, &claim.item.source), claim_users(&destination, target))?;
    let mounts_once = |claim: &Object| claim.items("/spec/accessModes").contains(&"ReadWriteOncePod".into());
    if let Some(pod) =
        here.first().filter(|_| claim.storage.mounts_once).or(there.first().filter(|_| mounts_once(&copy)))
    {
        return Err(Failure::permanent(format!(
            "only pod {} can mount it; stop that for the audit",
            pod.name()
        )));
    }
    let compared = async {
        let (sender, reader) = tokio::try_join!(
            Movers::start_lone_sender(claim, here.first()),
            Movers::start_reader(claim, there.first())
        )?;
        claim.enter(State::InProgress, "Reading both sides");
        tokio::select! {
            findings = read_both(claim, [&sender, &reader]) => findings,
            failure = in_the_way(claim, &sender, (&source, &claim.item.source)) => Err(failure),
            failure = in_the_way(claim, &reader, (&destination, target)) => Err(failure),
        }
    };
    let (findings, movers) = (compared.await, [Movers::sender_of(claim), Movers::reader_of(claim)]);
    tokio::try_join!(movers[0].delete(), movers[1].delete())?;
    let mut findings = findings?;
    for (users, side) in [(here, "at the source"), (there, "on the destination")] {
        findings.notes.extend(users.first().map(|pod| format!("pod {} was using it {side}", pod.name())));
    }
    Ok(findings)
}

/// Resolves if the mover keeps a volume from the node that its application wants it on.
async fn in_the_way(claim: &Claim, mover: &MoverPod, (cluster, own): (&Cluster, &ObjectRef)) -> Failure {
    match mover.get().await {
        Ok(Some(pod)) if !claim.allows("ReadWriteMany") => {
            let user = leaves_node(cluster, own, pod.text("/spec/nodeName")).await;
            Failure::transient(format!("pod {user} needs the volume on another node"))
        }
        _ => std::future::pending().await,
    }
}

async fn read_both(claim: &Claim, [sender, reader]: [&MoverPod; 2]) -> Result<Findings> {
    let (start, mut findings) = (Timestamp::now(), Findings::default());
    let mut source = Reader::open(claim, sender, u64::MAX).await?;
    let mut most_bytes = u64::MAX;
    // A device's copy may be larger.
    if claim.is_block() {
        source.fill().await?;
        most_bytes = source.entries.front().map_or(0, Entry::size);
    }
    let mut copy = Reader::open(claim, reader, most_bytes).await?;
    loop {
        tokio::try_join!(source.fill(), copy.fill())?;
        let order = match (source.entries.front(), copy.entries.front()) {
            (None, None) => break,
            (Some(_), None) => Ordering::Less,
            (None, Some(_)) => Ordering::Greater,
            (Some(one), Some(other)) => one.order(other),
        };
        let (entry, problems) = match (source.take_if(order.is_le()), copy.take_if(order.is_ge())) {
            (Some(one), Some(other)) => (other.clone(), one.differences(&other)),
            (Some(one), None) => (one, vec![Difference::MISSING.to_owned()]),
            (None, Some(other)) => (other, vec![Difference::EXTRA.to_owned()]),
            (None, None) => break,
        };
        if !problems.is_empty() {
            findings.evidence.differences += 1;
            let difference =
                Difference { path: entry.path(), ..Difference::of(&claim.item.source, problems.join("; ")) };
            findings.named.extend((findings.named.len() < MOST_NAMED).then_some(difference));
        }
    }
    if findings.evidence.differences > MOST_NAMED as u64 {
        findings.notes.push(format!("the first {MOST_NAMED} are named"));
    }
    let reserved: BTreeSet<_> = source.reserved.into_iter().chain(copy.reserved).collect();
    findings.notes.extend(reserved.iter().map(|name| format!("{name} was skipped, as no part of the data")));
    let [source, destination] =
        [source.summariser, copy.summariser].map(|side| control::contents(side.finish()));
    let [start_timestamp, finish_timestamp] = [start, Timestamp::now()].map(|time| Some(Time(time)));
    findings.evidence =
        Evidence { source, destination, start_timestamp, finish_timestamp, ..findings.evidence };
    Ok(findings)
}

impl<'a> Reader<'a> {
    async fn open(claim: &'a Claim, mover: &MoverPod, most_bytes: u64) -> Result<Self> {
        let mut control = control::connect(claim, mover).await?;
        control.begin_catalogue(most_bytes).await.map_err(|error| control::failure(claim, error))?;
        let (entries, has_ended, reserved, summariser) = Default::default();
        Ok(Self { claim, control, entries, has_ended, reserved, summariser })
    }

    /// Afterwards it has an entry, unless there are no more.
    async fn fill(&mut self) -> Result<()> {
        while self.entries.is_empty() && !self.has_ended {
            let page = self.control.next_page().await.map_err(|error| control::failure(self.claim, error))?;
            (self.entries, self.has_ended) = (page.entries.into(), page.is_last);
            self.reserved.extend(page.reserved);
        }
        Ok(())
    }

    fn take_if(&mut self, is_due: bool) -> Option<Entry> {
        self.entries.pop_front_if(|_| is_due).inspect(|entry| self.summariser.add(entry))
    }
}
