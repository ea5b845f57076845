//! The other namespaces that one object names.

use serde_json::Value;

use super::report::{Link, LinkKind};
use crate::api::{Kind, Object, ObjectRef};
use crate::plan::bridging::callees::{self, Callee};
use crate::plan::subject_namespace;

const GATEWAY_API: &str = "gateway.networking.k8s.io";
/// Each holds a reference, or a list of them.
const GATEWAY_FIELDS: [&str; 4] = ["parentRefs", "backendRefs", "backendRef", "certificateRefs"];

/// `is_a_namespace` keeps every dotted word from being a host.
pub fn links(reference: &ObjectRef, object: &Object, is_a_namespace: impl Fn(&str) -> bool) -> Vec<Link> {
    let mut links = match reference.kind.id() {
        id if id == Kind::ROLE_BINDING.id() => accounts(reference, object),
        (GATEWAY_API, "ReferenceGrant") => grantees(reference, object),
        (GATEWAY_API, _) => routes(reference, object.clone()),
        _ => calls(reference, object, is_a_namespace),
    };
    links.retain(|link| link.from != link.to);
    links
}

/// The same search that a cutover makes for Services to bridge back to.
fn calls(caller: &ObjectRef, object: &Object, is_a_namespace: impl Fn(&str) -> bool) -> Vec<Link> {
    let is_wanted = |callee: &Callee| {
        callee.namespace.as_deref().is_some_and(|it| callee.is_certain || is_a_namespace(it))
    };
    let link = |(Callee { namespace, name, .. }, path): (Callee, String)| {
        let kind = if path == ".spec.externalName" { LinkKind::Alias } else { LinkKind::Call };
        let evidence = format!("{caller}, {}", place(object, &path));
        Some(Link { service: Some(name), ..Link::new(caller.namespace(), &namespace?, kind, evidence) })
    };
    let found = callees::find(&caller.kind, object, is_wanted).into_iter();
    found.filter(|(_, path)| !path.starts_with(".status")).filter_map(link).collect()
}

/// What a person would call the text at this path.
fn place(object: &Object, path: &str) -> String {
    let beside = |parent: &str| format!("{parent}.name").replace(['.', '['], "/").replace(']', "");
    let variable = path.strip_suffix(".value").filter(|parent| parent.contains(".env["));
    match (path.strip_prefix(".data."), variable.and_then(|parent| object.at(&beside(parent)).as_str())) {
        (Some(key), _) => format!("key {key}"),
        (_, Some(name)) => format!("variable {name}"),
        _ => path.rsplit_once(".spec.").map_or(path, |(_, rest)| rest).trim_start_matches('.').to_owned(),
    }
}

fn accounts(binding: &ObjectRef, object: &Object) -> Vec<Link> {
    let link = |subject: &Value| {
        let evidence = format!("{binding}, for {}", subject["name"].as_str()?);
        Some(Link::new(subject_namespace(subject)?, binding.namespace(), LinkKind::Binding, evidence))
    };
    object.items("/subjects").iter().filter_map(link).collect()
}

fn grantees(grant: &ObjectRef, object: &Object) -> Vec<Link> {
    let namespaces = object.items("/spec/from").iter().filter_map(|from| from["namespace"].as_str());
    namespaces.map(|from| Link::new(from, grant.namespace(), LinkKind::Route, grant)).collect()
}

fn routes(route: &ObjectRef, mut object: Object) -> Vec<Link> {
    let mut links = Vec::new();
    object.remove("/status");
    object.visit_maps(&mut |map| {
        for (field, value) in map.iter().filter(|(field, _)| GATEWAY_FIELDS.contains(&field.as_str())) {
            let link = |target: &Value| {
                let evidence = format!("{route}, {field} {}", target["name"].as_str()?);
                Some(Link::new(route.namespace(), target["namespace"].as_str()?, LinkKind::Route, evidence))
            };
            let targets = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            links.extend(targets.iter().filter_map(link));
        }
    });
    links
}
