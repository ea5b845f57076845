//! How long a survey of 200 namespaces and 50,000 objects takes, beside `kubectl get` of the same objects.
//!
//! `benches/run survey` starts the lab and runs this. An argument gives another even number of namespaces.

#[path = "common/clock.rs"]
mod clock;
#[path = "common/cluster.rs"]
mod cluster;
mod common;
#[path = "common/memory.rs"]
mod memory;
#[path = "common/program.rs"]
mod program;

use std::io::Read;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};
use clock::seconds;
use cluster::{Post, connect, post_all, settle};
use common::{DROVER, Goals};
use program::run;
use serde_json::{Value, json};

const NAMESPACES: usize = 200;
const APPLICATIONS: usize = 50;
const KINDS: &str = "serviceaccounts,configmaps,secrets,services,deployments";
const OBJECTS: usize = APPLICATIONS * 5;
const ROUNDS: usize = 3;
const GOAL_RATIO: f64 = 1.0;
const GOAL_MIB: f64 = 256.0;

#[tokio::main]
async fn main() -> Result<()> {
    let count = std::env::args().skip(1).find_map(|argument| argument.parse().ok()).unwrap_or(NAMESPACES);
    let source = connect("src").await?;
    let namespace =
        |index| ("/api/v1/namespaces".to_owned(), json!({"metadata": {"name": format!("app-{index}")}}));
    post_all(&source, (0..count).map(namespace)).await?;
    let applications = |home| (0..APPLICATIONS).flat_map(move |index| application(home, index));
    post_all(&source, (0..count).flat_map(applications)).await?;

    let (mut floor, mut time, mut memory) = (0.0, 0.0, 0.0_f64);
    for round in 0..ROUNDS {
        settle().await?;
        let listing = seconds(|| list(count))?;
        settle().await?;
        let surveying = seconds(|| survey(count).map(|peak| memory = memory.max(peak)))?;
        println!("round {round}: kubectl {listing:.1} s, Drover {surveying:.1} s");
        (floor, time) = (floor + listing, time + surveying);
    }
    let (ratio, mut goals) = (time / floor, Goals::default());
    goals.check(ratio <= GOAL_RATIO, format_args!("time: {ratio:.2} times kubectl's (goal {GOAL_RATIO})"));
    goals.check(memory <= GOAL_MIB, format_args!("peak memory: {memory:.0} MiB (goal {GOAL_MIB})"));
    goals.finish()
}

/// Namespaces call each other in twos, and every Secret names a Service of the first.
fn application(home: usize, index: usize) -> [Post; 5] {
    let (name, other) = (format!("app-{index}"), home ^ 1);
    let labels = json!({"app": name});
    let container = json!({
        "name": "main",
        "image": "lab.local/busybox:1",
        "env": [{"name": "PEER", "value": format!("http://{name}.app-{other}.svc:80")}],
        "envFrom": [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"serviceAccountName": name, "containers": [container]}});
    let settings: String = (0..40).map(|line| format!("cache.level-{line}.size = {line}00\n")).collect();
    [
        ("api/v1", "serviceaccounts", json!({})),
        ("api/v1", "configmaps", json!({"data": {"settings": settings}})),
        ("api/v1", "secrets", json!({"stringData": {"url": "postgres://app:password@app-0.app-0:5432/app"}})),
        ("api/v1", "services", json!({"spec": {"selector": labels, "ports": [{"port": 80}]}})),
        (
            "apis/apps/v1",
            "deployments",
            json!({"spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}}),
        ),
    ]
    .map(|(group, resource, mut body)| {
        body["metadata"] = json!({"name": name, "labels": labels});
        (format!("/{group}/namespaces/app-{home}/{resource}"), body)
    })
}

/// As a table, which is kubectl's fastest way, and only of the five kinds.
fn list(count: usize) -> Result<()> {
    let lines = run("kubectl", ["get", KINDS, "--all-namespaces"])?.lines().count();
    ensure!(lines >= count * OBJECTS, "kubectl listed only {lines}");
    Ok(())
}

/// Gives its peak memory.
fn survey(count: usize) -> Result<f64> {
    let mut process =
        Command::new(DROVER).args(["survey", "-A", "-o", "json"]).stdout(Stdio::piped()).spawn()?;
    let (mut output, mut json) = (process.stdout.take().context("it has no output")?, vec![0]);
    // It has done its work by its first byte, and has more to write than a pipe holds.
    output.read_exact(&mut json)?;
    let peak = memory::peak_mib(&process).context("it ended before it was measured")?;
    output.read_to_end(&mut json)?;
    ensure!(process.wait()?.success(), "the survey failed");

    let survey: Value = serde_json::from_slice(&json)?;
    let all = |list: &str| survey[list].as_array().into_iter().flatten();
    let whole = all("namespaces").filter(|namespace| namespace["objects"] == OBJECTS).count();
    let calls = all("dependencies").count();
    ensure!(
        whole == count && calls == (2 * count - 1) * APPLICATIONS,
        "it found {whole} namespaces and {calls} calls"
    );
    Ok(peak)
}
