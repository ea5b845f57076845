//! How long 5,000 objects take to migrate, beside the same objects sent as plain POSTs.
//!
//! `benches/run objects` starts the lab and runs this.

#[path = "common/background.rs"]
mod background;
#[path = "common/clock.rs"]
mod clock;
#[path = "common/cluster.rs"]
mod cluster;
mod common;
#[path = "common/latency.rs"]
mod latency;
#[path = "common/memory.rs"]
mod memory;
#[path = "common/program.rs"]
mod program;

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use background::Background;
use clock::seconds;
use cluster::{Post, connect, post_all, settle};
use common::{DROVER, Goals};
use kube::Client;
use program::run;
use serde_json::json;

const NAMESPACES: usize = 10;
const APPLICATIONS: usize = 100;
const ROUNDS: usize = 3;
const FAR: Duration = Duration::from_millis(50);
const GOAL_RATIO: f64 = 1.05;
const GOAL_UNCHANGED: f64 = 0.15;
const GOAL_FAR: f64 = 1.5;
const GOAL_MIB: f64 = 100.0;

#[tokio::main]
async fn main() -> Result<()> {
    let (source, destination) = (connect("src").await?, connect("dst").await?);
    let daemon = Background(Command::new(DROVER).arg("daemon").stderr(Stdio::null()).spawn()?);
    populate(&source, "app").await?;
    run(DROVER, ["pair", "dst", "--to", "dst", "-n", "kube-system"])?;

    let (mut floors, mut runs) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        // The destination slows as it fills, so the two take turns at going first.
        for is_floor in [round % 2 == 0, round % 2 == 1] {
            settle().await?;
            let start = Instant::now();
            if is_floor {
                populate(&destination, &format!("floor{round}")).await?;
                floors.push(start.elapsed().as_secs_f64());
            } else {
                migrate("dst", &format!("copy{round}"), "5000 of 5000 objects")?;
                runs.push(start.elapsed().as_secs_f64());
            }
        }
        println!("round {round}: floor {:.1} s, Drover {:.1} s", floors[round], runs[round]);
    }
    settle().await?;
    let before = versions()?;
    let unchanged = seconds(|| migrate("dst", "copy0", "5000 unchanged"))?;
    let rewritten = before.lines().zip(versions()?.lines()).filter(|(before, after)| before != after).count();

    let server = format!("--server=https://{}", latency::distant("10.77.0.2:6443", FAR).await?);
    run(DROVER, ["pair", "far", "--to", "dst", "-n", "kube-system", &server, "--tls-server-name=10.77.0.2"])?;
    // The delayed one goes last, so that the destination's filling counts against it.
    let mut times = [0.0; 2];
    for (time, pair) in times.iter_mut().zip(["far", "dst"]).rev() {
        settle().await?;
        *time = seconds(|| migrate(pair, pair, "5000 of 5000 objects"))?;
    }
    let [far, near] = times;

    let ratio = runs.iter().sum::<f64>() / floors.iter().sum::<f64>();
    let (memory, mut goals) =
        (memory::peak_mib(&daemon.0).context("the daemon has ended")?, Goals::default());
    goals.check(ratio <= GOAL_RATIO, format_args!("time: {ratio:.2} times the floor (goal {GOAL_RATIO})"));
    let share = unchanged / floors[0];
    goals.check(
        share <= GOAL_UNCHANGED,
        format_args!("unchanged: {unchanged:.1} s, {share:.2} of the first floor (goal {GOAL_UNCHANGED})"),
    );
    goals.check(rewritten == 0, format_args!("unchanged: {rewritten} objects written (goal 0)"));
    goals.check(
        far / near <= GOAL_FAR,
        format_args!(
            "{FAR:?} away: {far:.1} s against {near:.1} s, {:.2} times (goal {GOAL_FAR})",
            far / near
        ),
    );
    goals.check(memory <= GOAL_MIB, format_args!("peak memory: {memory:.0} MiB (goal {GOAL_MIB})"));
    goals.finish()
}

async fn populate(cluster: &Client, prefix: &str) -> Result<()> {
    let names = || (0..NAMESPACES).map(|index| format!("{prefix}-{index}"));
    let namespace = |name| ("/api/v1/namespaces".to_owned(), json!({"metadata": {"name": name}}));
    post_all(cluster, names().map(namespace)).await?;
    let applications = |name: String| (0..APPLICATIONS).flat_map(move |index| application(&name, index));
    post_all(cluster, names().flat_map(applications)).await
}

/// Its Deployment has no replicas, as a parked one has none.
fn application(namespace: &str, index: usize) -> [Post; 5] {
    let name = format!("app-{index}");
    let labels = json!({"app": name});
    let container = json!({
        "name": "main",
        "image": "lab.local/busybox:1",
        "envFrom": [{"configMapRef": {"name": name}}, {"secretRef": {"name": name}}],
    });
    let template = json!({"metadata": {"labels": labels}, "spec": {"serviceAccountName": name, "containers": [container]}});
    let deployment =
        json!({"spec": {"replicas": 0, "selector": {"matchLabels": labels}, "template": template}});
    [
        ("api/v1", "serviceaccounts", json!({})),
        ("api/v1", "configmaps", json!({"data": {"settings": "x".repeat(1000)}})),
        ("api/v1", "secrets", json!({"stringData": {"password": "y".repeat(32)}})),
        ("api/v1", "services", json!({"spec": {"selector": labels, "ports": [{"port": 80}]}})),
        ("apis/apps/v1", "deployments", deployment),
    ]
    .map(|(group, resource, mut body)| {
        body["metadata"] = json!({"name": name, "labels": labels});
        (format!("/{group}/namespaces/{namespace}/{resource}"), body)
    })
}

/// Each object of the first copy, and its version.
fn versions() -> Result<String> {
    let list = |index| {
        let arguments = format!(
            "get sa,cm,secret,svc,deploy --context=dst --namespace=copy0-{index} --output=custom-columns=:.metadata.uid,:.metadata.resourceVersion"
        );
        run("kubectl", arguments.split(' '))
    };
    (0..NAMESPACES).map(list).collect()
}

fn migrate(pair: &str, prefix: &str, expected: &str) -> Result<()> {
    let mut arguments = Vec::from(["migrate", "--pair", pair, "--namespace=kube-system"].map(String::from));
    for index in 0..NAMESPACES {
        arguments.extend([format!("app-{index}"), format!("--map-namespace=app-{index}={prefix}-{index}")]);
    }
    let output = run(DROVER, arguments)?;
    ensure!(output.contains(expected), "expected {expected:?} in: {output}");
    Ok(())
}
