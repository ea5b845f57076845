//! The other shapes that one of Drover's pods can take, where a namespace refuses the first.
//!
//! Each comes closer to the application's own pod, which that namespace is known to admit.

use serde_json::{Value, json};

use super::manifests::CONTAINER;
use crate::api::{Object, keys};
use crate::capacity::Resources;
use crate::plan::placement::Consumer;

const CONTEXT: &str = "/spec/securityContext";
const RESOURCES: [&str; 2] = ["cpu", "memory"];

/// By who they run as, the most capable first.
pub fn variants(pod: &Object, consumer: &Consumer, limit_ranges: &[Object]) -> Vec<Vec<Object>> {
    let own_user = consumer.identity().map(|identity| run_as(pod, identity));
    let identities =
        [Some(pod.clone()), own_user, Some(run_as_admission_says(pod)), Some(without_capabilities(pod))];
    let shapes = |pod: Object| {
        let mut labelled = pod.clone();
        borrowed(&pod, consumer).for_each(|(pointer, value)| labelled.set(&pointer, value.clone()));
        add_idle_probes(&mut labelled, consumer.spec());
        let guises = distinct([pod, labelled.clone(), in_the_guise_of(&labelled, consumer.spec())]);
        distinct(guises.iter().flat_map(|pod| sizes(pod, consumer.spec(), limit_ranges)))
    };
    distinct(identities.into_iter().flatten()).into_iter().map(shapes).collect()
}

/// The labels and annotations that a pod lacks and the application's has, by their JSON pointers.
pub fn borrowed<'a>(pod: &'a Object, consumer: &'a Consumer) -> impl Iterator<Item = (String, &'a Value)> {
    ["labels", "annotations"].into_iter().flat_map(move |section| {
        let theirs = consumer.metadata()[section].as_object().into_iter().flatten();
        let lacking = theirs.filter(move |(key, _)| {
            pod.at("/metadata")[section][key].is_null() && !keys::is_a_migrators(key)
        });
        lacking.map(move |(key, value)| (format!("/metadata/{section}/{}", key.replace('/', "~1")), value))
    })
}

/// Otherwise it would run as its image's user, who owns none of the files.
pub fn has_a_user(admitted: &Object) -> bool {
    [CONTEXT.to_owned(), format!("{CONTAINER}/securityContext")]
        .iter()
        .any(|at| admitted.at(at)["runAsUser"].is_number())
}

fn run_as(pod: &Object, identity: &Value) -> Object {
    let mut pod = without_capabilities(pod);
    // A new volume belongs to root, until an fsGroup opens it as it will for the application.
    let opens_its_volume =
        pod.text(&format!("{CONTAINER}/command/2")) == "receive" && !identity["fsGroup"].is_null();
    let mut set = |field: &str, value: Value| pod.set(&format!("{CONTEXT}/{field}"), value);
    let listed = identity["supplementalGroups"].as_array().into_iter().flatten();
    set(
        "supplementalGroups",
        listed.chain([&identity["fsGroup"]]).filter(|group| !group.is_null()).cloned().collect(),
    );
    set("runAsUser", identity["runAsUser"].clone());
    set("runAsGroup", identity["runAsGroup"].clone());
    set("runAsNonRoot", true.into());
    if opens_its_volume {
        set("fsGroup", identity["fsGroup"].clone());
        set("fsGroupChangePolicy", "OnRootMismatch".into());
    }
    pod
}

/// OpenShift gives a pod that names no user its namespace's.
fn run_as_admission_says(pod: &Object) -> Object {
    let mut pod = without_capabilities(pod);
    pod.retain_keys(CONTEXT, |field| field == "seccompProfile");
    pod.set(&format!("{CONTEXT}/runAsNonRoot"), true);
    pod
}

fn without_capabilities(pod: &Object) -> Object {
    let mut pod = pod.clone();
    pod.remove(&format!("{CONTAINER}/securityContext/capabilities/add"));
    pod
}

