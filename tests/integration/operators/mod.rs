//! What operators and GitOps run.

mod contracts;
mod controller;
mod effects;
mod gitops;
mod registered;
mod unregistered;

use crate::lab::*;

const REGISTRATION: &str = "ApplicationRegistration";

fn cutover() -> Value {
    json!({"cutover": true})
}

/// On both clusters, with a status of its own.
fn define(scene: &Scene, kind: &str) {
    let version =
        merged(crd_version(kind.split('/').nth(1).unwrap()), json!({"subresources": {"status": {}}}));
    for place in [&scene.dst, &scene.src] {
        scene.define(place, kind, json!({"versions": [version]}));
    }
}
