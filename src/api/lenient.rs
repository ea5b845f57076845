//! Reads typed parts out of objects as Stork stores them, with `null` for whatever is unset.

use serde::de::DeserializeOwned;
use serde_json::Value;

use super::Object;
use crate::supervision::Failure;

/// Says where and what was expected, but never what was found: that may be a credential.
#[derive(Debug, thiserror::Error)]
#[error("{field} is not valid: expected {expected}")]
pub struct FieldError {
    field: String,
    expected: String,
}

impl From<FieldError> for Failure {
    fn from(error: FieldError) -> Self {
        Self::permanent(error)
    }
}

impl Object {
    /// Parses a top-level field such as `spec`. An absent one gives the defaults.
    pub fn parse<T: DeserializeOwned + Default>(&self, field: &str) -> Result<T, FieldError> {
        let mut value = self.at(&format!("/{field}")).clone();
        if value.is_null() {
            return Ok(T::default());
        }
        drop_nulls(&mut value);
        serde_path_to_error::deserialize(value).map_err(|error| {
            let cause = error.inner().to_string();
            let expected = cause.rsplit_once("expected ").map_or("another value", |(_, expected)| expected);
            let is_unquoted = expected == "a string"
                && ["integer", "floating point", "boolean"]
                    .iter()
                    .any(|found| cause.starts_with(&format!("invalid type: {found}")));
            let expected = if is_unquoted { "a string; put it in quotes" } else { expected };
            let path = format!("{field}.{}", error.path());
            FieldError { field: path.trim_end_matches('.').to_owned(), expected: expected.to_owned() }
        })
    }
}

fn drop_nulls(value: &mut Value) {
    match value {
        Value::Object(map) => {
            map.retain(|_, value| !value.is_null());
            map.values_mut().for_each(drop_nulls);
        }
        Value::Array(items) => items.iter_mut().for_each(drop_nulls),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use crate::api::{MigrationSpec, MigrationStatus, Object, Stage};

    #[test]
    fn nulls_and_empty_strings_mean_unset() {
        let stored = Object::from(json!({
            "spec": {"clusterPair": "remote", "selectors": null, "includeVolumes": null, "preExecRule": ""},
            "status": {"stage": "", "status": "", "volumes": null, "finishTimestamp": null, "summary": null},
        }));
        let spec: MigrationSpec = stored.parse("spec").unwrap();
        assert!(spec.includes_volumes() && spec.selectors.is_empty());
        assert_eq!(stored.parse::<MigrationStatus>("status").unwrap().stage, Stage::Initial);
    }

    #[test]
    fn an_error_names_the_field_and_not_its_value() {
        let stored = Object::from(json!({"spec": {"namespaces": "hunter2"}}));
        let error = stored.parse::<MigrationSpec>("spec").unwrap_err();
        assert_eq!(error.to_string(), "spec.namespaces is not valid: expected a sequence");
    }
}
