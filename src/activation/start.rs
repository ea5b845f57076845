//! Starting a side outside a cutover: gathering the facts for an [`Activation`], and carrying out its steps.

use std::cell::RefCell;

use jiff::Timestamp;

use super::mark::{ask, read_mark, refused};
use super::other_side::{OtherSide, Startable};
use super::{Report, StartOptions, Workloads, is_its_own};
use crate::api::{Active, Author, CopyState, Kind, Mark, MigrationSpec, Object, Record, keys};
use crate::cluster::Cluster;
use crate::handover::{
    Activation, Epochs, FORCED_FAILOVER, Overrides, Side, Sight, Step, has_a_recorded_stop, has_left_apart,
};
use crate::plan::select;
use crate::supervision::{Failure, Result};

const STALE: &str = "it was handed over by itself, and its data here may be stale; cut it back, or to lose what it has \
                     written since, stop it there and pass --force";
const UNSEEN: &str =
    "it was handed over to some other side, and may run there; see that it does not, and pass --skip-source";

impl Workloads<'_> {
    /// `drover activate`. The other side is looked for on the cluster that is `named`, or else on those
    /// that are `paired`. An error means that nothing was started. One object's failure is only reported.
    pub async fn activate(
        &self,
        overrides: Overrides,
        named: Option<&Cluster>,
        paired: impl AsyncFnOnce(&Mark) -> Vec<Cluster>,
    ) -> Result<()> {
        let (mark, identity) = tokio::try_join!(read_mark(self.cluster, self.namespace), self.identity())?;
        let mut objects = self.list_startable().await?;
        let is_apart = |object: &Object| has_left_apart(&mark, object.annotation(keys::STOPPED_FOR));
        let (startable, is_stale) = (objects.clone(), |object: &Object| is_apart(object) && !overrides.force);
        let fresh =
            self.clone().reporting_to(&|_| ()).leaving(&startable, |one| is_stale(one).then_some(STALE));
        objects.retain(|(_, object)| !fresh.leaves(object));
        let is_unproved = |(kind, object): &(Kind, Object)| {
            self.is_a_waiting_copy(kind, object)
                && !has_a_recorded_stop(&mark, object.annotation(keys::CUTOVER))
                || is_apart(object) && self.is_waiting(kind, object)
        };
        let activation = Activation { mark: &mark, overrides, has_copies: objects.iter().any(is_unproved) };
        objects.retain(|object| activation.is_a_return() || is_unproved(object));
        let this = Startable { mark: mark.clone(), objects, identity, namespace: self.namespace.to_owned() };

        let namespace = this.other_namespace().filter(|_| activation.needs_a_look());
        let paired = if namespace.is_some() && named.is_none() { paired(&mark).await } else { Vec::new() };
        let other = match (namespace, named) {
            (None, _) => None,
            (Some(namespace), Some(cluster)) => Some(find_named(cluster, namespace, &this).await?),
            (Some(namespace), None) => self.find_paired(&paired, namespace, &this).await,
        };
        let sight = if let Some(other) = &other { other.sight(&this).await? } else { Sight::Unseen };
        let steps = activation.steps(&sight).map_err(|refusal| refused(self.namespace, refusal))?;

        let source = named.or(other.as_ref().map(|other| other.workloads.cluster));
        let options = StartOptions { source, force: overrides.force };
        let is_unseen =
            |object: &Object| !other.as_ref().is_some_and(|other| other.was_the_last_to_run(object));
        let chosen = self.leaving(&startable, |object| match is_apart(object) {
            true if is_stale(object) => Some(STALE),
            true if !overrides.skip_source && is_unseen(object) => Some(UNSEEN),
            _ => None,
        });
        if let Some(other) = &other {
            // The other side must not be given up for one that cannot start.
            chosen.clone().reporting_to(&|_| ()).fit_claims(&options).await?;
            self.learn_last_slots(&this.objects, other).await?;
        }
        let uid = format!("{}/{}", this.identity, Timestamp::now());
        let author = Author { uid, name: "`drover activate`".to_owned() };
        let record = Record::new(author, this.other_namespace().unwrap_or_default(), "the other side");
        chosen.carry_out(steps, &record, mark.epoch, other.as_ref(), &options).await
    }

    /// Confined to the copies that a schedule keeps. Also gives a warning for each that is left out.
    pub async fn kept_by(&self, schedule: &MigrationSpec) -> Result<(Self, Vec<String>)> {
        let (startable, warnings) = (self.list_startable().await?, RefCell::new(Vec::new()));
        let is_kept = select::chosen_by(
            schedule,
            startable.iter().filter(|(kind, _)| kind.is(&Kind::CLAIM)).map(|(_, claim)| claim),
        );
        let note = |report| {
            warnings.borrow_mut().extend(if let Report::Warning(text) = report { Some(text) } else { None })
        };
        let reason = |copy: &Object| {
            (!is_kept(copy)).then_some("this schedule does not select it, and its source may run")
        };
        let left = Workloads { report: &note, ..self.clone() }.leaving(&startable, reason).left;
        Ok((Self { left, ..self.clone() }, warnings.take()))
    }

    /// Starts a standby without its source. Fails if any object does, and gives the warnings.
    pub async fn seize(&self, failover: Record, options: &StartOptions<'_>) -> Result<Vec<String>> {
        let failover = &Record { is_partial: !self.left.is_empty(), ..failover };
        self.unattended(async |all| all.carry_out(FORCED_FAILOVER, failover, 0, None, options).await).await
    }

    /// The other side may have run a CronJob since it was copied.
    async fn learn_last_slots(&self, startable: &[(Kind, Object)], other: &OtherSide<'_>) -> Result<()> {
        for (kind, timer) in startable.iter().filter(|(kind, _)| kind.is(&Kind::CRON_JOB)) {
            let slot =
                other.counterpart(timer).and_then(|theirs| theirs.at("/status/lastScheduleTime").as_str());
            if slot > timer.annotation(keys::LAST_SCHEDULED) {
                self.cluster.annotate(&timer.reference(kind), keys::LAST_SCHEDULED, slot).await?;
            }
        }
        Ok(())
    }

    /// `epoch` is that of this side's mark, when the steps were chosen.
    async fn carry_out(
        &self,
        steps: &[Step],
        record: &Record,
        epoch: u64,
        other: Option<&OtherSide<'_>>,
        options: &StartOptions<'_>,
    ) -> Result<()> {
        let mut epochs = [other.map_or(0, |other| other.mark.epoch), epoch];
        for step in steps {
            match (*step, other) {
                (Step::Ask(Side::Destination, request), _) => {
                    let seen = Epochs::facing(Side::Destination, epochs);
                    let answer = ask(self.cluster, self.namespace, request, record, seen).await?;
                    epochs[1] = answer.map_err(|refusal| refused(self.namespace, refusal))?.epoch;
                }
                (Step::Ask(Side::Source, request), Some(other)) => {
                    let Workloads { cluster, namespace, .. } = other.workloads;
                    let heir = Record::new(record.author.clone(), self.namespace, self.cluster.name());
                    // If it has handed over already, that was to this side.
                    let known = Some(&other.mark).filter(|mark| mark.active == Active::Elsewhere);
                    let other_context =
                        known.map(|mark| mark.record.other_context.clone()).unwrap_or_default();
                    let heir = Record { is_partial: other.has_more(), other_context, ..heir };
                    let answer =
                        ask(cluster, namespace, request, &heir, Epochs::facing(Side::Source, epochs)).await?;
                    epochs[0] = answer.map_err(|refusal| refused(namespace, refusal))?.epoch;
                }
                (Step::ConfirmStopped, Some(other)) => other.confirm_stopped(&record.author.uid).await?,
                (Step::StartDestination, _) => {
                    let homecoming = self.call_services_home(record).await?;
                    self.start_all(record, epochs[1], options).await?;
                    self.end_bridges(homecoming, other.map(|other| other.workloads.cluster)).await?;
                }
                (step, _) => {
                    return Err(Failure::permanent(format!("an activation cannot carry out {step:?}")));
                }
            }
        }
        Ok(())
    }

    /// The first that turns out to be the other side.
    async fn find_paired<'c>(
        &self,
        clusters: &'c [Cluster],
        namespace: &'c str,
        this: &Startable,
    ) -> Option<OtherSide<'c>> {
        for cluster in clusters {
            match OtherSide::find(cluster, namespace, this, false).await {
                Ok(None) => {}
                Ok(found) => return found,
                Err(failure) => self.warn(format!("a pair may lead to the other side, but {failure}")),
            }
        }
        None
    }

    async fn identity(&self) -> Result<String> {
        let namespace = self.cluster.get_if_allowed(&Kind::NAMESPACE.named(self.namespace)).await?;
        Ok(namespace.map_or_else(|| Timestamp::now().to_string(), |namespace| namespace.uid().to_owned()))
    }

    /// The workloads that it chooses, what is held and does not exist, and the claims.
    pub async fn list_startable(&self) -> Result<Vec<(Kind, Object)>> {
        let (mut all, held) = tokio::try_join!(self.list_with_claims(), self.list_held())?;
        let exists = |(kind, held): &(Kind, Object)| {
            all.iter().any(|(other, live)| other.is(kind) && live.name() == held.name())
        };
        let mut absent: Vec<_> = held.into_iter().filter(|held| !exists(held)).collect();
        all.retain(|(kind, object)| {
            kind.is(&Kind::CLAIM)
                || (!kind.is(&Kind::POD) && is_its_own(kind, object) && self.chooses(object))
        });
        absent.retain(|(_, held)| !self.leaves(held));
        Ok([all, absent].concat())
    }

    fn is_a_waiting_copy(&self, kind: &Kind, object: &Object) -> bool {
        let is_waiting = match kind.is(&Kind::CLAIM) {
            true => CopyState::of(object).is_some() && object.annotation(keys::STARTED).is_none(),
            false => self.is_waiting(kind, object),
        };
        is_waiting && keys::is_true(object.annotation(keys::MIGRATED))
    }
}

async fn find_named<'c>(cluster: &'c Cluster, namespace: &'c str, this: &Startable) -> Result<OtherSide<'c>> {
    let otherwise = "or to start this side without a look at the other, pass --skip-source";
    let found = OtherSide::find(cluster, namespace, this, true).await;
    found.map_err(|failure| failure.reword(|cause| format!("{cause}; mend that, {otherwise}")))?.ok_or_else(|| {
        Failure::permanent(format!(
            "--source-context is not the cluster that namespace {} came from or went to; correct that, {otherwise}",
            this.namespace
        ))
    })
}
