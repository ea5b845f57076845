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

fn with_a_status(version: &str) -> Value {
    merged(crd_version(version), json!({"subresources": {"status": {}}}))
}

/// On both clusters.
fn define(scene: &Scene, kind: &str) {
    let version = with_a_status(kind.split('/').nth(1).unwrap());
    for place in [&scene.dst, &scene.src] {
        scene.define(place, kind, json!({"versions": [version]}));
    }
}

/// Whether the Deployment `operator` has a pod that has not been told to stop.
fn operator_runs(home: &Place) -> impl Fn() -> bool + Send + 'static {
    let home = home.clone();
    move || {
        home.list("Pod").iter().any(|pod| {
            let metadata = &pod["metadata"];
            text(&metadata["name"]).starts_with("operator-")
                && pod["status"]["phase"] == "Running"
                && metadata["deletionTimestamp"].is_null()
        })
    }
}
