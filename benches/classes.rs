//! How long 1,000 claims take to change class, beside their three writes each as plain requests.
//!
//! `benches/run classes` starts the lab and runs this.

#[path = "common/background.rs"]
mod background;
#[path = "common/cluster.rs"]
mod cluster;
mod common;
#[path = "../tests/csi/mod.rs"]
mod csi;
#[path = "common/memory.rs"]
mod memory;
#[path = "common/watch.rs"]
mod watch;

use std::process::{Command, Stdio};
use std::time::Instant;

use anyhow::{Context, Result, ensure};
use background::Background;
use cluster::{AT_ONCE, connect, post_all, settle};
use common::{DROVER, Goals};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::api::{DynamicObject, ListParams};
use serde_json::{Value, json};
use watch::{api, await_all};

const CLAIMS: usize = 1000;
const ROUNDS: usize = 3;
const DRIVER: &str = "bench.csi.test";
const CONTROLLER_MODIFIES: u64 = 14;

#[tokio::main]
async fn main() -> Result<()> {
    let (client, directory) = (connect("src").await?, tempfile::tempdir()?);
    let socket = directory.path().join("csi.sock");
    let _driver = csi::serve(&socket, async |method, request| {
        let introduction = csi::introduce(&method, DRIVER, &[CONTROLLER_MODIFIES], &[]);
        let is_known = request.text(1).starts_with("volume-");
        introduction.or(is_known.then(csi::Fields::default)).map(Ok)
    });
    fill(&client).await?;

    let (mut floor, mut ours, mut with_events, mut memory) = (0.0, 0.0, 0.0, 0.0_f64);
    for turn in 0..2 * ROUNDS {
        // Every claim asks first, so that the asking is in neither time.
        let class = format!("class-{turn}");
        let ask = json!({"spec": {"volumeAttributesClassName": class}});
        for_each_claim(async |index| patch(&client, claim_url(index), &ask).await).await?;
        settle().await?;
        let has_changed =
            |claim: &DynamicObject| claim.data["status"]["currentVolumeAttributesClassName"] == class;
        let changed =
            await_all(api(&client, "default", "", "v1", "PersistentVolumeClaim"), CLAIMS, has_changed);
        let start = Instant::now();
        if matches!(turn % 4, 0 | 3) {
            tokio::try_join!(
                for_each_claim(async |index| write_plainly(&client, index, &class).await),
                changed
            )?;
            floor += start.elapsed().as_secs_f64();
            println!("floor {:.1} s", start.elapsed().as_secs_f64());
            continue;
        }
        let mut resizer = Command::new(DROVER);
        let resizer = Background(
            resizer.arg("resizer").arg("--csi-address").arg(&socket).stderr(Stdio::null()).spawn()?,
        );
        changed.await?;
        let done = start.elapsed().as_secs_f64();
        await_events(&client, &class).await?;
        (ours, with_events) = (ours + done, with_events + start.elapsed().as_secs_f64());
        memory = memory.max(memory::peak_mib(&resizer.0).context("the resizer has ended")?);
        println!("Drover {done:.1} s, and its last event at {:.1} s", start.elapsed().as_secs_f64());
    }

    let (ratio, mut goals) = (ours / floor, Goals::default());
    goals.check(ratio <= 1.5, format_args!("time: {ratio:.2} times the floor (goal 1.5)"));
    println!("       until the last of the two events for each: {:.2} times", with_events / floor);
    goals.check(memory <= 64.0, format_args!("peak memory: {memory:.0} MiB (goal 64)"));
    goals.finish()
}

fn claim_url(index: usize) -> String {
    format!("/api/v1/namespaces/default/persistentvolumeclaims/claim-{index}")
}

async fn for_each_claim(work: impl AsyncFn(usize) -> Result<()>) -> Result<()> {
    stream::iter(0..CLAIMS).map(Ok).try_for_each_concurrent(AT_ONCE, |index| work(index)).await
}

async fn patch(client: &Client, url: String, body: &Value) -> Result<()> {
    let request = http::Request::patch(url).header("content-type", "application/strategic-merge-patch+json");
    client.request_text(request.body(body.to_string().into_bytes())?).await?;
    Ok(())
}

async fn write_plainly(client: &Client, index: usize, class: &str) -> Result<()> {
    let status = format!("{}/status", claim_url(index));
    let state = json!({"status": "InProgress", "targetVolumeAttributesClassName": class});
    let conditions = json!([{"type": "ModifyingVolume", "status": "True"}]);
    patch(
        client,
        status.clone(),
        &json!({"status": {"modifyVolumeStatus": state, "conditions": conditions}}),
    )
    .await?;
    let volume = format!("/api/v1/persistentvolumes/volume-{index}");
    patch(client, volume, &json!({"spec": {"volumeAttributesClassName": class}})).await?;
    let settled =
        json!({"currentVolumeAttributesClassName": class, "modifyVolumeStatus": null, "conditions": null});
    patch(client, status, &json!({"status": settled})).await
}

async fn fill(client: &Client) -> Result<()> {
    let class = |turn| {
        let class = json!({"metadata": {"name": format!("class-{turn}")}, "driverName": DRIVER, "parameters": {"iops": "1"}});
        ("/apis/storage.k8s.io/v1/volumeattributesclasses".to_owned(), class)
    };
    post_all(client, (0..2 * ROUNDS).map(class)).await?;
    let (modes, size) = (json!(["ReadWriteOnce"]), json!({"storage": "1Gi"}));
    let volume = |index| {
        let name = format!("volume-{index}");
        let spec =
            json!({"accessModes": modes, "capacity": size, "csi": {"driver": DRIVER, "volumeHandle": name}});
        ("/api/v1/persistentvolumes".to_owned(), json!({"metadata": {"name": name}, "spec": spec}))
    };
    post_all(client, (0..CLAIMS).map(volume)).await?;
    let claim = |index| {
        let volume = format!("volume-{index}");
        let spec = json!({"accessModes": modes, "resources": {"requests": size}, "storageClassName": "", "volumeName": volume});
        let claim = json!({"metadata": {"name": format!("claim-{index}")}, "spec": spec});
        ("/api/v1/namespaces/default/persistentvolumeclaims".to_owned(), claim)
    };
    post_all(client, (0..CLAIMS).map(claim)).await?;
    let is_bound = |claim: &DynamicObject| claim.data["status"]["phase"] == "Bound";
    await_all(api(client, "default", "", "v1", "PersistentVolumeClaim"), CLAIMS, is_bound).await
}

async fn await_events(client: &Client, class: &str) -> Result<()> {
    let events = api(client, "default", "", "v1", "Event");
    let is_about_it =
        |event: &DynamicObject| event.data["message"].as_str().is_some_and(|text| text.ends_with(class));
    await_all(events.clone(), 2 * CLAIMS, is_about_it).await?;
    let failures = events.list(&ListParams::default().fields("reason=VolumeModifyFailed")).await?;
    ensure!(failures.items.is_empty(), "some attempts failed");
    Ok(())
}
