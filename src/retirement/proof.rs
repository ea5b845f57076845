//! What must hold before a source may go.

use std::time::Duration;

use crate::activation::{Workloads, has_a_copy_of, read_mark};
use crate::api::{Active, CopyState, Kind, Mark, MigrationSpec, Object, is_final, keys};
use crate::bridge::End;
use crate::cluster::{Cluster, Query};
use crate::plan::park::Switches;
use crate::plan::{application, fitness, hold, pods, safeguard, select};
use crate::supervision::{Failure, Result};

/// A source that has handed over, and the side that it has handed over to.
pub struct Sides<'a> {
    pub source: &'a Cluster,
    pub other: &'a Cluster,
    pub namespace: Object,
    pub other_namespace: String,
    /// The UID of whatever last handed it over.
    handed_over_by: String,
    pub(super) workloads: Workloads<'a>,
    /// The workloads, pods and claims of each.
    pub(super) ours: Vec<(Kind, Object)>,
    pub(super) theirs: Vec<(Kind, Object)>,
}

impl<'a> Sides<'a> {
    pub async fn find(source: &'a Cluster, name: &'a str, other: &'a Cluster) -> Result<Self> {
        let refuse = |why: String| Failure::permanent(format!("namespace {name} {why}"));
        let namespace =
            source.get(&Kind::NAMESPACE.named(name)).await?.filter(|found| !found.is_terminating());
        let namespace =
            namespace.ok_or_else(|| refuse(format!("is not on {}, or is being deleted", source.name())))?;
        let mark = read_mark(source, name).await?;
        if mark.active != Active::Elsewhere {
            return Err(refuse(format!("has not been cut over from {}; check --context", source.server())));
        }
        let other_namespace = Some(mark.record.other_namespace.clone()).filter(|known| !known.is_empty());
        let other_namespace = other_namespace.unwrap_or_else(|| name.to_owned());
        let workloads = Workloads::discover(source).await?.within(name);
        let far = Workloads::discover(other).await?.within(&other_namespace);
        let (ours, theirs) = tokio::try_join!(workloads.list_with_claims(), far.list_with_claims())?;
        let their_mark = read_mark(other, &other_namespace).await?;
        let is_its_heir =
            !mark.record.author.uid.is_empty() && their_mark.record.author == mark.record.author;
        let is_itself = other
            .get_if_allowed(&Kind::NAMESPACE.named(&other_namespace))
            .await?
            .is_some_and(|it| it.uid() == namespace.uid());
        if is_itself || !(is_its_heir || has_a_copy_of(&theirs, &ours) || has_a_copy_of(&ours, &theirs)) {
            return Err(refuse(format!(
                "did not go to {}: {}; check --to or --pair",
                other.name(),
                mark.describe_handover()
            )));
        }
        drop(far);
        let handed_over_by = mark.record.author.uid;
        Ok(Self { source, other, namespace, other_namespace, handed_over_by, workloads, ours, theirs })
    }

    /// Every reason not to retire it. `idle` is how long its bridges must have carried nothing.
    pub async fn obstacles(&self, idle: Duration) -> Result<Vec<String>> {
        let mut all = Vec::new();
        let theirs: Mark = read_mark(self.other, &self.other_namespace).await?;
        if theirs.active != Active::Here || theirs.holder.is_some() {
            all.push(
                "the other side is not the active one, or is being stopped; see where the application runs"
                    .to_owned(),
            );
        }
        all.extend(self.what_runs_here().await?);
        all.extend(self.what_is_not_ready().await?);
        all.extend(self.claims().filter_map(|claim| self.lack_of(claim)));
        all.extend(self.runs_in_the_way().await?);
        for (end, cluster) in self.bridge_ends().await? {
            let cause = end.sign_of_use(cluster, idle).await;
            all.extend(cause.map(|cause| {
                format!(
                    "the bridge of {} cannot go, since {cause}; let its callers move or stop",
                    end.service()
                )
            }));
        }
        Ok(all)
    }

    /// Those that hold data which is meant to last.
    pub(super) fn claims(&self) -> impl Iterator<Item = &Object> {
        let lasts = |(kind, claim): &&(Kind, Object)| {
            kind.is(&Kind::CLAIM)
                && !claim.text("/spec/volumeName").is_empty()
                && claim.label(keys::MOVER).is_none()
                && !safeguard::is_ephemeral(claim)
        };
        self.ours.iter().filter(lasts).map(|(_, claim)| claim)
    }

