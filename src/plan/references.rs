//! The objects outside its namespace that an object refers to.

use std::collections::{BTreeSet, HashMap};
use std::sync::LazyLock;

use serde::Deserialize;
use serde_json::{Map, Value};

use super::hold;
use crate::api::{Kind, Object, ObjectRef};

static KNOWN: LazyLock<Vec<Known>> = LazyLock::new(|| {
    serde_saphyr::from_str(include_str!("../../config/references.yaml"))
        .expect("the known references are YAML")
});

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Known {
    group: String,
    kind: String,
    r#in: Option<String>,
    name: String,
    namespace: Option<String>,
}

/// The kinds that may be referred to, by their names in lower case. Each says whether it has namespaces.
pub struct Targets<'a>(HashMap<String, Vec<(&'a Kind, bool)>>);

impl<'a> Targets<'a> {
    pub fn new(kinds: impl Iterator<Item = (&'a Kind, bool)>) -> Self {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        kinds.for_each(|entry| by_name.entry(entry.0.name.to_lowercase()).or_default().push(entry));
        Self(by_name)
    }

    /// Some may be no references at all, which shows when the source has no such object.
    pub fn referred_to_by(&self, mut object: Object) -> BTreeSet<ObjectRef> {
        let mut found: BTreeSet<_> = KNOWN.iter().filter_map(|known| self.follow(known, &object)).collect();
        object.visit_maps(&mut |map| found.extend(self.by_shape(map)));
        found.retain(|target| !target.name.is_empty());
        found
    }

    fn follow(&self, known: &Known, object: &Object) -> Option<ObjectRef> {
        let is_meant = known.r#in.as_ref().is_none_or(|group| group == hold::kind_of(object).0);
        let (kind, _) = self.named(&known.kind).find(|(kind, _)| is_meant && kind.group == known.group)?;
        let namespace = known.namespace.as_ref().map(|pointer| object.text(pointer).to_owned());
        Some(ObjectRef { namespace, ..kind.named(object.text(&known.name)) })
    }

    fn by_shape(&self, map: &Map<String, Value>) -> Vec<ObjectRef> {
        let text = |key: &str| map.get(key).and_then(Value::as_str);
        let by_field = map.iter().filter_map(|(field, value)| match field.strip_suffix("Ref") {
            Some(kind) => Some((kind, value["name"].as_str().filter(|_| value["kind"].is_null())?)),
            None => Some((field.strip_suffix("Name")?, value.as_str()?)),
        });
        let objects = |(kind, name): (&str, &str)| {
            let without_namespaces = self.named(kind).filter(|(_, is_namespaced)| !is_namespaced);
            without_namespaces.map(|(kind, _)| kind.named(name)).collect::<Vec<_>>()
        };
        by_field.chain(text("kind").zip(text("name"))).flat_map(objects).collect()
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &(&'a Kind, bool)> + use<'_, 'a> {
        self.0.get(&name.to_lowercase()).into_iter().flatten()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn references_are_found_by_their_shape_or_from_the_list() {
        let kinds = [
            ("cert-manager.io", "ClusterIssuer", false),
            ("cert-manager.io", "Issuer", true),
            ("gateway.networking.k8s.io", "GatewayClass", false),
            ("operators.coreos.com", "CatalogSource", true),
        ]
        .map(|(group, name, is_namespaced)| (Kind::discovered(group, "v1", name, ""), is_namespaced));
        let object = json!({
            "apiVersion": "operators.coreos.com/v1alpha1",
            "metadata": {"annotations": {"cert-manager.io/cluster-issuer": "acme"}},
            "spec": {
                "issuers": [{"kind": "ClusterIssuer", "name": "ca"}, {"kind": "Issuer", "name": "own"}],
                "gatewayClassName": "edge", "source": "community", "sourceNamespace": "olm",
            },
        });
        let found = Targets::new(kinds.iter().map(|(kind, is_namespaced)| (kind, *is_namespaced)))
            .referred_to_by(object.into());
        let found: Vec<_> = found.iter().map(ToString::to_string).collect();
        assert_eq!(
            found,
            ["ClusterIssuer acme", "ClusterIssuer ca", "GatewayClass edge", "CatalogSource olm/community"]
        );
    }
}
