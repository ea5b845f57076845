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

const ROUNDS: usize = 3;
const KINDS: &str = "serviceaccounts,configmaps,secrets,services,deployments";

fn main() -> Result<()> {
    let (mut goals, parts) = (Goals::default(), std::env::args().skip(1).collect::<Vec<_>>());
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    run(DROVER, ["pair", "dst", "--to", "dst", "-n", "kube-system"])?;
    if wants("fresh") {
        measure(
            &Standby { name: "fresh", applications: 200, files: 100_000, keeps_movers: false, goal: 15.0 },
            &mut goals,
        )?;
    }
    if wants("kept") {
        measure(
            &Standby { name: "kept", applications: 1, files: 1_000_000, keeps_movers: true, goal: 1.0 },
            &mut goals,
        )?;
    }
    goals.finish()
}

struct Standby {
    name: &'static str,
    applications: usize,
    files: usize,
    keeps_movers: bool,
    /// In seconds.
    goal: f64,
}

fn measure(
    &Standby { name, applications, files, keeps_movers, goal }: &Standby,
    goals: &mut Goals,
) -> Result<()> {
    fill(name, |root| files::many_files(root, files, files::SMALL_SIZE))?;
    run("sync", ["-f", &state()?])?;
    let objects: Vec<_> = (0..applications).flat_map(|index| application(name, index)).collect();
    create("src", &json!({"apiVersion": "v1", "kind": "List", "items": objects}))?;
    kubectl(&format!("rollout status -n {name} deployment/app-0"))?;
    let spec = json!({"template": {"spec": {"clusterPair": "dst", "namespaces": [name], "keepMovers": keeps_movers}}});
    let metadata =
        json!({"name": name, "namespace": "kube-system", "annotations": {"drover.io/run-now": name}});
    create(
        "src",
        &json!({"apiVersion": "stork.libopenstorage.org/v1alpha1", "kind": "MigrationSchedule", "metadata": metadata, "spec": spec}),
    )?;
    await_run(name)?;

    // Generations would miss a ConfigMap, and versions would count a controller's status.
    let writes = || {
        kubectl(&format!(
            "--context dst get {KINDS} -n {name} --show-managed-fields -o jsonpath={{.items[*].metadata.managedFields[?(@.manager==\"drover\")].time}}"
        ))
    };
    let (before, mut slowest, mut most_sent) = (writes()?, 0.0_f64, 0);
    ensure!(before.split(' ').count() >= 5 * applications, "the objects have not all arrived");
    for round in 0..ROUNDS {
        let start = Instant::now();
        kubectl(&format!(
            "annotate migrationschedule {name} -n kube-system --overwrite drover.io/run-now={name}-{round}"
        ))?;
        let summary = await_run(&format!("{name}-{round}"))?;
        println!("{:.1} s, for {} objects", start.elapsed().as_secs_f64(), summary["totalNumberOfResources"]);
        slowest = slowest.max(start.elapsed().as_secs_f64());
        most_sent = most_sent.max(summary["totalBytesMigrated"].as_u64().unwrap_or(u64::MAX));
    }
    let after = writes()?;
    let rewritten = before.split(' ').zip(after.split(' ')).filter(|(before, after)| before != after).count();
    goals.check(
        slowest <= goal,
        format_args!("the slowest idle run over {files} files: {slowest:.1} s (goal {goal})"),
    );
    goals.check(most_sent < 1 << 20, format_args!("volume data sent: {most_sent} bytes (goal 1 MiB)"));
    goals.check(rewritten == 0, format_args!("application objects rewritten: {rewritten} (goal 0)"));
    Ok(())
}

/// The first runs, on the claim.
fn application(namespace: &str, index: usize) -> [Value; 5] {
    let name = format!("app-{index}");
    let object = |version: &str, kind: &str, mut body: Value| {
        (body["apiVersion"], body["kind"]) = (version.into(), kind.into());
        body["metadata"] = json!({"name": name, "namespace": namespace});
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
        let is_it = |run: &&Value| run["metadata"]["annotations"]["drover.io/run-now"] == request;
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
