//! The mark: a ConfigMap, in a namespace at each end of a handover, that says which of them may write.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{Kind, Object, ObjectRef, keys};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Mark {
    /// Rises with each decision, and is the same at both ends of a handover. It is 0 in format version 1.
    pub epoch: u64,
    pub active: Active,
    /// Of the decision that set `active`.
    pub record: Record,
    /// It was started without its source being stopped.
    pub is_forced: bool,
    /// It has handed over, and a run has since made it a fit standby again.
    pub is_refreshed: bool,
    /// The run that may stop this side.
    pub holder: Option<Author>,
    /// The last cutover that has begun to copy to this side. It counts only until that run has ended.
    pub writer: Option<Author>,
    /// The UID of the last forced failover that has parked or started this side.
    pub failover: String,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Active {
    #[default]
    #[serde(rename = "")]
    Undecided,
    Here,
    Elsewhere,
    /// It was the active side, until somebody parked it.
    Parked,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Record {
    pub author: Author,
    pub time: String,
    /// For people to read.
    pub other_side: String,
    pub other_namespace: String,
    /// The kubeconfig context through which a local run reached it.
    pub other_context: String,
    /// A namespace may be handed over in parts, each with its own selectors.
    pub selectors: BTreeMap<String, String>,
    /// Only a part was handed over, and no selector chose it.
    pub is_partial: bool,
}

/// A Migration, an Action or a command. Only its UID counts, since a name can be used again.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Author {
    pub uid: String,
    /// Such as `Migration shop/tonight`.
    pub name: String,
}

#[derive(Debug, thiserror::Error)]
#[error(
    "{0} cannot be read, so nothing says which side may write: {1}; correct it, or see where the application runs \
     and delete it"
)]
pub struct UnreadableMark(ObjectRef, String);

/// The ConfigMap's data.
#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct Data {
    epoch: String,
    active: Active,
    run_uid: String,
    by: String,
    time: String,
    other_side: String,
    other_namespace: String,
    other_context: String,
    selectors: String,
    partial: String,
    forced: String,
    refreshed: String,
    holder: String,
    holder_uid: String,
    writer: String,
    writer_uid: String,
    failover: String,
}

/// That of a namespace which has none.
impl Default for Mark {
    fn default() -> Self {
        let (active, record, is_forced, is_refreshed, holder, writer, failover) = Default::default();
        Self { epoch: 1, active, record, is_forced, is_refreshed, holder, writer, failover }
    }
}

impl Mark {
    pub const NAME: &str = "drover-active-side";

    pub fn place(namespace: &str) -> ObjectRef {
        Kind::CONFIG_MAP.at(namespace, Self::NAME)
    }

    /// One that says nothing yet.
    pub fn blank(namespace: &str) -> Object {
        let metadata = json!({"metadata": {"labels": {keys::COMPONENT: "cutover"}}});
        let mut blank = Object::new(&Self::place(namespace), metadata);
        Self::default().store_in(&mut blank);
        blank
    }

    pub fn of(stored: &Object) -> Result<Self, UnreadableMark> {
        let unreadable = |cause: String| UnreadableMark(stored.reference(&Kind::CONFIG_MAP), cause);
        let data: Data = stored.parse("data").map_err(|error| unreadable(error.to_string()))?;
        let epoch = match data.epoch.as_str() {
            "" => 0,
            text => text.parse::<u32>().map_err(|_| unreadable("data.epoch is not a count".into()))?.into(),
        };
        let selectors = match data.selectors.as_str() {
            "" => BTreeMap::new(),
            text => {
                serde_json::from_str(text).map_err(|_| unreadable("data.selectors is not a map".into()))?
            }
        };
        let Data { active, time, other_side, other_namespace, other_context, failover, .. } = data;
        let (author, is_partial) = (Author { uid: data.run_uid, name: data.by }, !data.partial.is_empty());
        let if_any = |uid: String, name| (!uid.is_empty()).then_some(Author { uid, name });
        Ok(Self {
            epoch,
            active,
            record: Record {
                author,
                time,
                other_side,
                other_namespace,
                other_context,
                selectors,
                is_partial,
            },
            is_forced: !data.forced.is_empty(),
            is_refreshed: !data.refreshed.is_empty(),
            holder: if_any(data.holder_uid, data.holder),
            writer: if_any(data.writer_uid, data.writer),
            failover,
        })
    }

