//! ResourceTransformations: checked once, and then matched against each object that moves.

mod edit;
mod images;

use std::collections::BTreeMap;
use std::rc::Rc;

use self::edit::Edit;
use super::diff;
use crate::api::{FieldChange, Kind, Object, ObjectRef, RegistryRewrite, TransformSpec, TransformSpecs};

const IDENTITY: [&str; 4] = ["/apiVersion", "/kind", "/metadata/name", "/metadata/namespace"];

/// It never quotes a value, which may be meant for a Secret.
#[derive(Debug, thiserror::Error)]
#[error("{transformation}: {problem}; correct it")]
pub struct TransformError {
    transformation: String,
    problem: String,
}

pub struct Transformation {
    reference: ObjectRef,
    rules: Vec<Rule>,
    registries: Vec<RegistryRewrite>,
}

struct Rule {
    group: String,
    version: String,
    kind: String,
    selectors: BTreeMap<String, String>,
    /// Each with its place in the transformation.
    edits: Vec<(String, Edit)>,
}

/// By source namespace; `None` for cluster-scoped objects.
#[derive(Clone, Default)]
pub struct Transformations(pub BTreeMap<Option<String>, Vec<Rc<Transformation>>>);

#[derive(Clone)]
pub struct Transformed {
    /// The names of those that changed it.
    pub by: String,
    pub fields: Vec<FieldChange>,
}

impl Transformations {
    pub fn all(&self) -> impl Iterator<Item = &Transformation> {
        self.0.values().flatten().map(Rc::as_ref)
    }

    pub fn apply(
        &self,
        source: &ObjectRef,
        object: &mut Object,
    ) -> Result<Option<Transformed>, TransformError> {
        let Some(all) = self.0.get(&source.namespace).filter(|all| !all.is_empty()) else { return Ok(None) };
        let (original, mut by) = (object.clone(), Vec::new());
        for transformation in all {
            let before = object.clone();
            transformation.apply(&source.kind, object)?;
            by.extend((*object != before).then_some(transformation.reference.name.as_str()));
        }
        Ok((!by.is_empty()).then(|| Transformed {
            by: by.join(","),
            fields: diff::between(&source.kind, &original, object),
        }))
    }
}

impl Transformation {
    pub fn parse(object: &Object) -> Result<Self, TransformError> {
        let mut parsed = Self {
            reference: object.reference(&Kind::TRANSFORMATION),
            rules: Vec::new(),
            registries: Vec::new(),
        };
        let specs: TransformSpecs = object.parse("specs").map_err(|error| parsed.blame(error))?;
        let rules = specs.transform_specs.iter().enumerate().map(|(index, spec)| Rule::parse(index, spec));
        parsed.rules = rules.collect::<Result<_, _>>().map_err(|problem| parsed.blame(problem))?;
        parsed.registries = specs.image_registries;
        if let Some(index) = parsed.registries.iter().position(|rewrite| !images::is_valid(rewrite)) {
            return Err(parsed.blame(format!(
                "specs.imageRegistries[{index}] needs a from and a to, such as example.com/team"
            )));
        }
        if parsed.rules.is_empty() && parsed.registries.is_empty() {
            return Err(parsed.blame("it has neither specs.transformSpecs nor specs.imageRegistries"));
        }
        Ok(parsed)
    }

    /// A misspelt kind would match nothing, and say nothing.
    pub fn check_kinds(&self, is_served: impl Fn((&str, &str)) -> bool) -> Result<(), TransformError> {
        match self.rules.iter().find(|rule| !is_served((&rule.group, &rule.kind))) {
            Some(Rule { group, version, kind, .. }) => Err(self.blame(format!(
                "{group}/{version}/{kind} is no kind that the source serves and Drover moves"
            ))),
            None => Ok(()),
        }
    }

    fn apply(&self, kind: &Kind, object: &mut Object) -> Result<(), TransformError> {
        let identity = |object: &Object| IDENTITY.map(|field| object.at(field).clone());
        let before = identity(object);
        for rule in self.rules.iter().filter(|rule| kind.id() == (&rule.group, &rule.kind)) {
            if !rule.selectors.iter().all(|(key, value)| object.label(key) == Some(value)) {
                continue;
            }
            if rule.version != kind.version {
                return Err(self.blame(format!(
                    "it names version {} of {kind}, which moves as {}",
                    rule.version, kind.version
                )));
            }
            for (place, edit) in &rule.edits {
                edit.apply(object).map_err(|problem| self.blame(format!("{place} {problem}")))?;
            }
        }
        if identity(object) != before {
            return Err(self.blame("it may not change an object's name, namespace or kind"));
        }
        images::rewrite(&self.registries, object);
        Ok(())
    }

    fn blame(&self, problem: impl ToString) -> TransformError {
        TransformError { transformation: self.reference.to_string(), problem: problem.to_string() }
    }
}

impl Rule {
    fn parse(index: usize, spec: &TransformSpec) -> Result<Self, String> {
        let place = format!("specs.transformSpecs[{index}]");
        let (group, version, kind) = match spec.resource.split('/').collect::<Vec<_>>()[..] {
            ["core", version, kind] | [version, kind] => ("", version, kind),
            [group, version, kind] => (group, version, kind),
            _ => ("", "", ""),
        };
        if version.is_empty() || kind.is_empty() {
            return Err(format!(
                "{place}.resource is not group/version/Kind, such as apps/v1/Deployment or /v1/Service"
            ));
        }
        if spec.paths.is_empty() {
            return Err(format!("{place} has no paths"));
        }
        let edits = spec.paths.iter().enumerate().map(|(index, path)| {
            let place = format!("{place}.paths[{index}]");
            Edit::parse(path)
                .map(|edit| (place.clone(), edit))
                .map_err(|problem| format!("{place} {problem}"))
        });
        Ok(Self {
            group: group.to_owned(),
            version: version.to_owned(),
            kind: kind.to_owned(),
            selectors: spec.selectors.clone(),
            edits: edits.collect::<Result<_, _>>()?,
        })
    }
}
