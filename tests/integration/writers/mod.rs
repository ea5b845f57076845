//! One writer, and nothing that it has written is overwritten.

mod activation;
mod objects;
mod stopping;

use std::fs;

use crate::lab::*;

/// It stops only once the test has written this file.
const LINGER: &str = "until rm /data/go; do sleep 0.1; done";

fn value(place: &Place, name: &str) -> Value {
    place.get("ConfigMap", name)["data"]["key"].take()
}

fn cron_job(pod: Value) -> Value {
    json!({"spec": {"schedule": "0 0 29 2 *", "jobTemplate": job(pod)}})
}

fn patch_status(place: &Place, kind: &str, name: &str, status: Value) {
    place.patch(kind, &format!("{name}/status"), json!({"status": status}));
}
