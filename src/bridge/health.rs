//! How each end of a bridge is doing, as its relays report it.

use std::time::Duration;

use futures::future::join_all;
use futures::{StreamExt, stream};
use jiff::Timestamp;
use serde::Serialize;

use super::end::{End, Record};
use crate::api::{Direction, Kind, Object, keys};
use crate::cluster::Cluster;
use crate::plan::diversion::Diversion;
use crate::relay::{Calls, Link, Report, Request, Role};
use crate::supervision::Result;

const AT_ONCE: usize = 8;

/// The counts are since each relay began.
#[derive(Clone, Debug, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Health {
    pub namespace: String,
    pub service: String,
    pub id: String,
    pub end: Role,
    pub direction: Direction,
    pub is_tunnelled: bool,
    pub state: State,
    pub reason: String,
    /// That answered.
    pub relays: usize,
    pub open: u64,
    pub held: u64,
    pub total: u64,
    pub failed: u64,
    pub last_used: Option<Timestamp>,
    /// A relay that began then knows nothing of its predecessor.
    pub known_since: Option<Timestamp>,
    pub created: Timestamp,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize)]
pub enum State {
    Ready,
    /// Its cutover has yet to stop the source, or has brought it back.
    Local,
    Holding,
    Degraded,
    /// Its Service has been given another selector.
    Bypassed,
    Down,
}

pub async fn survey(cluster: &Cluster, ends: &[End]) -> Vec<Health> {
    stream::iter(ends).map(|end| end.health(cluster)).buffered(AT_ONCE).collect().await
}

impl End {
    pub async fn health(&self, cluster: &Cluster) -> Health {
        let (reports, (state, reason)) = match self.examine(cluster).await {
            Ok(found) => found,
            Err(failure) => (Vec::new(), (State::Down, failure.to_string())),
        };
        let counts = || reports.iter().map(|report| &report.counts);
        let [open, held, total, failed] = counts().fold([0_u64; 4], |sums, one| {
            let more = [one.open, one.held, one.total, one.failed];
            std::array::from_fn(|index| sums[index].saturating_add(more[index]))
        });
        Health {
            namespace: self.namespace.clone(),
            service: self.record.service.clone(),
            id: self.record.id.clone(),
            end: self.settings.role,
            direction: self.record.direction,
            is_tunnelled: self.settings.link == Link::Carried,
            state,
            reason,
            relays: reports.len(),
            open,
            held,
            total,
            failed,
            last_used: counts().filter_map(|one| one.last_used).max(),
            known_since: counts().map(|one| one.began).min(),
            created: self.stored.created(),
        }
    }

    /// What shows that it has been used within `idle`, or may have been.
    pub async fn sign_of_use(&self, cluster: &Cluster, idle: Duration) -> Option<String> {
        if self.is_an_entrance() && self.settings.order.calls != Calls::Forward {
            return Some("its cutover has not ended".to_owned());
        }
        let health = self.health(cluster).await;
        let is_unknown = health.relays == 0 || health.state == State::Degraded;
        health.traffic(idle).or_else(|| is_unknown.then(|| format!("it may be in use: {}", health.reason)))
    }

    async fn examine(&self, cluster: &Cluster) -> Result<(Vec<Report>, (State, String))> {
        let (pods, deployments) =
            (self.running_pods(cluster).await?, cluster.list(&self.own_parts(&Kind::DEPLOYMENT)).await?);
        let (mut reports, mut silence) = (Vec::new(), None);
        for answer in join_all(pods.iter().map(|pod| self.ask(cluster, pod, Request::Report))).await {
            reports.extend(answer.inspect_err(|failure| silence = Some(failure.to_string())));
        }
        let count = |one: &Object, field| one.at(field).as_u64().unwrap_or(0);
        let short =
            deployments.iter().find(|one| count(one, "/status/readyReplicas") < count(one, "/spec/replicas"));
        let short = short.map(|one| format!("Deployment {} lacks a ready pod", one.name()));
        let unlinked: Vec<_> =
            reports.iter().filter_map(|report| report.counts.link_problem.clone()).collect();
        let calls = Some(self.settings.order.calls).filter(|_| self.is_an_entrance());
        let is_diverted = |service: Object| Diversion::of(&service).is_some_and(|it| it.holds(&service));
        let verdict = if reports.is_empty() {
            (State::Down, silence.unwrap_or("no relay runs".to_owned()))
        } else if let Some(problem) = unlinked.first() {
            let state = if unlinked.len() == reports.len() { State::Down } else { State::Degraded };
            (state, format!("the other end cannot be reached: {problem}"))
        } else if calls == Some(Calls::Forward)
            && !cluster.get(&self.service()).await?.is_some_and(is_diverted)
        {
            let Record { id, service, .. } = &self.record;
            let selector = format!("{}={id},{}=Entrance", keys::BRIDGE, keys::BRIDGE_END);
            let remedy = format!("kubectl set selector service {service} {selector} -n {}", self.namespace);
            (
                State::Bypassed,
                format!("its Service no longer leads to it; remove the bridge, or run `{remedy}`"),
            )
        } else if reports.iter().any(|report| report.counts.unanswered > 0) {
            (State::Degraded, "calls are waiting, since no pod of the real Service takes them".to_owned())
        } else if let Some(problem) = silence.or(short) {
            (State::Degraded, problem)
        } else {
            let state = match calls {
                Some(Calls::Local) => State::Local,
                Some(Calls::Hold) => State::Holding,
                Some(Calls::Forward) | None => State::Ready,
            };
            (state, String::new())
        };
        Ok((reports, verdict))
    }
}

impl Health {
    fn traffic(&self, span: Duration) -> Option<String> {
        let since =
            |time: Timestamp| Duration::try_from(Timestamp::now().duration_since(time)).unwrap_or_default();
        let is_recent = |time: &Timestamp| since(*time) < span;
        let ago = |time| crate::api::age::roughly(since(time));
        if self.open > 0 {
            Some(format!("it has {} open connections", self.open))
        } else if let Some(time) = self.last_used.filter(is_recent) {
            Some(format!("it was used {} ago", ago(time)))
        } else {
            let has_forgotten = |began: &Timestamp| is_recent(began) && !is_recent(&self.created);
            self.known_since
                .filter(has_forgotten)
                .map(|began| format!("its relays know only of the last {}", ago(began)))
        }
    }
}
