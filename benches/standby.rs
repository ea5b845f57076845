//! What a schedule's pass costs when nothing has changed.
//!
//! `benches/run standby` starts the lab, deploys the daemon, and runs this.

#[path = "common/claims.rs"]
mod claims;
mod common;
#[path = "common/files.rs"]
mod files;
#[path = "common/program.rs"]
mod program;

use std::time::Instant;

use anyhow::{Result, ensure};
use claims::{create, fill, kubectl, state};
use common::{DROVER, Goals};
use program::run;
use serde_json::{Value, json};

const APPLICATIONS: usize = 200;
const FILES: usize = 100_000;
const ROUNDS: usize = 3;
const KINDS: &str = "serviceaccounts,configmaps,secrets,services,deployments";

fn main() -> Result<()> {
    run(DROVER, ["pair", "dst", "--to", "dst", "-n", "kube-system"])?;
    fill("shop", |root| files::many_files(root, FILES, files::SMALL_SIZE))?;
    run("sync", ["-f", &state()?])?;
    let objects: Vec<_> = (0..APPLICATIONS).flat_map(application).collect();
    create("src", &json!({"apiVersion": "v1", "kind": "List", "items": objects}))?;
    kubectl("rollout status -n shop deployment/app-0")?;
    let spec = json!({"template": {"spec": {"clusterPair": "dst", "namespaces": ["shop"]}}});
    let metadata = json!({"name": "shop", "namespace": "kube-system"});
    create(
        "src",
        &json!({"apiVersion": "stork.libopenstorage.org/v1alpha1", "kind": "MigrationSchedule", "metadata": metadata, "spec": spec}),
    )?;
    await_run("first")?;

    // Generations would miss a ConfigMap, and versions would count a controller's status.
    let writes = || {
        kubectl(&format!(
            "--context dst get {KINDS} -n shop --show-managed-fields -o jsonpath={{.items[*].metadata.managedFields[?(@.manager==\"drover\")].time}}"
        ))
    };
    let (before, mut slowest, mut most_sent) = (writes()?, 0.0_f64, 0);
    ensure!(before.split(' ').count() >= 5 * APPLICATIONS, "the objects have not all arrived");
    for round in 0..ROUNDS {
        let start = Instant::now();
        kubectl(&format!(
            "annotate migrationschedule shop -n kube-system --overwrite drover.io/run-now={round}"
        ))?;
        let summary = await_run(&round.to_string())?;
        println!("{:.1} s, for {} objects", start.elapsed().as_secs_f64(), summary["totalNumberOfResources"]);
        slowest = slowest.max(start.elapsed().as_secs_f64());
        most_sent = most_sent.max(summary["totalBytesMigrated"].as_u64().unwrap_or(u64::MAX));
    }
    let (after, mut goals) = (writes()?, Goals::default());
    let rewritten = before.split(' ').zip(after.split(' ')).filter(|(before, after)| before != after).count();
    goals.check(slowest <= 15.0, format_args!("the slowest idle pass: {slowest:.1} s (goal 15)"));
    goals.check(most_sent < 1 << 20, format_args!("volume data sent: {most_sent} bytes (goal 1 MiB)"));
    goals.check(rewritten == 0, format_args!("application objects rewritten: {rewritten} (goal 0)"));
    goals.finish()
}

/// The first runs, on the claim.
fn application(index: usize) -> [Value; 5] {
    let name = format!("app-{index}");
    let object = |version: &str, kind: &str, mut body: Value| {
        (body["apiVersion"], body["kind"]) = (version.into(), kind.into());
        body["metadata"] = json!({"name": name, "namespace": "shop"});
        body
    };
    let container = json!({"name": "app", "image": "lab.local/busybox:1", "volumeMounts": [{"name": "data", "mountPath": "/data"}]});
    let volume = if index == 0 {
        json!({"name": "data", "persistentVolumeClaim": {"claimName": "data"}})
    } else {
        json!({"name": "data", "configMap": {"name": name}})
    };
    let template = json!({"metadata": {"labels": {"app": name}}, "spec": {"containers": [container], "volumes": [volume]}});
    let workload = json!({"replicas": u8::from(index == 0), "selector": {"matchLabels": {"app": name}}, "template": template});
    [
        object("v1", "ServiceAccount", json!({})),
        object("v1", "ConfigMap", json!({"data": {"setting": name}})),
        object("v1", "Secret", json!({"stringData": {"password": name}})),
        object("v1", "Service", json!({"spec": {"selector": {"app": name}, "ports": [{"port": 80}]}})),
        object("apps/v1", "Deployment", json!({"spec": workload})),
    ]
}

/// Gives the summary of the run that answers this request.
fn await_run(request: &str) -> Result<Value> {
    loop {
        let runs: Value = serde_json::from_str(&kubectl("get migrations -n kube-system -o json")?)?;
        let is_it = |run: &&Value| {
            run["metadata"]["annotations"]["drover.io/run-now"].as_str().unwrap_or("first") == request
        };
        if let Some(run) = runs["items"].as_array().into_iter().flatten().find(is_it) {
            let name = run["metadata"]["name"].as_str().unwrap_or_default();
            let wait = format!(
                "wait migration/{name} -n kube-system --for jsonpath={{.status.stage}}=Final --timeout 10m -o json"
            );
            let mut ended: Value = serde_json::from_str(&kubectl(&wait)?)?;
            ensure!(ended["status"]["status"] == "Successful", "{}", ended["status"]["reason"]);
            return Ok(ended["status"]["summary"].take());
        }
    }
}