    pub(super) fn counterpart(&self, kind: &Kind, own: &Object) -> Option<&Object> {
        let is_it = |(its_kind, theirs): &&(Kind, Object)| its_kind.is(kind) && theirs.name() == own.name();
        self.theirs.iter().find(is_it).map(|(_, theirs)| theirs).filter(|theirs| !theirs.is_terminating())
    }

    /// At the source, and their other ends if those are on the other side.
    pub(super) async fn bridge_ends(&self) -> Result<Vec<(End, &'a Cluster)>> {
        let mut all = Vec::new();
        for end in End::within(self.source, self.namespace.name()).await? {
            all.extend(end.other(self.other).await?.map(|other| (other, self.other)));
            all.push((end, self.source));
        }
        all.sort_by_key(|(end, _)| end.settings.role);
        Ok(all)
    }

    pub(super) fn shares_its_disk(&self, claim: &Object) -> bool {
        let mut both = [claim].into_iter().chain(self.counterpart(&Kind::CLAIM, claim));
        both.any(|one| CopyState::of(one) == Some(CopyState::Reattached))
    }

    /// Why a claim may hold writes that its copy lacks, and that not even reading it would show.
    pub(super) fn doubt_about(&self, claim: &Object) -> Option<String> {
        let Some(copy) = self.counterpart(&Kind::CLAIM, claim) else {
            return Some("it has no copy".to_owned());
        };
        // A namespace may have gone in parts. A cutover that was rolled back has left no stamp here.
        let has_handed_over = |run: &str| {
            let mut workloads = self.ours.iter().filter(|(kind, _)| !kind.is(&Kind::CLAIM));
            run == self.handed_over_by || workloads.any(|(_, one)| one.annotation(keys::CUTOVER) == Some(run))
        };
        let copied = copy.annotation(keys::COPY_TIME).unwrap_or("an unknown time");
        let is_final = copy.annotation(keys::CUTOVER).is_some_and(has_handed_over);
        (!is_final).then(|| format!("its copy is of {copied}, and was no part of a cutover"))
    }

    /// What may have written to a claim since its cutover.
    pub(super) fn sign_of_use(&self, claim: &Object) -> Option<String> {
        let copied = self.counterpart(&Kind::CLAIM, claim)?.annotation(keys::COPY_TIME)?;
        let came_since = |(kind, pod): &&(Kind, Object)| {
            kind.is(&Kind::POD)
                && pod.label(keys::COMPONENT).is_none()
                && pods::uses_claim(pod, claim.name())
                && pod.text("/metadata/creationTimestamp") > copied
        };
        match self.ours.iter().find(came_since) {
            Some((_, pod)) => Some(format!("pod {} has had it since the cutover", pod.name())),
            None => self
                .was_started_by_hand()
                .map(|one| format!("{one} has been started by hand since the cutover")),
        }
    }

    /// Whether anybody has turned one of its workloads on since it was parked, though it is off again.
    fn was_started_by_hand(&self) -> Option<String> {
        let was_turned = |(kind, one): &&(Kind, Object)| {
            self.workloads.can_start(kind, one)
                && Switches::of(kind, one, self.workloads.registry())
                    .is_ok_and(|all| all.were_turned_by_hand(one))
        };
        self.ours.iter().find(was_turned).map(|(kind, one)| one.reference(kind).to_string())
    }

    async fn what_runs_here(&self) -> Result<Vec<String>> {
        let name = self.namespace.name();
        let mut running: Vec<_> =
            self.ours.iter().filter(|(kind, one)| self.workloads.runs(kind, one)).collect();
        running.retain(|(_, one)| one.label(keys::COMPONENT).is_none());
        let mut running: Vec<_> = running.into_iter().map(|(kind, one)| one.reference(kind)).collect();
        // Drover's daemon too, which the listing leaves out.
        let is_at_work =
            |pod: &Object| pod.label(keys::COMPONENT).is_none() && !select::is_finished(&Kind::POD, pod);
        if running.is_empty() {
            let pods = self.source.list(&Query::within(&Kind::POD, name)).await?;
            running.extend(pods.iter().filter(|pod| is_at_work(pod)).map(|pod| pod.reference(&Kind::POD)));
        }
        Ok(running.iter().map(|one| format!("{one} still runs at the source; move it, or stop it")).collect())
    }

