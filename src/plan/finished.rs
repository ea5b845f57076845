//! Jobs and Pods that have run to their end.

use crate::api::{Kind, Object};

pub fn is_finished(kind: &Kind, object: &Object) -> bool {
    match kind.id() {
        ("batch", "Job") => {
            ["Complete", "Failed"].iter().any(|name| object.condition(name)["status"] == "True")
        }
        ("", "Pod") => matches!(object.text("/status/phase"), "Succeeded" | "Failed"),
        _ => false,
    }
}
