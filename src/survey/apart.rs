//! Which namespaces a draft leaves out, and why.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use serde::Deserialize;

use super::facts::{Holdings, Source};
use crate::api::{Active, Kind, Mark, Object, keys, kind};
use crate::plan::{pods, select};

pub const API_SERVICE: Kind = kind!("apiregistration.k8s.io", "v1", "APIService", "apiservices");

static KNOWN: LazyLock<Vec<Known>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../config/set-apart.yaml")).expect("the known add-ons are YAML")
});

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase", default, deny_unknown_fields)]
struct Known {
    reason: String,
    namespaces: Vec<String>,
    host_paths: Vec<String>,
    system: bool,
}

/// Why its namespace has nothing left to move, if this is that namespace or its mark.
pub fn end_shown_by(kind: &Kind, object: &Object) -> Option<&'static str> {
    let has_left = |mark: Mark| mark.active == Active::Elsewhere && !mark.record.is_partial;
    if kind.is(&Kind::CONFIG_MAP) && object.name() == Mark::NAME {
        Mark::of(object).is_ok_and(has_left).then_some("it has been cut over already")
    } else {
        (kind.is(&Kind::NAMESPACE) && object.is_terminating()).then_some("it is being deleted")
    }
}

/// How its namespace serves the cluster, if this is a workload that shows that.
pub fn duty_shown_by(kind: &Kind, object: &Object) -> Option<String> {
    // Like all of Drover's own objects, it counts as generated.
    let is_the_daemon = select::is_drovers(object) && object.label(keys::BRIDGE).is_none();
    let spec =
        &pods::template(object).filter(|_| is_the_daemon || !select::is_generated(kind, object))?["spec"];
    let is_mounted = |part: &String| {
        let volumes = spec["volumes"].as_array().into_iter().flatten();
        volumes.filter_map(|volume| volume["hostPath"]["path"].as_str()).any(|path| path.contains(part))
    };
    let reason = if is_the_daemon {
        "it runs Drover"
    } else if spec["priorityClassName"].as_str().is_some_and(|class| class.starts_with("system-")) {
        "it has pods of the cluster's own priority"
    } else {
        &KNOWN
            .iter()
            .find(|known| kind.name == "DaemonSet" && known.host_paths.iter().any(is_mounted))?
            .reason
    };
    Some(format!("{reason}, in {kind} {}", object.name()))
}

/// The reason for each surveyed namespace that has one. Whoever names an add-on means to move it.
pub fn reasons(source: &Source) -> BTreeMap<&str, String> {
    let extension = |api: Object| {
        let reason = format!("it serves {}, a part of the cluster's API", api.name());
        (api.text("/spec/service/namespace").to_owned(), reason)
    };
    let extensions: BTreeMap<_, _> = source.all(&API_SERVICE).map(extension).collect();
    let reason = |name: &str, holdings: &Holdings| {
        let is_it =
            |pattern: &String| pattern.strip_suffix('*').map_or(pattern == name, |it| name.starts_with(it));
        let known = KNOWN.iter().find(|known| known.namespaces.iter().any(is_it));
        let is_empty = name == "default" && holdings.counts.is_empty() && source.gaps.is_empty();
        let unless_named = known
            .map(|known| &*known.reason)
            .or(holdings.duties.first().or(extensions.get(name)).map(String::as_str))
            .or(is_empty.then_some("every cluster has it, and nothing in it would move"));
        let is_fixed = known.is_some_and(|known| known.system);
        let reason = unless_named.filter(|_| is_fixed || !source.named.contains(name));
        holdings.ended.or(reason).map(str::to_owned)
    };
    source.surveyed().filter_map(|(name, holdings)| Some((name, reason(name, holdings)?))).collect()
}
