//! Helm's records of its releases.
//!
//! Upgrade, rollback and uninstall act on the namespace in the record, and on the objects in its manifests. So
//! those must have the destination's names, and versions that it serves.

use std::collections::BTreeMap;
use std::error::Error;
use std::io::{Read, Write};
use std::ops::Range;

use base64::prelude::{BASE64_STANDARD, Engine};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;
use serde_json::value::{RawValue, to_raw_value};
use serde_json::{Map, Value};
use serde_saphyr::granit_parser::{Event, Parser, ScanError, Span};

use super::hold;
use crate::api::{Kind, Object};

const RELEASE: &str = "/data/release";
/// Far more than a mebibyte of any real release expands to.
const LARGEST: u64 = 64 << 20;
const DEEPEST: usize = 128;

type Translate<'a> = &'a dyn Fn(&Kind, &mut Object);
type Events<'a> = dyn Iterator<Item = Result<(Event<'a>, Span), ScanError>> + 'a;
/// The rest of a record, such as its chart, is passed on unread.
type Fields = BTreeMap<String, Box<RawValue>>;

/// It says no more, since a parser quotes what it refuses, and a release holds Secrets.
#[derive(Debug, thiserror::Error)]
#[error(
    "it is a Helm release that cannot be read, so Helm would go on acting on the old namespace; delete that revision, \
     or annotate it skip-resource"
)]
pub struct UnreadableRelease;

pub fn is_a_release(kind: &Kind, object: &Object) -> bool {
    let is_its_store = match kind.id() {
        ("", "Secret") => object.text("/type") == "helm.sh/release.v1",
        ("", "ConfigMap") => object.label("owner") == Some("helm"),
        _ => false,
    };
    is_its_store && object.at(RELEASE).is_string()
}

/// Changes each text in the manifests that `translate` changes, and takes out those that it makes null.
pub fn rewrite(
    kind: &Kind,
    record: &mut Object,
    mapping: &BTreeMap<String, String>,
    translate: Translate<'_>,
) -> Result<(), UnreadableRelease> {
    let layers = layers(kind);
    let mut rewrite = || {
        let mut release = decode(record.text(RELEASE), layers)?;
        let mut is_changed = edit(&mut release, "namespace", |old| {
            Ok(mapping.get(old).map_or(old, String::as_str).to_owned())
        })?;
        is_changed |= edit(&mut release, "manifest", |yaml| rename_in(yaml, translate))?;
        let hooks: Option<Vec<Fields>> =
            release.get("hooks").map_or(Ok(None), |raw| serde_json::from_str(raw.get()))?;
        if let Some(mut hooks) = hooks {
            for hook in &mut hooks {
                is_changed |= edit(hook, "manifest", |yaml| rename_in(yaml, translate))?;
            }
            release.insert("hooks".to_owned(), to_raw_value(&hooks)?);
        }
        if is_changed {
            record.set(RELEASE, encode(&release, layers)?);
        }
        Ok(())
    };
    rewrite().map_err(|_: Box<dyn Error>| UnreadableRelease)
}

/// What of the release in force shows in no object that moves: its values, and its hooks.
pub fn unseen_parts(kind: &Kind, record: &Object) -> Option<Value> {
    record.label("status").filter(|status| *status == "deployed")?;
    let release = decode(record.text(RELEASE), layers(kind)).ok()?;
    let field = |name: &str| {
        release.get(name).and_then(|raw| serde_json::from_str::<Value>(raw.get()).ok()).unwrap_or_default()
    };
    let parse = |hook: &Value| serde_saphyr::from_str::<Value>(hook["manifest"].as_str()?).ok();
    let hooks: Value = field("hooks").as_array().into_iter().flatten().filter_map(parse).collect();
    Some(serde_json::json!({"values": field("config"), "hooks": hooks}))
}

/// Of base64.
fn layers(kind: &Kind) -> usize {
    if kind.is(&Kind::SECRET) { 2 } else { 1 }
}

