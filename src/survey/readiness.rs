//! Whether the destination has what a namespace needs, as far as reading can show.

use std::collections::BTreeMap;

use serde_json::json;

use super::facts::{Holdings, Source};
use super::operators::Operation;
use crate::api::{ATTRIBUTES_CLASS, Check, Finding, FindingSeverity, Kind, MigrationSpec, Object, ObjectRef};
use crate::cluster::Catalog;
use crate::plan::classes;
use crate::plan::supply::Supply;

const CLASS: &str = "/spec/storageClassName";
const FORBIDDEN: &str = "these credentials may not read that on the destination; survey with others";

#[derive(Default)]
pub struct Destination {
    pub catalog: Catalog,
    pub supply: Supply,
    /// `None` if they may not be listed.
    pub attributes_classes: Option<Vec<Object>>,
    /// Of all that the surveyed objects refer to.
    pub references: BTreeMap<ObjectRef, Presence>,
}

pub enum Presence {
    There,
    Lacking,
    /// The source lacks it too, so it may be no reference at all.
    Nowhere,
    Unknown,
}

impl Destination {
    /// For the namespaces that `moves` accepts. Their claims compete for the free volumes.
    pub fn check(
        mut self,
        source: &Source,
        spec: &MigrationSpec,
        operations: &[Operation],
        moves: impl Fn(&str) -> bool,
    ) -> Vec<(String, Finding)> {
        let defined: Vec<_> = source.all(&Kind::CRD).map(|crd| crd.name().to_owned()).collect();
        let mut findings = Vec::new();
        for (name, holdings) in source.surveyed().filter(|(name, _)| moves(name)) {
            let mut found: Vec<_> =
                holdings.all(&Kind::CLAIM).filter_map(|it| self.check_claim(it)).collect();
            found.extend(
                holdings.references.iter().filter_map(|(it, user)| self.check_reference(it, user, spec)),
            );
            found.extend(self.check_kinds(holdings, &defined, source));
            findings.extend(found.into_iter().map(|finding| (name.to_owned(), finding)));
        }
        for operation in operations.iter().filter(|it| moves(it.namespace())) {
            let found = self.check_operator(operation, &moves);
            findings.extend(found.map(|finding| (operation.namespace().to_owned(), finding)));
        }
        findings
    }

    fn check_operator(&self, operation: &Operation, moves: impl Fn(&str) -> bool) -> Option<Finding> {
        let resource =
            Some(&operation.resource.reference).filter(|it| self.catalog.find(it.kind.id()).is_none())?;
        let crd = resource.kind.resource();
        let problem = if operation.definers.iter().any(|home| moves(home)) {
            return None;
        } else if operation.operators.iter().any(|operator| moves(operator.namespace())) {
            format!(
                "the destination lacks CRD {crd}, which does not move with its operator, whose roles name no status of it; create it there first"
            )
        } else {
            format!(
                "the destination lacks CRD {crd}, so no operator there would serve it; install the operator"
            )
        };
        let severity = FindingSeverity::blocker_if(operation.pods.is_some());
        (operation.pods.is_some() || operation.is_certain)
            .then(|| Finding::new(severity, Check::Operator, resource, problem))
    }

    fn check_claim(&mut self, mut claim: Object) -> Option<Finding> {
        let reference = claim.reference(&Kind::CLAIM);
        if self.supply.classes.is_none() {
            return Some(Finding::unchecked(Check::Class, Kind::STORAGE_CLASS, FORBIDDEN));
        }
        self.supply.fit(&mut claim, false);
        if !self.supply.serve(&claim) || self.lacks_class(claim.text(CLASS)) && self.supply.volumes.is_none()
        {
            return Some(Finding::blocker(Check::Class, reference, self.supply.describe_lack(&claim)));
        }
        let name = Some(claim.text(ATTRIBUTES_CLASS)).filter(|name| !name.is_empty())?;
        let Some(known) = &self.attributes_classes else {
            return Some(Finding::unchecked(Check::Class, Kind::ATTRIBUTES_CLASS, FORBIDDEN));
        };
        let provisioner = self.supply.class_of(&claim).map(|class| class.text("/provisioner"));
        let lack = classes::unsuitability(name, provisioner, known)?;
        let problem = format!("{lack}; create it, or map it with spec.volumeAttributesClassMapping");
        Some(Finding::blocker(Check::Class, reference, problem))
    }

    fn check_reference(&self, target: &ObjectRef, user: &ObjectRef, spec: &MigrationSpec) -> Option<Finding> {
        // In the words that its claims get, so that they are one cause.
        if target.kind.is(&Kind::STORAGE_CLASS) {
            let class = spec.storage_class_mapping.get(&target.name).unwrap_or(&target.name);
            let problem = self.supply.describe_lack(&json!({"spec": {"storageClassName": class}}).into());
            return self.lacks_class(class).then(|| Finding::blocker(Check::Class, user, problem));
        }
        let is_a_class =
            [Kind::INGRESS_CLASS, Kind::RUNTIME_CLASS].iter().any(|class| class.is(&target.kind));
        let check = if is_a_class { Check::Class } else { Check::Reference };
        match self.references.get(target)? {
            Presence::There => None,
            Presence::Nowhere if !is_a_class => None,
            Presence::Unknown => Some(Finding::unchecked(check, target, FORBIDDEN)),
            Presence::Lacking | Presence::Nowhere => {
                let problem =
                    format!("the destination has no {target}; create it there, with what serves it");
                Some(Finding::blocker(check, user, problem))
            }
        }
    }

    fn lacks_class(&self, name: &str) -> bool {
        !name.is_empty()
            && self.supply.classes.as_ref().is_some_and(|all| all.iter().all(|it| it.name() != name))
    }

    /// A run brings the CRDs of its kinds.
    fn check_kinds(&self, holdings: &Holdings, defined: &[String], source: &Source) -> Vec<Finding> {
        let may_be_defined = source.gaps.iter().any(|gap| gap.what == Kind::CRD.resource());
        let check = |kind: &Kind| {
            let problem = self.catalog.reason_unserved(kind, defined)?;
            let is_unsure = may_be_defined && self.catalog.find(kind.id()).is_none();
            let finding = if is_unsure { Finding::unchecked } else { Finding::blocker };
            Some(finding(Check::Api, kind.to_string(), problem))
        };
        holdings.counts.keys().filter_map(check).collect()
    }
}