    /// Leaves any other keys of the ConfigMap as they are.
    pub fn store_in(&self, stored: &mut Object) {
        let Self { epoch, active, record, is_forced, is_refreshed, holder, writer, failover } = self.clone();
        let (holder, writer) = (holder.unwrap_or_default(), writer.unwrap_or_default());
        let flag = |is_set: bool| if is_set { "true" } else { "" }.to_owned();
        let data = Object::from(json!(Data {
            epoch: epoch.to_string(),
            active,
            run_uid: record.author.uid,
            by: record.author.name,
            time: record.time,
            other_side: record.other_side,
            other_namespace: record.other_namespace,
            other_context: record.other_context,
            selectors: if record.selectors.is_empty() {
                String::new()
            } else {
                json!(record.selectors).to_string()
            },
            partial: flag(record.is_partial),
            forced: flag(is_forced),
            refreshed: flag(is_refreshed),
            holder: holder.name,
            holder_uid: holder.uid,
            writer: writer.name,
            writer_uid: writer.uid,
            failover,
        }));
        for (key, value) in data.entries("") {
            stored.set(&format!("/data/{key}"), (value != "").then(|| value.clone()));
        }
    }

    /// Whether it says `active`, and it was the author with this UID that decided so.
    pub fn was_made(&self, active: Active, uid: &str) -> bool {
        self.active == active && self.record.author.uid == uid
    }

    pub fn is_held_by(&self, uid: &str) -> bool {
        self.holder.as_ref().is_some_and(|holder| holder.uid == uid)
    }

    pub fn is_about_another_part(&self, selectors: &BTreeMap<String, String>) -> bool {
        let Record { selectors: moved, is_partial, .. } = &self.record;
        (*is_partial || !moved.is_empty()) && !selectors.is_empty() && moved != selectors
    }

    /// For one that says `elsewhere`.
    pub fn describe_handover(&self) -> String {
        let Record { author, other_side, time, .. } = &self.record;
        format!("{} made {other_side} the active side at {time}", author.name)
    }
}

impl Record {
    /// As of now, and about a whole namespace. `place` says where the other side's namespace is.
    pub fn new(author: Author, other_namespace: &str, place: &str) -> Self {
        Self {
            author,
            time: jiff::Timestamp::now().strftime("%FT%TZ").to_string(),
            other_side: format!("namespace {other_namespace} of {place}"),
            other_namespace: other_namespace.to_owned(),
            ..Self::default()
        }
    }
}

impl Author {
    pub fn new(object: &ObjectRef, uid: &str) -> Self {
        Self { uid: uid.to_owned(), name: object.to_string() }
    }

    /// Its namespace and name, if it is a Migration.
    pub fn migration(&self) -> Option<(&str, &str)> {
        self.name.strip_prefix("Migration ")?.split_once('/')
    }
}

#[cfg(test)]
mod tests {
    use serde_json::Value;

    use super::*;

    fn stored(data: Value) -> Object {
        Object::new(&Mark::place("shop"), json!({"data": data}))
    }

    #[test]
    fn a_mark_is_read_as_it_was_stored_and_keeps_other_keys() {
        let author = Author::new(&Kind::MIGRATION.at("shop", "tonight"), "1");
        let record = Record {
            selectors: [("app".into(), "db".into())].into(),
            is_partial: true,
            ..Record::new(author.clone(), "store", "pair new")
        };
        let (holder, writer, failover) = (Some(author.clone()), Some(author.clone()), "2".to_owned());
        let full = Mark {
            epoch: 7,
            active: Active::Parked,
            record,
            is_forced: true,
            is_refreshed: true,
            holder,
            writer,
            failover,
        };
        let mut object = stored(json!({"note": "mine"}));
        for mark in [full, Mark::default()] {
            mark.store_in(&mut object);
            assert_eq!(Mark::of(&object).unwrap(), mark);
        }
        assert_eq!(*object.at("/data"), json!({"epoch": "1", "note": "mine"}));
        assert_eq!(author.migration(), Some(("shop", "tonight")));
    }

    #[test]
    fn a_damaged_mark_is_an_error_that_names_it() {
        for data in [json!({"active": "soon"}), json!({"epoch": "-1"}), json!({"selectors": "app=db"})] {
            let error = Mark::of(&stored(data)).unwrap_err().to_string();
            assert!(error.starts_with("ConfigMap shop/drover-active-side cannot be read"), "{error}");
        }
        assert_eq!(Mark::of(&stored(Value::Null)).unwrap(), Mark { epoch: 0, ..Mark::default() });
    }
}
