//! From the facts to the report.

use std::collections::BTreeMap;

use super::draft::{Ground, draft};
use super::facts::{Holdings, Source};
use super::order::Size;
use super::readiness::Destination;
use super::report::{Gap, Namespace, Readiness, Survey};
use super::services::Services;
use super::{apart, links, managers, operators};
use crate::api::{FindingSeverity, MigrationSpec};
use crate::plan::causes::{self, Cause};

/// `spec` is the draft's template.
pub fn assess(source: Source, destination: Option<Destination>, spec: &MigrationSpec) -> Survey {
    let (services, operations) = (Services::of(&source), operators::find(&source));
    let dependencies = links::find(&source, &services, &operations);
    let (managers, apart) = (managers::find(&source, &operations), apart::reasons(&source));
    let moving = || source.surveyed().filter(|(name, _)| !apart.contains_key(name));
    let sizes: BTreeMap<_, _> = moving().map(|(name, holdings)| (name, size(holdings))).collect();

    let (waves, mut findings) = draft(&Ground {
        source: &source,
        sizes: &sizes,
        links: &dependencies,
        services: &services,
        operations: &operations,
        managers: &managers,
    });
    for (name, holdings) in moving() {
        let own = holdings.findings.iter().chain(&managers[name].findings);
        findings.extend(own.map(|finding| (name.to_owned(), finding.clone())));
    }
    let has_a_destination = destination.is_some();
    if let Some(destination) = destination {
        findings.extend(destination.check(&source, spec, &operations, |name| sizes.contains_key(name)));
    }
    let findings = causes::group(findings);

    let describe = |(name, holdings): (&str, &Holdings)| {
        let Size { bytes, claims, objects } = size(holdings);
        let is_judged = has_a_destination && sizes.contains_key(name);
        Namespace {
            name: name.to_owned(),
            workloads: holdings.workloads,
            objects,
            claims,
            bytes,
            managed_by: managers[name].all.clone(),
            set_apart: apart.get(name).cloned(),
            readiness: is_judged.then(|| readiness(name, &findings, &source.gaps)),
        }
    };
    let namespaces = source.surveyed().map(describe).collect();
    Survey { namespaces, dependencies, waves, findings, unread: source.gaps }
}

fn size(holdings: &Holdings) -> Size {
    Size { bytes: holdings.bytes, claims: holdings.claims(), objects: holdings.counts.values().sum() }
}

fn readiness(namespace: &str, findings: &[Cause], gaps: &[Gap]) -> Readiness {
    let has = |severity| findings.iter().any(|it| it.severity == severity && it.places.contains(namespace));
    let is_unread =
        |gap: &Gap| gap.namespaces.is_empty() || gap.namespaces.iter().any(|name| name == namespace);
    if has(FindingSeverity::Blocker) {
        Readiness::Blocked
    } else if has(FindingSeverity::Unchecked) || gaps.iter().any(is_unread) {
        Readiness::Unknown
    } else if has(FindingSeverity::Warning) {
        Readiness::Warnings
    } else {
        Readiness::Ready
    }
}
