//! How long 1,000 one-Job wrappers take to dispatch, beside plain requests that make the same Jobs
//! and write one status each; and how soon a Job's completion shows.
//!
//! `benches/run appwrappers` starts the lab and runs this.

#[path = "common/background.rs"]
mod background;
#[path = "common/cluster.rs"]
mod cluster;
mod common;
#[path = "common/memory.rs"]
mod memory;
#[path = "common/program.rs"]
mod program;
#[path = "common/watch.rs"]
mod watch;

use std::pin::pin;
use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result};
use background::Background;
use cluster::{AT_ONCE, connect, post_all, settle};
use common::{DROVER, Goals};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::{Api, DynamicObject, Patch, PatchParams};
use kube::runtime::{WatchStreamExt, watcher};
use serde_json::{Value, json};
use watch::{api, await_all};

const WRAPPERS: usize = 1000;
const ROUNDS: usize = 3;
const COMPLETIONS: usize = 20;
/// Wrappers wait for this resource, so that all exist before the first is dispatched.
const GATE: &str = "bench.test/gate";

#[tokio::main]
async fn main() -> Result<()> {
    let client = connect("src").await?;
    let mut daemon = Command::new(DROVER);
    daemon.arg("daemon").env("DROVER_APPWRAPPERS__SELECTOR", "!floor").stderr(Stdio::null());
    let daemon = Background(daemon.spawn()?);
    program::run("kubectl", ["wait", "crd/appwrappers.workload.codeflare.dev", "--for=create"])?;

    let (mut floors, mut runs) = (Vec::new(), Vec::new());
    for round in 0..ROUNDS {
        for is_floor in [round % 2 == 0, round % 2 == 1] {
            let namespace = format!("{}-{round}", if is_floor { "floor" } else { "drover" });
            fill(&client, &namespace, is_floor).await?;
            settle().await?;
            let start = Instant::now();
            if is_floor {
                floor(&client, &namespace).await?;
                floors.push(start.elapsed().as_secs_f64());
            } else {
                open_gate(&client, (round + 1) * WRAPPERS).await?;
                // A wrapper's status is written before its Job is made.
                await_all(jobs(&client, &namespace), WRAPPERS, |_| true).await?;
                runs.push(start.elapsed().as_secs_f64());
            }
        }
        println!("round {round}: floor {:.1} s, Drover {:.1} s", floors[round], runs[round]);
    }
    settle().await?;
    let mut slowest: f64 = 0.0;
    for index in 0..COMPLETIONS {
        slowest = slowest.max(complete(&client, "drover-0", &name(index)).await?);
    }

    let ratio = runs.iter().sum::<f64>() / floors.iter().sum::<f64>();
    let (memory, mut goals) =
        (memory::peak_mib(&daemon.0).context("the daemon has ended")?, Goals::default());
    goals.check(ratio <= 1.5, format_args!("time: {ratio:.2} times the floor (goal 1.5)"));
    goals.check(
        memory <= 150.0,
        format_args!("peak memory, with {} wrappers: {memory:.0} MiB (goal 150)", ROUNDS * WRAPPERS),
    );
    goals
        .check(slowest <= 1.0, format_args!("slowest of {COMPLETIONS} completions: {slowest:.2} s (goal 1)"));
    goals.finish()
}

fn name(index: usize) -> String {
    format!("job-{index}")
}

fn job(name: &str) -> Value {
    let container = json!({"name": "main", "image": "lab.local/busybox:1"});
    let spec = json!({"template": {"spec": {"restartPolicy": "Never", "containers": [container]}}});
    json!({"apiVersion": "batch/v1", "kind": "Job", "metadata": {"name": name}, "spec": spec})
}

fn jobs(client: &Client, namespace: &str) -> Api<DynamicObject> {
    api(client, namespace, "batch", "v1", "Job")
}

fn wrappers(client: &Client, namespace: &str) -> Api<DynamicObject> {
    api(client, namespace, "workload.codeflare.dev", "v1beta1", "AppWrapper")
}

