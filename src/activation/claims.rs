//! A namespace's claims: fit to start on before activation, and at rest after deactivation.

use std::time::Duration;

use jiff::Timestamp;

use super::{AT_ONCE, Report, StartOptions, Workloads, is_migrated, staged};
use crate::api::{CopyState, Kind, Object, keys};
use crate::apply::claim_users;
use crate::cluster::Query;
use crate::plan::fitness::{self, Instants};
use crate::plan::{NeededClaims, hold, pods};
use crate::supervision::{Failure, Result, try_each};

/// How long a controller may take to start stopping its next pod.
const REACTION: Duration = Duration::from_secs(20);
/// A pod this far past its grace period is on a node that no longer answers.
const OVERDUE_SECONDS: i64 = 60;

impl Workloads<'_> {
    /// The claims that it would start on, if they are all fit for that.
    pub async fn fit_claims(&self, options: &StartOptions<'_>) -> Result<Vec<Object>> {
        let mut claims = self.list(&Kind::CLAIM).await?;
        // A cutover has looked before its stop.
        if self.cutover.is_none() && !options.force {
            let has_never_run = |one: &&Object| one.annotation(keys::STARTED).is_none();
            let chosen = self.list_chosen().await?;
            let unmet = chosen.iter().filter(has_never_run).find_map(|one| NeededClaims::unmet(one, &claims));
            unmet.map_or(Ok(()), |lack| Err(unless_forced(lack)))?;
        }
        claims.retain(|claim| {
            CopyState::of(claim).is_some()
                && if self.cutover.is_some() { self.chooses(claim) } else { !self.leaves(claim) }
        });
        if options.force {
            return Ok(claims);
        }
        if claims.iter().any(|claim| fitness::flaw(claim).is_some()) || !Instants::of(&claims).all_agree() {
            let (chosen, all) = (self.list_chosen().await?, claims.clone());
            for claim in claims.extract_if(.., |claim| fitness::is_a_newcomer(claim, &all, &chosen)) {
                self.warn(format!(
                    "claim {} has never arrived whole, and nothing here uses it",
                    claim.name()
                ));
            }
            claims.iter().try_for_each(check_whole)?;
            if let Some(mixture) = Instants::of(&claims).mixture(&chosen) {
                return Err(unless_forced(mixture));
            }
        }
        for claim in &claims {
            self.check_source_has_stopped(claim, options).await?;
        }
        Ok(claims)
    }

    /// The workloads that it would start, and the holders of those that it would create.
    async fn list_chosen(&self) -> Result<Vec<Object>> {
        let mut all: Vec<_> = self.workloads().await?.into_iter().flat_map(|(_, all)| all).collect();
        for selector in hold::SELECTORS {
            all.extend(self.cluster.list(&self.holders(selector)).await?);
        }
        all.retain(|one| self.chooses(one));
        Ok(all)
    }

    /// Marks none unless all are fit. Once marked, no run overwrites them unless told to by name.
    pub(super) async fn take_claims(&self, options: &StartOptions<'_>) -> Result<()> {
        let mut marked = Vec::new();
        for claim in &self.fit_claims(options).await? {
            let mark = |claim: &mut Object| {
                // A pass may have begun since it was checked.
                if !options.force {
                    check_whole(claim)?;
                }
                claim.annotate(keys::STARTED, "true");
                Ok::<_, Failure>(())
            };
            marked.extend(self.cluster.modify(&claim.reference(&Kind::CLAIM), mark).await?);
            if let Some(flaw) = fitness::flaw(claim) {
                self.warn(format!("starting by force, though {flaw}"));
            }
        }
        // A cutover has committed everything, and removes its own movers.
        if self.cutover.is_some() { Ok(()) } else { self.clear_away_runs(&marked, options.force).await }
    }

    /// Deals with what a run left behind when it lost its source.
    async fn clear_away_runs(&self, claims: &[Object], force: bool) -> Result<()> {
        let commits = staged::resume(self.cluster, claims).await?;
        let clear = async |claim: &Object| {
            let is_committing = commits.iter().any(|one| one.uid() == claim.uid());
            match staged::settle(self.cluster, claim, is_committing).await {
                Err(failure) if force => {
                    self.warn(failure.to_string());
                    staged::abandon(self.cluster, claim).await
                }
                outcome => outcome.map_err(|failure| {
                    failure.reword(|cause| format!("{cause}; mend that, or pass --force"))
                }),
            }
        };
        try_each(claims, AT_ONCE, clear).await
    }

    /// Returns once no pod can write to a claim, or reports those that nothing is stopping.
    pub(super) async fn await_idle_claims(&self, all: bool) -> Result<()> {
        let mut claims = self.list(&Kind::CLAIM).await?;
        claims.retain(|claim| all || is_migrated(claim));
        let is_a_writer = |pod: &Object| claims.iter().any(|claim| pods::holds_claim(pod, claim.name()));
        let is_stopping = |pod: &Object| {
            let due = pod.text("/metadata/deletionTimestamp").parse::<Timestamp>();
            due.is_ok_and(|due| Timestamp::now().duration_since(due).as_secs() < OVERDUE_SECONDS)
        };
        let query = Query::within(&Kind::POD, self.namespace);
        loop {
            let mut writers =
                self.cluster.wait_until_all(&query, REACTION, |pods| !pods.iter().any(is_a_writer)).await?;
            writers.retain(is_a_writer);
            let Some(pod) = writers.iter().find(|pod| is_stopping(pod)) else {
                let failure = Failure::permanent(
                    "it still uses a claim, and nothing that was parked stops it; stop it by hand",
                );
                writers.iter().for_each(|pod| {
                    (self.report)(Report::Failed(pod.reference(&Kind::POD), failure.clone()))
                });
                return Ok(());
            };
            self.warn(format!("still waiting for pod {} to stop", pod.name()));
        }
    }

    async fn check_source_has_stopped(&self, claim: &Object, options: &StartOptions<'_>) -> Result<()> {
        if CopyState::of(claim) != Some(CopyState::Reattached) {
            return Ok(());
        }
        let refuse = |why: String| {
            Err(Failure::permanent(format!("claim {} is the source's own disk, {why}", claim.name())))
        };
        let Some(source) = options.source else {
            return refuse(
                "which must not get two writers; pass --source-context to check the source, or --force"
                    .into(),
            );
        };
        if source.identity().await?.is_some_and(|uid| Some(&*uid) != claim.annotation(keys::SOURCE_CLUSTER)) {
            return refuse("and --source-context is not the cluster that it came from; correct that".into());
        }
        let namespace = claim.annotation(keys::SOURCE_NAMESPACE).unwrap_or(self.namespace);
        match claim_users(source, &Kind::CLAIM.at(namespace, claim.name())).await?.first() {
            Some(pod) => {
                refuse(format!("and pod {} still mounts it there; stop that, or pass --force", pod.name()))
            }
            None => Ok(()),
        }
    }
}

fn check_whole(claim: &Object) -> Result<()> {
    fitness::flaw(claim).map_or(Ok(()), |flaw| Err(unless_forced(flaw)))
}

fn unless_forced(flaw: String) -> Failure {
    Failure::permanent(format!("{flaw}, or pass --force"))
}
