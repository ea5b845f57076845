//! Pausing a controller that would start an application again: an operator, or what GitOps keeps it by.
//!
//! One controller may serve many namespaces. So it lists the runs that it is paused for, and goes on only when the
//! last has let go. A run that passes its point of no return never does, until its source is started again.

use std::collections::BTreeSet;

use serde_json::json;

use super::Registry;
use super::park::{ParkError, Switches};
use crate::api::{Kind, Object, keys};

/// By group and name, in the order in which they are resumed.
pub const KINDS: [(&str, &str); 6] = [
    ("apps", "Deployment"),
    ("apps", "StatefulSet"),
    ("helm.toolkit.fluxcd.io", "HelmRelease"),
    ("kustomize.toolkit.fluxcd.io", "Kustomization"),
    ("argoproj.io", "Application"),
    ("argoproj.io", "ApplicationSet"),
];

pub fn pause(kind: &Kind, controller: &mut Object, namespace: &str, run: &str) -> Result<(), ParkError> {
    let switches = switches(kind, controller)?;
    // Whoever has turned it on again has overruled the earlier runs.
    let mut holders = if switches.are_on(controller) { BTreeSet::new() } else { holders(controller) };
    holders.insert(format!("{namespace}/{run}"));
    switches.park(controller);
    switches.forget(controller);
    controller.annotate(keys::PAUSED_FOR, &json!(holders).to_string());
    controller.set_label(keys::PAUSED, "true");
    Ok(())
}

/// Lets go for one run of a namespace, or for all of them.
pub fn release(
    kind: &Kind,
    controller: &mut Object,
    namespace: &str,
    run: Option<&str>,
) -> Result<(), ParkError> {
    let (all, prefix) = (holders(controller), format!("{namespace}/"));
    let is_released =
        |holder: &&String| holder.strip_prefix(&prefix).is_some_and(|uid| run.is_none_or(|run| run == uid));
    match all.iter().partition::<Vec<_>, _>(is_released) {
        (released, _) if released.is_empty() => {}
        (_, rest) if rest.is_empty() => resume(kind, controller)?,
        (_, rest) => controller.annotate(keys::PAUSED_FOR, &json!(rest).to_string()),
    }
    Ok(())
}

pub fn resume(kind: &Kind, controller: &mut Object) -> Result<(), ParkError> {
    switches(kind, controller)?.unpark(controller);
    controller.remove_annotation(keys::PAUSED_FOR);
    controller.retain_keys("/metadata/labels", |key| key != keys::PAUSED);
    Ok(())
}

/// The namespaces that it is paused for.
pub fn namespaces(controller: &Object) -> BTreeSet<String> {
    holders(controller).iter().filter_map(|holder| Some(holder.split_once('/')?.0.to_owned())).collect()
}

pub fn is_on(kind: &Kind, controller: &Object) -> bool {
    switches(kind, controller).is_ok_and(|switches| switches.are_on(controller))
}

fn switches(kind: &Kind, controller: &Object) -> Result<Switches, ParkError> {
    Switches::of(kind, controller, &Registry::default())
}

fn holders(controller: &Object) -> BTreeSet<String> {
    serde_json::from_str(controller.annotation(keys::PAUSED_FOR).unwrap_or_default()).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::api::kind;

    #[test]
    fn a_controller_goes_on_only_when_its_last_run_lets_go() {
        let kind = kind!("apps", "v1", "Deployment", "deployments");
        let mut operator = Object::from(json!({"spec": {"replicas": 2}}));
        pause(&kind, &mut operator, "shop", "one").unwrap();
        pause(&kind, &mut operator, "shop-db", "two").unwrap();
        for (namespace, run, replicas) in
            [("shop", Some("two"), 0), ("shop", Some("one"), 0), ("shop-db", None, 2)]
        {
            release(&kind, &mut operator, namespace, run).unwrap();
            assert_eq!(*operator.at("/spec/replicas"), replicas);
        }
        assert_eq!(
            operator.entries("/metadata/annotations").chain(operator.entries("/metadata/labels")).count(),
            0
        );
    }
}
