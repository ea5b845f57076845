//! AppWrappers, with real Jobs.

mod completion;
mod elsewhere;
mod queueing;
mod rights;
mod unwrapping;

use crate::lab::*;

const WRAPPER: &str = "AppWrapper";
const LABEL: &str = "appwrapper.mcad.ibm.com";

fn item(kind: &str, name: &str, body: Value) -> Value {
    let (version, kind) = identify(kind);
    json!({"generictemplate": merged(body, json!({"apiVersion": version, "kind": kind, "metadata": {"name": name}}))})
}

/// A Job that runs `script`, and takes part in completion.
fn job_item(name: &str, script: &str) -> Value {
    let mut pod = pod(name);
    pod["spec"]["containers"][0]["command"] = json!(["sh", "-c", script]);
    merged(
        item("Job", name, merged(job(pod), json!({"spec": {"backoffLimit": 0}}))),
        json!({"completionstatus": "Complete"}),
    )
}

fn late_claim_item() -> Value {
    item(CLAIM, "data", merged(claim(), json!({"spec": {"storageClassName": "late"}})))
}

impl Scene {
    fn wrap(&self, name: &str, items: &[Value], spec: Value) -> Value {
        self.wrap_in(&self.src, name, items, spec)
    }

    fn wrap_in(&self, place: &Place, name: &str, items: &[Value], spec: Value) -> Value {
        let spec = merged(json!({"resources": {"GenericItems": items}}), spec);
        place.create(
            WRAPPER,
            name,
            json!({"metadata": {"labels": *self.daemon_label.borrow()}, "spec": spec}),
        )
    }

    /// A resource of this scene's own, so that other tests' pods do not change what is free.
    fn resource(&self) -> String {
        format!("drover.test/{}", self.name)
    }

    fn supply(&self, place: &Place, node: &str, amount: u32) {
        let amounts = json!({self.resource(): amount.to_string()});
        let status = json!({"status": {"capacity": amounts, "allocatable": amounts}});
        place.side.cluster().patch("Node", &format!("{node}/status"), status);
    }

    /// An item that makes no pod, but reserves this much.
    fn reserving(&self, name: &str, amount: u32) -> Value {
        let pods = json!([{"replicas": amount, "requests": {self.resource(): 1}}]);
        merged(item("ConfigMap", name, json!({})), json!({"custompodresources": pods}))
    }

    fn asking(&self, mut pod: Value, amount: u32) -> Value {
        pod["spec"]["containers"][0]["resources"] = json!({"limits": {self.resource(): amount}});
        pod
    }
}

impl Place {
    #[track_caller]
    fn wrapper_is(&self, name: &str, field: &str, value: impl Into<Value>) -> Value {
        let value = value.into();
        let has_ended = |status: &Value| ["Failed", "Completed", "Deleted"].contains(&text(&status["state"]));
        let status = self.wait(WRAPPER, name, |wrapper| {
            wrapper["status"][field] == value || has_ended(&wrapper["status"])
        })["status"]
            .clone();
        assert!(status[field] == value, "expected {field} to be {value}: {status:#}");
        status
    }

    #[track_caller]
    fn wrapper_fails(&self, name: &str, words: &[&str]) {
        let status = self.wrapper_is(name, "state", "Failed");
        assert_mentions(text(&status["message"]), words);
        assert_eq!(status["canrun"], false);
    }
}

fn history(status: &Value) -> Vec<String> {
    items(&status["conditions"])
        .iter()
        .map(|entry| format!("{} {}", text(&entry["type"]), text(&entry["reason"])))
        .collect()
}
