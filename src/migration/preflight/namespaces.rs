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
