//! What a person should know of an object that moves, since its copy will not be quite like it.

use super::finished::is_finished;
use super::managers::{ENTRIES, is_a_persons_tool, owners_of};
use super::skew::Support;
use super::{Planner, effects};
use crate::api::{CLAIM_CAPACITY, CLAIM_SIZE, Check, Kind, Object, keys};

/// Fields that an author may write, and that mean nothing on another cluster.
const LEFT_OUT: [((&str, &str), &str, &str); 4] = [
    (("", "Service"), "clusterIP", "the destination chooses its addresses"),
    (("", "Service"), "loadBalancerIP", "the destination chooses its addresses"),
    (("", "Pod"), "nodeName", "that is a node of the source"),
    (("kubevirt.io", "VirtualMachine"), "dataVolumeTemplates", "its disks arrive as claims"),
];

#[derive(Clone, Debug, PartialEq)]
pub struct Remark {
    pub text: String,
    /// Under which it is a warning too. Its text then ends in a remedy.
    pub check: Option<Check>,
}

impl Remark {
    pub fn plain(text: impl Into<String>) -> Self {
        Self { text: text.into(), check: None }
    }

    pub fn warning(check: Check, text: impl Into<String>) -> Self {
        Self { text: text.into(), check: Some(check) }
    }
}

impl Planner {
    /// `left` are the finalizers that do not move with it.
    pub(super) fn remarks_about(&self, kind: &Kind, original: &Object, left: &[String]) -> Vec<Remark> {
        let finalizers =
            left.iter().map(|name| format!("finalizer {name} is left for its controller to add"));
        let size = (kind.is(&Kind::CLAIM) && self.spec.includes_volumes()).then(|| size(original)).flatten();
        let changes = self.lost_fields(kind, original).chain(self.new_class(kind, original));
        let progress =
            (kind.is(&Kind::JOB) && !is_finished(kind, original)).then(|| progress(original)).flatten();
        let known = effects::of(kind.id(), original).filter_map(|effect| effect.remark.clone());
        let plain = changes.chain(finalizers).chain(size).chain(known).map(Remark::plain);
        plain.chain(progress).chain(self.old_version(kind, original)).collect()
    }

    fn lost_fields(&self, kind: &Kind, original: &Object) -> impl Iterator<Item = String> {
        let keeps_addresses =
            self.spec.skip_service_update || original.annotation(keys::SKIP_MODIFY).is_some();
        let is_lost = move |(of, field, _): &&((&str, &str), &str, &str)| {
            let pointer = || format!("/spec/{field}");
            *of == kind.id()
                && !(kind.is(&Kind::SERVICE) && (keeps_addresses || original.at(&pointer()) == "None"))
                && owners_of(original, &pointer()).next().is_some()
        };
        LEFT_OUT
            .iter()
            .filter(is_lost)
            .map(|(_, field, why)| format!("spec.{field} is left out, since {why}"))
    }

    /// Neither a claim nor a StatefulSet's template can be given its old class again.
    fn new_class(&self, kind: &Kind, original: &Object) -> Option<String> {
        let is_authored =
            kind.is(&Kind::CLAIM) && owners_of(original, "/spec/storageClassName").next().is_some();
        let claims =
            original.items("/spec/volumeClaimTemplates").iter().chain(is_authored.then(|| original.at("")));
        let mut classes = claims.filter_map(|claim| claim["spec"]["storageClassName"].as_str());
        let (old, new) = classes.find_map(|old| {
            self.spec.storage_class_mapping.get_key_value(old).filter(|(_, new)| *new != old)
        })?;
        Some(format!(
            "its storage class is {new:?} instead of {old:?}, which its manifest must say from now on"
        ))
    }

    fn old_version(&self, kind: &Kind, original: &Object) -> Option<Remark> {
        let mut authors = original.items(ENTRIES).iter().filter(|entry| is_a_persons_tool(entry));
        authors.find_map(|entry| {
            let old = entry["apiVersion"].as_str()?;
            let Support::ReplacedBy(new) = self.skew.support(kind.id(), old) else { return None };
            let problem = format!(
                "it was written as {old}, which the destination does not serve; make its manifest {new}"
            );
            Some(Remark::warning(Check::Api, problem))
        })
    }
}

fn size(claim: &Object) -> Option<String> {
    let (asked, had) = (claim.text(CLAIM_SIZE), claim.text(CLAIM_CAPACITY));
    (claim.bytes(CLAIM_CAPACITY) > claim.bytes(CLAIM_SIZE)).then(|| match claim.text("/spec/volumeMode") {
        "Block" => format!("its copy asks for {had} instead of {asked}, which is the size of its device"),
        _ => format!(
            "its volume has {had}, but its copy asks for {asked} as it does, unless the data needs more"
        ),
    })
}

fn progress(job: &Object) -> Option<Remark> {
    let done = match (job.text("/status/completedIndexes"), job.at("/status/succeeded").as_u64()?) {
        (_, 0) => return None,
        ("", count) => format!("{count} of its pods"),
        (indexes, _) => format!("its indexes {indexes}"),
    };
    let problem = format!(
        "{done} have completed, and its copy would run them again; let it finish, or annotate it skip-resource"
    );
    Some(Remark::warning(Check::Jobs, problem))
}