    async fn what_is_not_ready(&self) -> Result<Vec<String>> {
        let far = Workloads::discover(self.other).await?.within(&self.other_namespace);
        let mut all = Vec::new();
        let is_a_workload = |(kind, one): &&(Kind, Object)| {
            !kind.is(&Kind::CLAIM) && !select::is_replica(kind, one) && !select::is_finished(kind, one)
        };
        for (kind, theirs) in self.theirs.iter().filter(is_a_workload) {
            let is_ready = application::is_ready(kind, theirs, far.registry())
                || kind.group.contains('.')
                    && application::is_silently_ready(theirs, &self.theirs, far.registry());
            if !is_ready {
                all.push(format!("{} is not ready on the other side; mend that", theirs.reference(kind)));
            }
        }
        for (kind, own) in self.ours.iter().filter(|(kind, own)| self.workloads.can_start(kind, own)) {
            let problem = match self.counterpart(kind, own) {
                None => "is not on the other side; move it, or delete it here",
                // A CronJob may have been suspended there, and a Job may have ended.
                Some(theirs)
                    if far.runs(kind, theirs) || kind.group == "batch" && !far.can_start(kind, theirs) =>
                {
                    continue;
                }
                Some(_) => "does not run on the other side; start it there, or delete it here",
            };
            all.push(format!("{} {problem}", own.reference(kind)));
        }
        let held = Query::within(&Kind::CONFIG_MAP, self.namespace.name()).labelled(keys::HELD_POD);
        for pod in self.source.list(&held).await?.iter().filter_map(hold::peek) {
            if self.counterpart(&Kind::POD, &pod).is_none() {
                all.push(format!(
                    "pod {} is not on the other side; start it there, or delete its holder here",
                    pod.name()
                ));
            }
        }
        Ok(all)
    }

    fn lack_of(&self, claim: &Object) -> Option<String> {
        let is_kin = |one: &Object, other: &Object| {
            one.annotation(keys::SOURCE_UID).is_some_and(|uid| other.is_or_was(uid))
        };
        let problem = match self.counterpart(&Kind::CLAIM, claim) {
            None => "the other side lacks it".to_owned(),
            Some(theirs) if !is_kin(theirs, claim) && !is_kin(claim, theirs) => {
                "the other side's is no copy of it".to_owned()
            }
            Some(theirs) if theirs.text("/status/phase") != "Bound" => {
                "the other side's has no volume".to_owned()
            }
            Some(theirs) if CopyState::of(theirs) == Some(CopyState::Reattached) => return None,
            Some(theirs) => fitness::flaw(theirs).map(|_| "the other side's is no whole copy".to_owned())?,
        };
        Some(format!(
            "{} has data, and {problem}; move it, or if nobody needs that data, delete it here",
            claim.reference(&Kind::CLAIM)
        ))
    }

    async fn runs_in_the_way(&self) -> Result<Vec<String>> {
        let mut all = Vec::new();
        for run in self.source.list_if_served(&Query::all(&Kind::MIGRATION)).await? {
            if !is_final(&run) && self.is_named_by(&run.parse("spec").unwrap_or_default()) {
                all.push(format!(
                    "{} has not ended; wait for it, or cancel it",
                    run.reference(&Kind::MIGRATION)
                ));
            }
        }
        for schedule in self.other.list_if_allowed(&Query::all(&Kind::SCHEDULE)).await? {
            let spec: MigrationSpec = schedule.parse("spec/template/spec").unwrap_or_default();
            let feeds_it = spec.namespaces.contains(&self.other_namespace)
                && spec.destination_namespace(&self.other_namespace) == self.namespace.name()
                && read_mark(self.source, self.namespace.name()).await?.is_refreshed;
            if feeds_it && schedule.at("/spec/suspend") != true {
                all.push(format!(
                    "{} of the other side keeps it as a standby; suspend or delete that",
                    schedule.reference(&Kind::SCHEDULE)
                ));
            }
        }
        Ok(all)
    }

    pub(super) fn is_named_by(&self, spec: &MigrationSpec) -> bool {
        spec.namespaces.iter().any(|name| name == self.namespace.name())
            || spec.namespace_selectors.iter().any(|(key, value)| self.namespace.label(key) == Some(value))
    }
}