fn decode(text: &str, layers: usize) -> Result<Fields, Box<dyn Error>> {
    let gzip = (0..layers).try_fold(text.as_bytes().to_vec(), |bytes, _| BASE64_STANDARD.decode(bytes))?;
    let mut json = Vec::new();
    GzDecoder::new(&gzip[..]).take(LARGEST).read_to_end(&mut json)?;
    Ok(serde_json::from_slice(&json)?)
}

fn encode(release: &Fields, layers: usize) -> Result<String, Box<dyn Error>> {
    let mut gzip = GzEncoder::new(Vec::new(), Compression::best());
    gzip.write_all(&serde_json::to_vec(release)?)?;
    Ok((1..layers).fold(BASE64_STANDARD.encode(gzip.finish()?), |text, _| BASE64_STANDARD.encode(text)))
}

/// Says whether that changed the field's text.
fn edit(
    fields: &mut Fields,
    name: &str,
    edit: impl Fn(&str) -> Result<String, Box<dyn Error>>,
) -> Result<bool, Box<dyn Error>> {
    let Some(field) = fields.get_mut(name) else { return Ok(false) };
    let old: String = serde_json::from_str(field.get())?;
    let new = edit(&old)?;
    *field = to_raw_value(&new)?;
    Ok(new != old)
}

/// Edits the text in place, since writing YAML out again could change what Helm takes a scalar for.
fn rename_in(yaml: &str, translate: Translate<'_>) -> Result<String, Box<dyn Error>> {
    let (mut events, mut renamed, mut copied) = (Parser::new_from_str(yaml), String::new(), 0);
    while let Some((event, span)) = events.next().transpose()? {
        if !event.is_node() {
            continue;
        }
        let mut scalars = Vec::new();
        let old = Object::from(read(event, span, &mut events, "", &mut scalars)?);
        let new = translated(&old, translate);
        if new.at("").is_null() && old.at("").is_object() {
            // A block mapping's end has no place of its own, so this goes by the document's.
            let end = events.next().transpose()?.and_then(|(_, end)| end.byte_range());
            let (start, end) = span.byte_range().zip(end).ok_or(UnreadableRelease)?;
            renamed += yaml.get(copied..start.start).ok_or(UnreadableRelease)?;
            copied = end.start;
            continue;
        }
        for (pointer, place) in scalars {
            let (old, new) = (old.text(&pointer), new.at(&pointer).as_str());
            let Some(new) = new.filter(|new| *new != old) else { continue };
            let (before, written) =
                yaml.get(copied..place.start).zip(yaml.get(place.clone())).ok_or(UnreadableRelease)?;
            let is_plain_text = || serde_saphyr::from_str(new).is_ok_and(|plain: Value| plain.is_string());
            renamed += before;
            renamed += &match written {
                // It is null, which is not the empty name.
                "" | "~" => written.to_owned(),
                _ if old.is_empty() || written == old && !is_plain_text() => format!("{new:?}"),
                _ => written.replacen(old, new, 1),
            };
            copied = place.end;
        }
    }
    Ok(renamed + &yaml[copied..])
}

fn translated(document: &Object, translate: Translate<'_>) -> Object {
    let (mut new, (group, name)) = (document.clone(), hold::kind_of(document));
    translate(&Kind::discovered(group, "", name, ""), &mut new);
    for (index, item) in document.items("/items").iter().enumerate().filter(|_| name == "List") {
        let item = translated(&item.clone().into(), translate);
        if item.at("").is_object() {
            new.set(&format!("/items/{index}"), item);
        }
    }
    new
}

