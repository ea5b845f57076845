//! Every entry of a run whose status cannot hold them all. They are kept in ConfigMaps that its
//! Migration owns, as lines of JSON in zstd frames.

use std::io::{BufRead, BufReader, Read};
use std::sync::Arc;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::api::{Difference, Kind, Object, ObjectRef, ResourceEntry, VolumeEntry, keys, names};
use crate::cluster::Cluster;
use crate::supervision::{Failure, Result};

/// Another format must take another key.
const KEY: &str = "entries.v1.jsonl.zst";
const FRAME: usize = 128 << 10;
/// With one more frame, still under a ConfigMap's mebibyte.
const PAGE: usize = 700 << 10;
/// Far above what a real page expands to. Whoever may edit the namespace can forge one.
const LARGEST_EXPANSION: u64 = 1 << 30;

#[derive(Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum Entry {
    Resource(ResourceEntry),
    Volume(VolumeEntry),
    Difference(Difference),
}

/// Compressed as it grows, at some 20 bytes an entry.
#[derive(Clone, Default)]
pub struct Report {
    frames: Vec<Arc<[u8]>>,
    lines: Vec<u8>,
    pub entries: usize,
}

impl Report {
    pub fn add(&mut self, entry: &Entry) {
        serde_json::to_writer(&mut self.lines, entry).expect("an entry always serializes");
        self.lines.push(b'\n');
        self.entries += 1;
        if self.lines.len() >= FRAME {
            self.seal();
        }
    }

    fn seal(&mut self) {
        self.frames
            .push(zstd::bulk::compress(&self.lines, 1).expect("compressing in memory cannot fail").into());
        self.lines.clear();
    }

    fn pages(mut self) -> Vec<Vec<u8>> {
        self.seal();
        let mut pages: Vec<Vec<u8>> = Vec::new();
        for frame in self.frames {
            match pages.last_mut().filter(|page| page.len() < PAGE) {
                Some(page) => page.extend_from_slice(&frame),
                None => pages.push(frame.to_vec()),
            }
        }
        pages
    }

    /// Gives the ConfigMaps' names. Each follows from its contents, so this is safe to repeat.
    pub async fn store(self, cluster: &Cluster, owner: &ObjectRef, uid: &str) -> Result<Vec<String>> {
        let reference = json!({"apiVersion": owner.kind.api_version(), "kind": owner.kind.name, "name": owner.name, "uid": uid});
        let metadata = json!({"labels": {keys::COMPONENT: "report"}, "ownerReferences": [reference]});
        let mut stored = Vec::new();
        for page in self.pages().into_iter().map(|page| BASE64_STANDARD.encode(page)) {
            let name = format!("drover-report-{}", names::digest(&[uid, &page]));
            let place = Kind::CONFIG_MAP.at(owner.namespace(), &name);
            let body = json!({"metadata": metadata, "immutable": true, "binaryData": {KEY: page}});
            cluster.create_if_absent(&Kind::CONFIG_MAP, &Object::new(&place, body)).await?;
            stored.push(name);
        }
        Ok(stored)
    }
}

pub async fn read_report(cluster: &Cluster, namespace: &str, pages: &[String]) -> Result<Vec<Entry>> {
    let mut entries = Vec::new();
    for place in pages.iter().map(|name| Kind::CONFIG_MAP.at(namespace, name)) {
        let page = cluster
            .get(&place)
            .await?
            .ok_or_else(|| Failure::permanent(format!("{place} has been deleted")))?;
        let bytes = page.at("/binaryData")[KEY].as_str().and_then(|text| BASE64_STANDARD.decode(text).ok());
        let unreadable = || Failure::permanent(format!("{place} is damaged, or is from a later Drover"));
        entries.extend(bytes.as_deref().and_then(parse).ok_or_else(unreadable)?);
    }
    Ok(entries)
}

fn parse(page: &[u8]) -> Option<Vec<Entry>> {
    let lines = BufReader::new(zstd::Decoder::new(page).ok()?.take(LARGEST_EXPANSION)).lines();
    lines.map(|line| serde_json::from_str(&line.ok()?).ok()).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_page_of_format_version_1_opens() {
        let entries = parse(include_bytes!("../../../tests/fixtures/v1/report-page")).unwrap();
        let [Entry::Resource(_), Entry::Resource(workload), Entry::Volume(volume)] = &entries[..] else {
            panic!("{entries:?}")
        };
        assert_eq!((workload.name.as_str(), volume.bytes_total), ("db", 6));
    }

    #[test]
    fn entries_that_will_not_compress_come_back_from_pages_that_fit() {
        let (mut random, mut report) = (fastrand::Rng::with_seed(1), Report::default());
        let entry = |_| {
            Entry::Resource(ResourceEntry {
                reason: (0..1000).map(|_| random.alphanumeric()).collect(),
                ..Default::default()
            })
        };
        let entries: Vec<_> = (0..2000).map(entry).collect();
        entries.iter().for_each(|entry| report.add(entry));
        let pages = report.pages();
        assert!(pages.len() > 1 && pages.iter().all(|page| page.len() < 1 << 20));
        assert!(pages.iter().flat_map(|page| parse(page).unwrap()).eq(entries));
        assert_eq!(parse(&pages[0][..1000]), None);
    }
}