async fn fill(client: &Client, namespace: &str, is_floor: bool) -> Result<()> {
    post_all(
        client,
        [("/api/v1/namespaces".to_owned(), json!({"metadata": {"name": namespace}}))].into_iter(),
    )
    .await?;
    let wrapper = |name: String| {
        let pods = json!([{"replicas": 1, "requests": {GATE: 1}}]);
        let item = json!({"generictemplate": job(&name), "completionstatus": "Complete", "custompodresources": pods});
        let wrapper = json!({
            "apiVersion": "workload.codeflare.dev/v1beta1",
            "kind": "AppWrapper",
            "metadata": {"name": name, "labels": is_floor.then(|| json!({"floor": "true"}))},
            "spec": {"resources": {"GenericItems": [item]}},
        });
        (format!("/apis/workload.codeflare.dev/v1beta1/namespaces/{namespace}/appwrappers"), wrapper)
    };
    post_all(client, (0..WRAPPERS).map(name).map(wrapper)).await
}

async fn floor(client: &Client, namespace: &str) -> Result<()> {
    let (jobs, wrappers) = (jobs(client, namespace), wrappers(client, namespace));
    let status = Patch::Merge(json!({"status": {"state": "Running", "canrun": true}}));
    let dispatch = async |name: String| {
        wrappers.patch_status(&name, &PatchParams::default(), &status).await?;
        jobs.create(&Default::default(), &serde_json::from_value(job(&name))?).await?;
        Ok::<_, anyhow::Error>(())
    };
    let requests = stream::iter(0..WRAPPERS).map(name).map(Ok).try_for_each_concurrent(AT_ONCE, dispatch);
    tokio::try_join!(requests, await_all(jobs.clone(), WRAPPERS, |_| true)).map(drop)
}

/// The lab has no kubelet here, so the node is only its object, and pods stay pending.
async fn open_gate(client: &Client, room: usize) -> Result<()> {
    let nodes: Api<k8s_openapi::api::core::v1::Node> = Api::all(client.clone());
    let status =
        json!({"allocatable": {GATE: room.to_string()}, "conditions": [{"type": "Ready", "status": "True"}]});
    if nodes.get_opt("gate").await?.is_some() {
        nodes.delete("gate", &Default::default()).await?;
    }
    nodes
        .create(
            &Default::default(),
            &serde_json::from_value(json!({"metadata": {"name": "gate"}, "status": status}))?,
        )
        .await?;
    nodes.patch("gate", &PatchParams::default(), &Patch::Merge(json!({"spec": {"taints": null}}))).await?;
    Ok(())
}

/// Has a Job's pod succeed, and returns the seconds from the Job showing that to its wrapper showing it.
async fn complete(client: &Client, namespace: &str, name: &str) -> Result<f64> {
    let pods = api(client, namespace, "", "v1", "Pod");
    let own = pods.list(&kube::api::ListParams::default().labels(&format!("job-name={name}"))).await?;
    let pod = own.items.first().and_then(|pod| pod.metadata.name.clone()).context("the Job has no pod")?;
    let only = || watcher::Config::default().fields(&format!("metadata.name={name}"));
    let when = async |api, is_done: fn(&Value) -> bool| {
        let changes = watcher(api, only()).applied_objects();
        pin!(
            changes.try_filter(|object: &DynamicObject| std::future::ready(is_done(&object.data["status"])))
        )
        .try_next()
        .await?;
        Ok::<_, anyhow::Error>(Instant::now())
    };
    let succeed = async {
        let succeeded = Patch::Merge(json!({"status": {"phase": "Succeeded"}}));
        Ok(pods.patch_status(&pod, &PatchParams::default(), &succeeded).await?)
    };
    let (job, wrapper, _) = tokio::try_join!(
        when(jobs(client, namespace), |status| status["completionTime"].is_string()),
        when(wrappers(client, namespace), |status| status["state"] == "Completed"),
        succeed,
    )?;
    Ok(wrapper.saturating_duration_since(job).as_secs_f64())
}
