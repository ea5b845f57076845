//! The destination's namespaces: checked before anything is written, then created or merged.

use std::rc::Rc;

use futures::future::try_join_all;

use super::ledger::Ledger;
use super::run::Run;
use crate::activation::{mark_refreshed, read_side, read_side_if_allowed};
use crate::api::{ActiveSide, Kind, Object, ObjectRef};
use crate::apply::Order;
use crate::cluster::Cluster;
use crate::supervision::Failure;

/// Credentials that may create none of these are of no use to a run.
const EVERYDAY: [(&str, &str); 4] =
    [("", "configmaps"), ("", "persistentvolumeclaims"), ("", "secrets"), ("apps", "deployments")];

impl Run {
    pub fn destination_namespaces(&self) -> impl Iterator<Item = &str> {
        self.planner.namespaces.iter().map(|source| self.spec().destination_namespace(source))
    }

    pub async fn refuse_to_migrate_onto_itself(&self) -> Result<(), Failure> {
        for namespace in
            self.destination_namespaces().filter(|there| self.planner.namespaces.contains(*there))
        {
            let is_itself = match &self.destination.identity {
                Some(identity) => *identity == self.planner.source_cluster,
                None => self.share_their_default_account(namespace).await?,
            };
            if is_itself {
                return Err(Failure::permanent(format!(
                    "the pair leads back to the source cluster, where namespace {namespace} would be overwritten; \
                     pair with another cluster, or map every namespace to a new one with spec.namespaceMapping"
                )));
            }
        }
        Ok(())
    }

    /// Tells two clusters apart with no right outside the namespace.
    async fn share_their_default_account(&self, namespace: &str) -> Result<bool, Failure> {
        let account = Kind::SERVICE_ACCOUNT.at(namespace, "default");
        let there = self.there(Some(namespace)).get_if_allowed(&account).await?;
        Ok(there.zip(self.here().get(&account).await?).is_some_and(|(there, here)| there.uid() == here.uid()))
    }

    /// A side that has been cut over holds stale data, which must not reach the active one.
    pub async fn refuse_a_stale_source(&self) -> Result<(), Failure> {
        let check = async |namespace: &String| {
            let mark = read_side(&self.here(), namespace).await?;
            match mark.why_stale().filter(|_| !mark.is_about_another_part(&self.spec().selectors)) {
                Some(reason) => Err(Failure::permanent(format!(
                    "namespace {namespace} may be stale at the source, since {reason}; to migrate it all the same, \
                     delete its ConfigMap {}",
                    ActiveSide::NAME
                ))),
                None => Ok(()),
            }
        };
        try_join_all(self.planner.namespaces.iter().map(check)).await.map(drop)
    }

    /// A failover without the source leaves no mark here until this daemon learns of it.
    pub async fn refuse_an_active_destination(&self) -> Result<(), Failure> {
        let check = async |namespace: &str| {
            let mark = read_side_if_allowed(&self.there(Some(namespace)), namespace).await?;
            if mark.has_taken_over() {
                return Err(Failure::permanent(format!(
                    "namespace {namespace} failed over to the destination at {}, which is now the active side; \
                     fail back, or to overwrite it, delete its ConfigMap {} there",
                    mark.time,
                    ActiveSide::NAME
                )));
            }
            Ok(())
        };
        try_join_all(self.destination_namespaces().map(check)).await.map(drop)
    }

    pub async fn note_refreshed(&self) -> Result<(), Failure> {
        let spec = self.spec();
        if !spec.includes_resources()
            || !spec.includes_volumes()
            || self.reporter.consult(Ledger::failed_objects).await?.is_some()
            || !self.reporter.consult(Ledger::torn_claims).await?.is_empty()
        {
            return Ok(());
        }
        let note = async |namespace: &str| mark_refreshed(&self.there(Some(namespace)), namespace).await;
        Ok(try_join_all(self.destination_namespaces().map(note)).await.map(drop)?)
    }

    pub async fn check_rights(&self) -> Result<(), Failure> {
        let cluster = &self.destination.cluster;
        if cluster.may_create("", "configmaps", None).await? {
            return Ok(());
        }
        for namespace in self.destination_namespaces() {
            if !may_create_anything(cluster, namespace).await? {
                return Err(Failure::permanent(format!(
                    "unauthorised: the pair's credentials may create nothing in namespace {namespace} on the \
                     destination; grant them rights there, or make the pair again with `drover pair`"
                )));
            }
        }
        Ok(())
    }

    /// Credentials that may not manage namespaces must find theirs already there.
    pub async fn prepare_namespaces(&self) -> Result<(), Failure> {
        let manages_them = self.there(None).may_create("", "namespaces", None).await?;
        try_join_all(self.namespaces.iter().map(|namespace| self.prepare_namespace(namespace, manages_them)))
            .await?;
        Ok(())
    }

    async fn prepare_namespace(&self, namespace: &Object, manages_them: bool) -> Result<(), Failure> {
        let item = self.planner.item(&Kind::NAMESPACE, namespace.clone()).map_err(Failure::permanent)?;
        let target = item.target.clone();
        if manages_them {
            let applied = self.applier(&target).apply(Order::new(Rc::new(item))).await;
            return applied.map(drop).map_err(|failure| failure.reword(|cause| format!("{target}: {cause}")));
        }
        if self.lacks_namespace(&target.name).await? { Err(cannot_create(&target)) } else { Ok(()) }
    }

    /// Credentials that may not look are taken to have theirs.
    pub async fn lacks_namespace(&self, name: &str) -> Result<bool, Failure> {
        match self.there(None).get(&Kind::NAMESPACE.named(name)).await {
            Err(error) if error.is_forbidden() => Ok(false),
            found => Ok(found?.is_none()),
        }
    }
}

pub fn cannot_create(namespace: &ObjectRef) -> Failure {
    Failure::permanent(format!(
        "{namespace} does not exist on the destination, and the pair's credentials may not create it; \
         create it there, or set spec.adminClusterPair"
    ))
}

async fn may_create_anything(cluster: &Cluster, namespace: &str) -> Result<bool, Failure> {
    for (group, resource) in EVERYDAY {
        if cluster.may_create(group, resource, Some(namespace)).await? {
            return Ok(true);
        }
    }
    Ok(false)
}
