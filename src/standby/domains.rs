//! Keeps the ClusterDomainsStatus, and carries out ClusterDomainUpdates.
//!
//! Each cluster alone records its own state. An update for another is handed to that one's daemon.

use std::pin::pin;
use std::time::Duration;

use futures::StreamExt;
use futures::future::join_all;
use serde_json::json;
use tracing::info;

use super::copy;
use super::peer::connect;
use crate::api::{
    Domain, DomainState, DomainUpdateSpec, Domains, Kind, Object, ScheduleStatus, State, SyncStatus,
    UpdateStatus, keys,
};
use crate::cluster::{Change, Query};
use crate::migration::Shared;
use crate::supervision::{Failure, Result};

const RETRY: Duration = Duration::from_secs(3);
/// How long a dead cluster may delay the status of the others.
const PROBE_PATIENCE: Duration = Duration::from_secs(5);

struct DomainKeeper<'a>(&'a Shared);

pub async fn serve_domains(shared: &Shared) {
    let keep = async || DomainKeeper(shared).keep().await.map_err(Failure::transient);
    shared.stopping.run_until_cancelled(shared.supervisor("domains", "").sustain(keep)).await;
}

impl DomainKeeper<'_> {
    async fn keep(&self) -> Result<()> {
        let (Shared { source, stork, .. }, config) = (self.0, self.0.config());
        let identity = source.identity().await?.unwrap_or_default();
        let name = if config.cluster_domain.is_empty() { &identity } else { &config.cluster_domain };
        let is_new = |change: &Change| {
            std::future::ready(
                matches!(change, Change::Present(update) if state_of(update) == State::Initial),
            )
        };
        let mut arrivals = pin!(source.watch(&Query::all(&Kind::DOMAIN_UPDATE)).filter(is_new));
        loop {
            stork.leaves().await;
            let mut blank = Object::new(&Kind::DOMAINS.named(&identity), json!({}));
            blank.set_label(keys::COMPONENT, "domains");
            let stored = source.create_if_absent(&Kind::DOMAINS, &blank).await?;
            let is_settled = self.review(name, &stored).await?;
            let pause = if is_settled { self.0.config().pairs.probe_interval } else { RETRY };
            let _ = tokio::time::timeout(pause, arrivals.next()).await;
        }
    }

    /// Says whether every update has ended.
    async fn review(&self, name: &str, stored: &Object) -> Result<bool> {
        let (source, known) = (&self.0.source, Domains::of(stored));
        let mut updates = source.list(&Query::all(&Kind::DOMAIN_UPDATE)).await?;
        updates.sort_by_key(Object::created);
        let request = |update: &Object| update.parse::<DomainUpdateSpec>("spec").unwrap_or_default();
        let is_open = |update: &&Object| matches!(state_of(update), State::Initial | State::Pending);
        let (local, remote): (Vec<_>, Vec<_>) =
            updates.iter().filter(is_open).partition(|update| request(update).clusterdomain == name);

        // This cluster first, since that needs no other to answer.
        let state = local.last().map_or(known.local_state(), |update| wanted_state(request(update).active));
        let own = Domain {
            name: name.to_owned(),
            state,
            sync_status: SyncStatus::InSync,
            cluster_pair: String::new(),
        };
        let mut others = known.cluster_domain_infos.clone();
        others.retain(|domain| domain.name != known.local_domain);
        let mut saved = known.clone();
        self.save(stored, &mut saved, &own, &others).await?;
        for update in local {
            self.answer(update, State::Successful, String::new()).await?;
        }

        others = self.survey(name, &others).await?;
        let mut is_settled = true;
        for update in remote {
            let target = |update: &Object| {
                let name = request(update).clusterdomain;
                others.iter().position(|domain| domain.name == name || domain.cluster_pair == name)
            };
            let later = updates
                .iter()
                .rfind(|other| other.created() > update.created() && target(other) == target(update));
            let (state, reason) = match (target(update), later) {
                (None, _) => {
                    let names: Vec<_> =
                        [&own].into_iter().chain(&others).map(|domain| domain.name.as_str()).collect();
                    (
                        State::Failed,
                        format!(
                            "spec.clusterdomain names no domain, and no pair of the admin namespace; use one of {}",
                            names.join(", ")
                        ),
                    )
                }
                (_, Some(later)) => (State::Failed, format!("{} has taken its place", later.name())),
                (Some(index), None) => self
                    .hand_over(update, &mut others[index])
                    .await
                    .unwrap_or_else(|failure| (State::Pending, failure.to_string())),
            };
            self.save(stored, &mut saved, &own, &others).await?;
            is_settled &= state != State::Pending;
            self.answer(update, state, reason).await?;
        }
        self.save(stored, &mut saved, &own, &others).await.map(|()| is_settled)
    }

    /// The clusters that the admin namespace's pairs lead to. One that does not answer stays as it was last seen.
    async fn survey(&self, own_name: &str, earlier: &[Domain]) -> Result<Vec<Domain>> {
        let (source, config) = (&self.0.source, self.0.config());
        let [pairs, schedules] =
            [Kind::CLUSTER_PAIR, Kind::SCHEDULE].map(|kind| Query::within(&kind, &config.admin_namespace));
        let (pairs, schedules) = tokio::try_join!(source.list(&pairs), source.list(&schedules))?;
        let probe = async |pair: &Object| {
            let cluster_pair = pair.name().to_owned();
            match tokio::time::timeout(PROBE_PATIENCE, self.ask(pair.name())).await {
                Ok(Ok((name, state))) => Some(Domain {
                    name,
                    state,
                    sync_status: sync_status(&schedules, pair.name()),
                    cluster_pair,
                }),
                _ => earlier
                    .iter()
                    .find(|domain| domain.cluster_pair == cluster_pair)
                    .map(|domain| Domain { sync_status: SyncStatus::Unknown, ..domain.clone() }),
            }
        };
        let mut found: Vec<_> = join_all(pairs.iter().map(probe)).await.into_iter().flatten().collect();
        found.retain(|domain| domain.name != own_name);
        found.sort_by(|one, other| (&one.name, one.sync_status).cmp(&(&other.name, other.sync_status)));
        found.dedup_by(|one, other| one.name == other.name);
        Ok(found)
    }

    async fn ask(&self, pair: &str) -> Result<(String, DomainState)> {
        let peer = connect(self.0, &self.0.config().admin_namespace, pair).await?.once();
        let identity = peer
            .identity()
            .await?
            .ok_or_else(|| Failure::permanent("the pair is confined to a namespace"))?;
        let theirs = Domains::of(&peer.get(&Kind::DOMAINS.named(&identity)).await?.unwrap_or_default());
        Ok((
            if theirs.local_domain.is_empty() { identity } else { theirs.local_domain.clone() },
            theirs.local_state(),
        ))
    }

    async fn hand_over(&self, update: &Object, domain: &mut Domain) -> Result<(State, String)> {
        let peer = connect(self.0, &self.0.config().admin_namespace, &domain.cluster_pair).await?.once();
        let (reference, active) = (
            Kind::DOMAIN_UPDATE.named(&format!("drover-{}", update.uid())),
            update.at("/spec/active") == true,
        );
        let request =
            Object::new(&reference, json!({"spec": {"clusterdomain": domain.name, "active": active}}));
        match peer.create_if_absent(&Kind::DOMAIN_UPDATE, &request).await {
            Err(error) if error.is_not_found() => {
                return Ok((State::Failed, "that cluster has no daemon; deploy one there".to_owned()));
            }
            created => created?,
        };
        let has_ended = |update: &Object| matches!(state_of(update), State::Successful | State::Failed);
        let Some(answered) =
            peer.wait_until(&reference, RETRY, |found| found.is_some_and(has_ended)).await?.filter(has_ended)
        else {
            return Ok((State::Pending, "waiting for that cluster's daemon".to_owned()));
        };
        if state_of(&answered) == State::Successful {
            domain.state = wanted_state(active);
        }
        Ok((state_of(&answered), answered.text("/status/reason").to_owned()))
    }

    async fn save(
        &self,
        stored: &Object,
        saved: &mut Domains,
        own: &Domain,
        others: &[Domain],
    ) -> Result<()> {
        let status = Domains {
            local_domain: own.name.clone(),
            cluster_domain_infos: [own].into_iter().chain(others).cloned().collect(),
        };
        if status != *saved {
            self.0.source.set_status(&Kind::DOMAINS, stored, &status).await?;
            *saved = status;
        }
        Ok(())
    }

    async fn answer(&self, update: &Object, status: State, reason: String) -> Result<()> {
        let answer = UpdateStatus { status, reason };
        if update.parse::<UpdateStatus>("status").ok().as_ref() != Some(&answer) {
            info!(update = update.name(), %status, "{}", answer.reason);
            self.0.source.set_status(&Kind::DOMAIN_UPDATE, update, &answer).await?;
        }
        Ok(())
    }
}

fn state_of(update: &Object) -> State {
    update.parse::<UpdateStatus>("status").unwrap_or_default().status
}

fn wanted_state(active: bool) -> DomainState {
    if active { DomainState::Active } else { DomainState::Inactive }
}

/// The worst among the latest runs of the schedules that use this pair.
fn sync_status(schedules: &[Object], pair: &str) -> SyncStatus {
    let uses_it = |schedule: &&Object| {
        !copy::is_a_copy(schedule) && schedule.text("/spec/template/spec/clusterPair") == pair
    };
    let standing = |schedule: &Object| {
        let ScheduleStatus { items, reason, .. } = schedule.parse("status").unwrap_or_default();
        let latest = items.into_values().flatten().max_by_key(|run| run.creation_timestamp.clone());
        match latest.map(|run| run.status) {
            Some(State::Successful) if reason.is_empty() => SyncStatus::InSync,
            Some(State::InProgress) => SyncStatus::SyncInProgress,
            _ => SyncStatus::NotInSync,
        }
    };
    schedules.iter().filter(uses_it).map(standing).max().unwrap_or_default()
}
