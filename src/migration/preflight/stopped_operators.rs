//! What it does to the source that an operator is scaled to zero, and whether it would stay so.

use std::collections::{BTreeSet, HashSet};

use super::context::Preflight;
use crate::api::{Check, Finding, Kind, Object, ObjectRef};
use crate::cluster::Query;
use crate::plan::operators::{Grant, Grants};
use crate::plan::{needs, select};
use crate::supervision::Result;

pub const MOST_NAMES: usize = 10;

/// `earlier` are the operators that are stopped before it.
pub async fn check_stop(
    checks: &Preflight<'_>,
    (kind, operator): (&Kind, &Object),
    earlier: &[(Kind, Object)],
    grants: &Grants,
) -> Result<()> {
    let reference = operator.reference(kind);
    check_owners(checks, &reference, operator, earlier, grants);
    let mut others = other_resources(checks, operator, grants).await;
    for (kind, webhook) in webhooks(checks, operator).await? {
        if webhook.items("/webhooks").iter().any(needs::guards_a_restart) {
            let problem = format!(
                "{reference} answers it, so once that was stopped it would refuse the writes that stop the source and \
                 bring it back; have it ignore failures"
            );
            checks.block(Check::Admission, webhook.reference(&kind), problem);
        }
        others.insert(webhook.reference(&kind));
    }
    let visible =
        others.iter().filter(|one| checks.run.migration.may_reach(one.namespace())).take(MOST_NAMES);
    let mut names: Vec<_> = visible.map(ToString::to_string).collect();
    names.extend((others.len() > names.len()).then(|| format!("{} more", others.len() - names.len())));
    let afterwards = if checks.spec.cutover {
        "until the source's resources are deleted, or started again"
    } else {
        "for the stop"
    };
    let rest = match &names[..] {
        [] => {
            "serves nothing else that its roles or webhooks show; see that nothing else needs it".to_owned()
        }
        _ => format!("also serves {}; move those too, or see that they can do without", names.join(", ")),
    };
    checks.report(Finding::warning(
        Check::Operator,
        reference,
        format!("it is scaled to zero {afterwards}, and {rest}"),
    ));
    checks.try_pause(Check::Operator, kind, operator).await
}

/// OLM, for one, puts an operator's replicas back.
fn check_owners(
    checks: &Preflight<'_>,
    reference: &ObjectRef,
    operator: &Object,
    earlier: &[(Kind, Object)],
    grants: &Grants,
) {
    for owner in operator.owners() {
        let group = owner.api_version.split('/').next().unwrap_or_default();
        let keeps_it = select::is_custom(group)
            && (owner.controller == Some(true) || owner.kind == "ClusterServiceVersion");
        let serves =
            |grant: &Grant| [group, "*"].iter().any(|group| grant.names(group, reference.namespace()));
        if keeps_it && !earlier.iter().flat_map(|(_, other)| grants.of(other)).any(serves) {
            let problem = format!(
                "{} {} owns it, and would start it again; name the operator of that before it in spec.stopOperators",
                owner.kind, owner.name
            );
            checks.block(Check::Operator, reference, problem);
        }
    }
}

/// Those that stay, of the kinds that its roles show it to serve.
async fn other_resources(checks: &Preflight<'_>, operator: &Object, grants: &Grants) -> BTreeSet<ObjectRef> {
    let (source, items, mut others) = (checks.clusters.source(), &checks.inventory.items, BTreeSet::new());
    let moving: HashSet<_> = items.iter().map(|item| item.source_uid.as_str()).collect();
    let ours: HashSet<_> =
        items.iter().map(|item| &*item.source.kind.group).filter(|group| select::is_custom(group)).collect();
    let serves = |grant: &Grant, group: &str| {
        grant.group == group && grant.reports || [group, "*"].contains(&&*grant.group) && ours.contains(group)
    };
    for served in checks.clusters.served_by_source.kinds().map(|served| served.preferred()) {
        let scopes: BTreeSet<_> = grants
            .of(operator)
            .filter(|grant| serves(grant, &served.group))
            .map(|grant| &grant.scope)
            .collect();
        let is_another = |one: Object| (!moving.contains(one.uid())).then(|| one.reference(served));
        if !scopes.is_empty() {
            let found: Vec<ObjectRef> =
                source.list_as(&Query::all(served), is_another).await.unwrap_or_default();
            others.extend(
                found.into_iter().filter(|one| scopes.contains(&None) || scopes.contains(&one.namespace)),
            );
        }
    }
    others
}

/// The configurations whose Services lead to its pods.
async fn webhooks(checks: &Preflight<'_>, operator: &Object) -> Result<Vec<(Kind, Object)>> {
    let (source, home) = (checks.clusters.source(), operator.namespace().unwrap_or_default());
    let labels = operator.at("/spec/template/metadata/labels");
    let mut services = source.list_if_allowed(&Query::within(&Kind::SERVICE, home)).await?;
    services.retain(|service| {
        service.at("/spec/selector").is_object()
            && service.entries("/spec/selector").all(|(key, value)| labels[key] == *value)
    });
    let is_its_own = |webhook: &Object| {
        services.iter().any(|service| needs::webhook_backends(webhook).contains(&(home, service.name())))
    };
    let mut found = Vec::new();
    for kind in Kind::WEBHOOKS {
        let all = source.list_if_allowed(&Query::all(&kind)).await?;
        found.extend(all.into_iter().filter(is_its_own).map(|webhook| (kind.clone(), webhook)));
    }
    Ok(found)
}
