//! A plan's Migrations, as they are in the cluster.
//!
//! A watch may lag behind the plan's own writes, and a gate that seemed shut would let one group too
//! many go. So after its first listing a watch says only what to read again.

use std::collections::{BTreeMap, BTreeSet};

use jiff::Timestamp;
use tracing::info;

use super::programme::Member;
use super::review::Step;
use super::run::{self, Run};
use crate::activation::read_mark;
use crate::api::{Active, Kind, MigrationSpec, Object, keys};
use crate::cluster::{Change, Cluster, Query};
use crate::migration::Store;
use crate::supervision::{Failure, Result, faults};

pub struct Runs {
    source: Cluster,
    plan: Store,
    plan_uid: String,
    /// By name.
    known: BTreeMap<String, Run>,
    doubted: BTreeSet<String>,
    pub is_listed: bool,
}

/// Those of any plan that has had this name.
pub fn runs_of(plan: &Store) -> Query {
    let kind = if plan.is_local() { Kind::CONFIG_MAP } else { Kind::MIGRATION };
    let label = run::plan_label(&plan.reference.name);
    Query::within(&kind, plan.reference.namespace()).labelled(format!("{}={label}", keys::PLAN))
}

/// The first of its namespaces whose active side is now another cluster's.
pub async fn first_to_have_left<'a>(source: &Cluster, member: &'a Member) -> Result<Option<&'a String>> {
    for namespace in &member.spec.namespaces {
        let mark = read_mark(source, namespace).await?;
        if mark.active == Active::Elsewhere && !mark.is_about_another_part(&member.spec.selectors) {
            return Ok(Some(namespace));
        }
    }
    Ok(None)
}

impl Runs {
    pub fn new(source: &Cluster, plan: &Store, plan_uid: &str) -> Self {
        let (known, doubted) = Default::default();
        Self {
            source: source.clone(),
            plan: plan.clone(),
            plan_uid: plan_uid.into(),
            known,
            doubted,
            is_listed: false,
        }
    }

    pub fn all(&self) -> Vec<Run> {
        self.known.values().cloned().collect()
    }

    /// Whether that is news to the plan.
    pub fn note(&mut self, change: Change) -> bool {
        let (held, is_present) = match change {
            Change::Relisting => {
                self.doubted.extend(self.known.keys().cloned());
                return false;
            }
            Change::Relisted => {
                self.is_listed = true;
                return true;
            }
            Change::Present(held) => (held, true),
            Change::Deleted(held) => (held, false),
        };
        let Some((_, migration)) = Store::recognise(&self.source, &Kind::MIGRATION, held) else {
            return false;
        };
        let (name, seen) = (migration.name().to_owned(), Run::of(&migration).filter(|_| is_present));
        match seen {
            seen if seen.as_ref() == self.known.get(&name) => return false,
            Some(run) if !self.is_listed && run.ticket.plan_uid == self.plan_uid => {
                drop(self.known.insert(name, run))
            }
            _ => drop(self.doubted.insert(name)),
        }
        true
    }

    pub async fn refresh(&mut self) -> Result<()> {
        while let Some(name) = self.doubted.pop_first() {
            let found = self.store(&name).read().await?;
            self.learn(&name, found).await?;
        }
        Ok(())
    }

    pub async fn take(&mut self, step: Step<'_>, plan: &Object) -> Result<()> {
        match step {
            Step::Start(member, ticket) => {
                let migration = run::manifest(plan, member, &ticket);
                let store = self.store(migration.name());
                let created = match store.create(&migration).await {
                    Err(error) if error.is_conflict() => store.read().await?,
                    created => Some(created?),
                };
                info!(group = member.name, migration = migration.name(), "begun");
                faults::die_if_asked("group-begun");
                self.learn(migration.name(), created).await?;
                let in_the_way =
                    || Failure::transient(format!("{} is in its way; delete that", store.holder));
                self.known.contains_key(migration.name()).then_some(()).ok_or_else(in_the_way)
            }
            Step::SetGate(run, gate) => {
                info!(group = run.ticket.group, ?gate, "setting its gate");
                self.edit(run, |migration| run::set_gate(migration, gate, Timestamp::now())).await?;
                faults::die_if_asked("gate-set");
                Ok(())
            }
            Step::CallOff(run, why) => self.edit(run, |migration| run::call_off(migration, why)).await,
        }
    }

    /// For one that has moved, so that its group can be run again.
    pub async fn annul(&mut self, run: &Run) -> Result<()> {
        self.edit(run, |migration| migration.annotate(keys::PLAN_DROPPED, "true")).await
    }

    async fn edit(&mut self, run: &Run, edit: impl Fn(&mut Object)) -> Result<()> {
        let edit = |migration: &mut Object| {
            edit(migration);
            Ok::<_, Failure>(())
        };
        let edited = self.store(&run.name).modify(edit).await?;
        self.learn(&run.name, edited).await
    }

    async fn learn(&mut self, name: &str, found: Option<Object>) -> Result<()> {
        self.known.remove(name);
        let Some((run, migration)) = found.and_then(|found| Some((Run::of(&found)?, found))) else {
            return Ok(());
        };
        let is_inherited = run.ticket.plan_uid != self.plan_uid && run.has_moved();
        if !is_inherited || self.is_in_force(&migration).await? {
            self.known.insert(name.to_owned(), run);
        }
        Ok(())
    }

    /// An application that an earlier plan moved may have come back since.
    async fn is_in_force(&self, migration: &Object) -> Result<bool> {
        for namespace in migration.parse::<MigrationSpec>("spec").unwrap_or_default().namespaces {
            if !read_mark(&self.source, &namespace).await?.was_made(Active::Elsewhere, migration.uid()) {
                return Ok(false);
            }
        }
        Ok(true)
    }

    fn store(&self, name: &str) -> Store {
        Store::new(
            &self.source,
            Kind::MIGRATION.at(self.plan.reference.namespace(), name),
            self.plan.is_local(),
        )
    }
}
