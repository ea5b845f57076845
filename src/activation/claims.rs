//! Checks that a namespace's claims are fit to start on, and marks them as started.

use super::{Report, StartOptions, Switchboard};
use crate::api::{Consistency, Kind, Object, keys};
use crate::apply::claim_users;
use crate::supervision::Failure;

impl Switchboard<'_> {
    /// Marks none unless all are fit. Once marked, no run overwrites them unless told to by name.
    pub(super) async fn take_claims(&self, options: &StartOptions<'_>) -> Result<(), Failure> {
        let mut claims = self.list(&Kind::CLAIM).await?;
        claims.retain(|claim| claim.annotation(keys::COPY_STATE).is_some());
        for claim in claims.iter().filter(|claim| !options.force && claim.annotation(keys::STARTED).is_none())
        {
            check_whole(claim)?;
            self.check_source_has_stopped(claim, options).await?;
        }
        for claim in &claims {
            let mark = |claim: &mut Object| {
                // A pass may have begun since it was checked.
                if !options.force && claim.annotation(keys::STARTED).is_none() {
                    check_whole(claim)?;
                }
                claim.annotate(keys::STARTED, "true");
                Ok::<_, Failure>(())
            };
            self.cluster.modify(&claim.reference(&Kind::CLAIM), mark).await?;
            let was_live = claim.annotation(keys::COPY_CONSISTENCY) == Some(&Consistency::Live.to_string());
            if was_live && claim.annotation(keys::STARTED).is_none() {
                (self.report)(Report::Warning(format!(
                    "claim {} was copied while its application was running, so its files may be from different moments",
                    claim.name()
                )));
            }
        }
        Ok(())
    }

    async fn check_source_has_stopped(
        &self,
        claim: &Object,
        options: &StartOptions<'_>,
    ) -> Result<(), Failure> {
        if claim.annotation(keys::COPY_STATE) != Some(keys::COPY_REATTACHED) {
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

fn check_whole(claim: &Object) -> Result<(), Failure> {
    match claim.annotation(keys::COPY_STATE) {
        Some(keys::COPY_PENDING | keys::COPY_INCOMPLETE) => Err(Failure::permanent(format!(
            "the copy of claim {} is not complete; let a migration finish, or pass --force",
            claim.name()
        ))),
        _ => Ok(()),
    }
}