/// The node that begins with this event, with every scalar as text. Notes where each of those is written.
fn read<'a>(
    event: Event<'a>,
    span: Span,
    events: &mut Events<'a>,
    pointer: &str,
    scalars: &mut Vec<(String, Range<usize>)>,
) -> Result<Value, Box<dyn Error>> {
    if let Some((text, _)) = event.scalar() {
        scalars.extend(span.byte_range().map(|place| (pointer.to_owned(), place)));
        return Ok(text.into());
    }
    let is_a_map = matches!(event, Event::MappingStart(..));
    if !is_a_map && !matches!(event, Event::SequenceStart(..)) {
        return Ok(Value::Null);
    }
    if pointer.matches('/').count() > DEEPEST {
        return Err(UnreadableRelease.into());
    }
    let (mut items, mut fields, mut key) = (Vec::new(), Map::new(), None::<String>);
    while let Some((event, span)) = events.next().transpose()? {
        match (&event, key.as_deref()) {
            (Event::MappingEnd | Event::SequenceEnd, _) => break,
            _ if !event.is_node() => {}
            _ if !is_a_map => {
                items.push(read(event, span, events, &format!("{pointer}/{}", items.len()), scalars)?)
            }
            (_, None) => {
                let name = read(event, span, events, &format!("{pointer}/"), &mut Vec::new())?;
                key = Some(name.as_str().unwrap_or_default().to_owned());
            }
            (_, Some(name)) => {
                let pointer = format!("{pointer}/{}", name.replace('~', "~0").replace('/', "~1"));
                fields.insert(name.to_owned(), read(event, span, events, &pointer, scalars)?);
                key = None;
            }
        }
    }
    Ok(if is_a_map { fields.into() } else { items.into() })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::plan::{Planner, Skew};

    const MANIFEST: &str = r#"---
# Source: shöp/templates/all.yaml
apiVersion: v1
kind: ConfigMap
data: {namespace: shop, mode: 0644}
metadata: {name: shop, namespace: NS}
---
---
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  namespace: "NS" # shop
subjects:
  - {kind: User, name: 'system:serviceaccount:NS:shop'}
  - {kind: ServiceAccount, namespace: other}
"#;

    fn release(namespace: &str) -> Value {
        let manifest = MANIFEST.replace("NS", namespace);
        json!({"name": "shop", "namespace": namespace, "manifest": manifest, "hooks": [{"manifest": manifest}]})
    }

    fn moved(stored: &str) -> Option<Object> {
        let mut planner = Planner::default();
        planner.spec.namespace_mapping.insert("shop".into(), "store".into());
        let body = json!({"type": "helm.sh/release.v1", "data": {"release": stored}});
        let item = planner.item(&Kind::SECRET, Object::new(&Kind::SECRET.at("shop", "release"), body));
        item.ok().map(|item| item.desired.unpack())
    }

    #[test]
    fn a_record_is_renamed_as_its_objects_are_and_nowhere_else() {
        let stored = encode(&serde_json::from_str(&release("shop").to_string()).unwrap(), 2).unwrap();
        assert_eq!(json!(decode(moved(&stored).unwrap().text(RELEASE), 2).unwrap()), release("store"));
        assert_eq!(moved("SDRzSQ=="), None);
    }

    #[test]
    fn a_manifest_gets_the_destinations_classes_and_versions_and_loses_a_kind_that_has_gone() {
        let kind = |version, name| Kind::discovered("policy", version, name, "");
        let (old, new) = (
            [kind("v1beta1", "PodDisruptionBudget"), kind("v1beta1", "PodSecurityPolicy")],
            [kind("v1", "PodDisruptionBudget")],
        );
        let skew = Skew::new(old.iter(), new.iter(), None);
        let translate = |kind: &Kind, manifest: &mut Object| {
            manifest.set("/spec/storageClassName", kind.is(&Kind::CLAIM).then_some("1e3"));
            skew.update_manifest(manifest);
        };
        let gone = "apiVersion: policy/v1beta1\nkind: PodSecurityPolicy\nspec: {volumes: ['*']}\n";
        let claim = |class| {
            format!("apiVersion: v1\nkind: PersistentVolumeClaim\nspec:\n  storageClassName: {class}\n")
        };
        let budget = |version| format!("apiVersion: policy/{version}\nkind: PodDisruptionBudget\n");
        let before = [gone, &claim("old"), &claim("''"), &budget("v1beta1"), gone].join("---\n");
        let after = ["", &claim("\"1e3\""), &claim("\"1e3\""), &budget("v1"), ""].join("---\n");
        assert_eq!(rename_in(&before, &translate).unwrap(), after);
    }
}
