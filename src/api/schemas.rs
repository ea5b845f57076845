//! Schemas for fields that hold other people's objects.

use schemars::{Schema, SchemaGenerator, json_schema};

/// The API server would prune whatever lies below the keys of an ordinary map.
pub(super) fn any_object(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"type": "object", "nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}

pub(super) fn anything(_: &mut SchemaGenerator) -> Schema {
    json_schema!({"nullable": true, "x-kubernetes-preserve-unknown-fields": true})
}
