//! Destination namespaces that do not exist yet.

use std::collections::BTreeSet;

use futures::future::try_join_all;

use super::context::{Preflight, STAND_IN};
use crate::api::{Check, Finding, Kind};
use crate::migration::context::RunContext;
use crate::migration::objects::{cannot_create, lacks_namespace};
use crate::supervision::{Failure, Result};

pub async fn find_absent(RunContext { clusters, planner, .. }: &RunContext) -> Result<BTreeSet<String>> {
    let lacks =
        async |name: &str| Ok::<_, Failure>(lacks_namespace(clusters, name).await?.then(|| name.to_owned()));
    Ok(try_join_all(planner.destination_namespaces().map(lacks)).await?.into_iter().flatten().collect())
}

pub async fn check_namespaces(checks: &Preflight<'_>) -> Result<()> {
    let may_create = checks.absent.is_empty()
        || checks.clusters.destination(None).may_create("", "namespaces", None).await?;
    for namespace in checks.absent.iter().map(|name| Kind::NAMESPACE.named(name)) {
        checks.report(if may_create {
            let problem = format!(
                "it does not exist on the destination, so its objects were tried in namespace {STAND_IN}, and \
                 policies that go by the namespace were not; create it there, and plan again"
            );
            Finding::unchecked(Check::Admission, &namespace, problem)
        } else {
            Finding::blocker(Check::Rights, &namespace, cannot_create(&namespace))
        });
    }
    Ok(())
}

/// OpenShift gives each namespace a range of users, and a pod that must take one cannot use another's files.
pub async fn check_user_ranges(checks: &Preflight<'_>) -> Result<()> {
    const RANGE: &str = "openshift.io/sa.scc.uid-range";
    let with_claims: BTreeSet<_> =
        checks.inventory.bound_claims().map(|claim| claim.source.namespace()).collect();
    for name in with_claims {
        let [old, new] =
            [name, checks.spec.destination_namespace(name)].map(|name| Kind::NAMESPACE.named(name));
        let original = checks.clusters.source().get_if_allowed(&old).await?.unwrap_or_default();
        let Some(theirs) = original.annotation(RANGE) else { continue };
        let copy = checks.clusters.destination(None).get_if_allowed(&new).await?.unwrap_or_default();
        if let Some(other) = copy.annotation(RANGE).filter(|other| *other != theirs) {
            let problem = format!(
                "its users are {theirs} at the source and {other} on the destination, so its files would belong to \
                 none of its pods; copy its openshift.io/sa.scc annotations there, or set spec.waiveOwnership"
            );
            checks.report(Finding::warning(Check::PodSecurity, old, problem));
        }
    }
    Ok(())
}
