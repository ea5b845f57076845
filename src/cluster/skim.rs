//! Parsing an object without its `managedFields`, which are most of the work of a small one.

use std::fmt;

use serde::de::{DeserializeSeed, Deserializer, IgnoredAny, MapAccess, Visitor};
use serde_json::{Map, Value};

use crate::api::{Kind, Object, overflow};

/// Reads a map, less the field at this path.
struct Without(&'static [&'static str]);

pub fn parse(json: &str, kind: &Kind) -> serde_json::Result<Object> {
    let mut reader = serde_json::Deserializer::from_str(json);
    let mut object = Object::from(Without(&["metadata", "managedFields"]).deserialize(&mut reader)?);
    object.set_kind(kind);
    overflow::gather(&mut object);
    Ok(object)
}

impl<'de> DeserializeSeed<'de> for Without {
    type Value = Value;

    fn deserialize<D: Deserializer<'de>>(self, deserializer: D) -> Result<Value, D::Error> {
        deserializer.deserialize_map(self)
    }
}

impl<'de> Visitor<'de> for Without {
    type Value = Value;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a map")
    }

    fn visit_map<A: MapAccess<'de>>(self, mut entries: A) -> Result<Value, A::Error> {
        let mut map = Map::new();
        while let Some(key) = entries.next_key::<String>()? {
            let value = match self.0 {
                [last] if key == *last => {
                    entries.next_value::<IgnoredAny>()?;
                    continue;
                }
                [first, rest @ ..] if key == *first => entries.next_value_seed(Self(rest))?,
                _ => entries.next_value()?,
            };
            map.insert(key, value);
        }
        Ok(map.into())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn only_the_objects_own_managed_fields_are_left_out() {
        let data = json!({"managedFields": "kept", "metadata": "too"});
        let sent = json!({"metadata": {"managedFields": [{}], "name": "a"}, "data": data});
        let expected = Object::new(&Kind::CONFIG_MAP.named("a"), json!({"data": data}));
        assert_eq!(parse(&sent.to_string(), &Kind::CONFIG_MAP).unwrap(), expected);
        assert!(parse("[]", &Kind::CONFIG_MAP).is_err());
    }
}