/// Of each kind that the application has. None is due within the pod's life, and nothing waits for it to be ready.
fn add_idle_probes(pod: &mut Object, spec: &Value) {
    const MONTH: usize = 30 * 24 * 3600;
    let is_used = |(_, kind): &(usize, &str)| spec["containers"][0][kind].is_object();
    for (index, kind) in
        ["readinessProbe", "livenessProbe", "startupProbe"].into_iter().enumerate().filter(is_used)
    {
        let probe =
            json!({"tcpSocket": {"port": 1}, "initialDelaySeconds": MONTH + index, "periodSeconds": 10});
        pod.items_mut("/spec/containers")
            .for_each(|container| drop(container.insert(kind.into(), probe.clone())));
    }
}

/// It still gets no token of that account's.
fn in_the_guise_of(pod: &Object, spec: &Value) -> Object {
    let mut pod = pod.clone();
    for field in ["serviceAccountName", "priorityClassName", "runtimeClassName", "tolerations"] {
        pod.set(&format!("/spec/{field}"), spec[field].clone());
    }
    let mut nodes = spec["nodeSelector"].as_object().cloned().unwrap_or_default();
    nodes.extend(pod.entries("/spec/nodeSelector").map(|(label, value)| (label.clone(), value.clone())));
    pod.set("/spec/nodeSelector", nodes);
    pod
}

/// Requests that equal their limits satisfy every quota's demand for both, and any ratio between them.
fn sizes(pod: &Object, spec: &Value, limit_ranges: &[Object]) -> Vec<Object> {
    let fixed = |amounts: [&str; 2]| {
        let amounts = RESOURCES
            .into_iter()
            .zip(amounts)
            .map(|(name, amount)| (name, allowed(name, amount, limit_ranges)));
        let amounts: Value = amounts.collect();
        json!({"requests": amounts, "limits": amounts})
    };
    let mut applications = Object::from(spec["containers"][0]["resources"].clone());
    applications.retain_keys("", |field| field != "claims");
    ["/requests", "/limits"]
        .into_iter()
        .for_each(|at| applications.retain_keys(at, |name| RESOURCES.contains(&name)));
    let resized = |resources: Value| {
        let mut pod = pod.clone();
        pod.items_mut("/spec/containers")
            .for_each(|container| drop(container.insert("resources".into(), resources.clone())));
        pod
    };
    let others = [fixed(["250m", "256Mi"]), fixed(["50m", "128Mi"]), applications.into()];
    [pod.clone()].into_iter().chain(others.into_iter().filter(Value::is_object).map(resized)).collect()
}

/// The amount nearest to the one that is wanted.
fn allowed(resource: &str, wanted: &str, limit_ranges: &[Object]) -> Value {
    let size = |amount: &Value| {
        Resources::parse(&json!({resource: amount})).unwrap_or_default().thousandths(resource)
    };
    let limits = limit_ranges.iter().flat_map(|range| range.items("/spec/limits"));
    limits.filter(|limit| limit["type"] != "PersistentVolumeClaim").fold(
        wanted.into(),
        |amount: Value, limit| match [&limit["min"][resource], &limit["max"][resource]] {
            [least, _] if !least.is_null() && size(&amount) < size(least) => least.clone(),
            [_, most] if !most.is_null() && size(&amount) > size(most) => most.clone(),
            _ => amount,
        },
    )
}

fn distinct(pods: impl IntoIterator<Item = Object>) -> Vec<Object> {
    pods.into_iter().fold(Vec::new(), |mut kept, pod| {
        kept.extend((!kept.contains(&pod)).then_some(pod));
        kept
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn one_variant_leaves_its_user_to_openshift_and_none_outlives_an_admission_that_gives_it_none() {
        let container = json!({"securityContext": {"capabilities": {"add": ["CHOWN"]}}});
        let root =
            Object::from(json!({"spec": {"securityContext": {"runAsUser": 0}, "containers": [container]}}));
        let mut anonymous = variants(&root, &Consumer::default(), &[])[1][0].clone();
        assert_eq!(anonymous.at(CONTEXT), &json!({"runAsNonRoot": true}));
        assert!(
            anonymous.at(&format!("{CONTAINER}/securityContext/capabilities/add")).is_null()
                && !has_a_user(&anonymous)
        );
        anonymous.set(&format!("{CONTAINER}/securityContext/runAsUser"), 1000650000);
        assert!(has_a_user(&anonymous));
    }
}
