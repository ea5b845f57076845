//! One field by which a workload is parked, and how its value is saved, in Drover's way and in Stork's.

use serde_json::{Value, json};

use super::signs;
use crate::api::{Object, Suspend, SuspendType, keys};

#[derive(Debug, thiserror::Error)]
pub enum ParkError {
    #[error("it cannot be parked: {0}; correct the registration")]
    Registration(String),
    #[error(
        "it cannot be parked: its ApplicationRegistration's path {path} {problem}; correct the registration"
    )]
    Path { path: String, problem: &'static str },
}

pub struct Switch {
    pub pointer: String,
    /// For a list: the switch is whether that has this item.
    item: Option<Value>,
    pub off: Value,
    pub role: Role,
}

pub enum Role {
    Replicas,
    Plain,
    CronSuspend,
    /// Set with the others for safety. It says nothing about whether the workload runs.
    Guard,
    /// Registered in a way that storkctl understands too.
    Storks(Box<Suspend>),
}

impl Switch {
    pub fn new(pointer: &str, off: Value, role: Role) -> Self {
        Self { pointer: pointer.to_owned(), item: None, off, role }
    }

    /// One for each place that its path leads to.
    pub fn registered(suspend: &Suspend, object: &Object) -> Result<Vec<Self>, ParkError> {
        let Suspend { field, r#type, value, guard, .. } = suspend;
        let refuse = |problem| ParkError::Path {
            path: [&*field.path, &field.annotation, &field.label].concat(),
            problem,
        };
        let (off, fits): (Value, fn(&Value) -> bool) = match r#type {
            SuspendType::String => (value.as_str().into(), Value::is_string),
            SuspendType::Absent => (Value::Null, |_| true),
            _ if field.path.is_empty() => return Err(refuse("is a label or an annotation, and so a string")),
            SuspendType::Int => (0.into(), Value::is_i64),
            SuspendType::Bool => (parse_bool(value).unwrap_or(true).into(), Value::is_boolean),
            SuspendType::With | SuspendType::Without => {
                ((*r#type == SuspendType::With).into(), Value::is_array)
            }
            SuspendType::Unset => return Err(refuse("has no type")),
        };
        let is_a_list = matches!(r#type, SuspendType::With | SuspendType::Without);
        let item = is_a_list.then(|| serde_json::from_str(value).unwrap_or_else(|_| value.as_str().into()));
        let needs_a_parent = !guard && !field.path.is_empty() && *r#type != SuspendType::Absent;
        let switch = |pointer: String| {
            let (parent, _) = pointer.rsplit_once('/').unwrap_or_default();
            let role = match guard {
                true => Role::Guard,
                false if suspend.is_storks_kind() => Role::Storks(suspend.clone().into()),
                false => Role::Plain,
            };
            match object.at(&pointer) {
                _ if parent.is_empty() => Err(refuse("needs two segments or more")),
                _ if needs_a_parent && !object.at(parent).is_object() => Err(refuse("is not in the object")),
                value if !value.is_null() && !fits(value) => Err(refuse("holds another type")),
                _ => Ok(Self { pointer, item: item.clone(), off: off.clone(), role }),
            }
        };
        match signs::pointers(field, object) {
            none if none.is_empty() && needs_a_parent => Err(refuse("is not in the object")),
            pointers => pointers.into_iter().map(switch).collect(),
        }
    }

    /// What its value is saved under.
    pub fn key(&self) -> String {
        self.item.as_ref().map_or_else(|| self.pointer.clone(), |item| format!("{} {item}", self.pointer))
    }

    pub fn read(&self, object: &Object) -> Value {
        match &self.item {
            Some(item) => object.items(&self.pointer).contains(item).into(),
            None => object.at(&self.pointer).clone(),
        }
    }

    pub fn write(&self, object: &mut Object, value: Value) {
        let (parent, _) = self.pointer.rsplit_once('/').unwrap_or_default();
        match &self.item {
            _ if self.read(object) == value => {}
            Some(item) if value == true => {
                object.set(&self.pointer, [object.items(&self.pointer), std::slice::from_ref(item)].concat())
            }
            Some(item) => object.retain_items(&self.pointer, |other| other != item),
            None => {
                let may_have_made_its_parent =
                    matches!(self.role, Role::Guard) || parent == "/metadata/labels";
                object.set(&self.pointer, value);
                if may_have_made_its_parent {
                    object.retain_keys(parent, |_| true);
                }
            }
        }
    }

    pub fn is_off(&self, object: &Object) -> bool {
        self.read(object) == self.off
    }

    pub fn saved(&self, object: &Object) -> Option<Value> {
        if has_outlived_its_parking(object) {
            return None;
        }
        let record =
            object.annotation(keys::PARKED).and_then(|text| serde_json::from_str::<Value>(text).ok());
        let ours = record.and_then(|record| record.get(self.key()).cloned());
        match &self.role {
            // People edit Stork's count to choose how many to start, so it wins.
            Role::Replicas if ours != Some(Value::Null) => object
                .annotation(keys::REPLICAS)
                .and_then(|count| count.parse::<u32>().ok())
                .map(Value::from)
                .or(ours),
            Role::CronSuspend => {
                let by_stork = object.annotation(keys::MIGRATED).is_some()
                    && object.annotation(keys::SOURCE_CLUSTER).is_none();
                ours.or(by_stork.then_some(false.into()))
            }
            Role::Storks(suspend) => ours.or_else(|| self.saved_by_stork(suspend, object)),
            Role::Replicas | Role::Plain | Role::Guard => ours,
        }
    }

    fn saved_by_stork(&self, suspend: &Suspend, object: &Object) -> Option<Value> {
        let newer = object.annotation(&format!("{}{}", keys::STORK_PREFIX, suspend.field.path));
        let newer = newer.map(|pair| pair.rsplit_once(',').map_or(pair, |(old, _)| old));
        let text = newer.or(object.annotation(keys::CRD_ACTIVATE))?;
        match suspend.r#type {
            SuspendType::Int => text.parse::<i64>().ok().map(Value::from),
            SuspendType::Bool => Some(parse_bool(text).unwrap_or(self.off == false).into()),
            _ => Some(text.into()),
        }
    }

    pub fn save_as_stork(&self, object: &mut Object, original: &Value) {
        match &self.role {
            Role::Replicas => object.annotate(keys::REPLICAS, &self.as_text(original)),
            // Longer paths make no valid annotation.
            Role::Storks(suspend) if suspend.field.path.len() <= 63 => {
                let pair = format!("{},{}", self.as_text(original), suspend.value);
                object.annotate(&format!("{}{}", keys::STORK_PREFIX, suspend.field.path), &pair);
            }
            _ => {}
        }
    }

    pub fn save_as_old_stork(&self, object: &mut Object, original: &Value) {
        if let Role::Storks(suspend) = &self.role {
            let text = if self.off.is_boolean() { String::new() } else { self.as_text(original) };
            object.annotate(keys::CRD_ACTIVATE, &text);
            object.annotate(keys::CRD_DEACTIVATE, &suspend.value);
        }
    }

    /// Stork cannot restore "unset", so it is told the usual default.
    fn as_text(&self, original: &Value) -> String {
        match (original, &self.off) {
            (Value::String(text), _) => text.clone(),
            (Value::Null, Value::Bool(off)) => json!(!off).to_string(),
            (Value::Null, Value::Number(_)) => "1".to_owned(),
            (Value::Null, _) => String::new(),
            (other, _) => other.to_string(),
        }
    }
}

/// Whether it has been started, and neither Drover nor storkctl has parked it since. If it is off, somebody wants
/// it so, and what is still saved for storkctl says nothing.
pub fn has_outlived_its_parking(object: &Object) -> bool {
    let is_storkctls = |entry: &Value| entry["manager"] == "storkctl";
    object.annotation(keys::STARTED).is_some()
        && object.annotation(keys::PARKED).is_none()
        && !object.items("/metadata/managedFields").iter().any(is_storkctls)
}

fn parse_bool(text: &str) -> Option<bool> {
    match text {
        "0" | "f" | "F" | "false" | "FALSE" | "False" => Some(false),
        _ => keys::is_true(Some(text)).then_some(true),
    }
}
