//! 200 migrations at once, 50 of them with a volume.

use std::cell::Cell;
use std::collections::HashSet;
use std::pin::pin;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures::TryStreamExt;
use jiff::Timestamp;
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kube::runtime::watcher::{self, Event, watcher};
use serde_json::json;

use crate::cluster::{post_all, settle};
use crate::common::Goals;
use crate::site::{Site, has_ended, metric, migration, scrape};
use crate::{GOAL_MIB, watch};

const RUNS: usize = 200;
const VOLUMES: usize = 50;
const OBJECTS: usize = 25;
const VOLUME_BYTES: usize = 8 << 20;

pub async fn measure(site: &Site, goals: &mut Goals) -> Result<()> {
    let namespaces = site.populate("crowd", RUNS, OBJECTS).await?;
    for namespace in namespaces.iter().step_by(RUNS / VOLUMES) {
        add_volume(site, namespace).await?;
    }
    settle().await?;

    let (start, receivers, applies) = (Instant::now(), Cell::new(0), Cell::new(0f64));
    let work = async {
        post_all(&site.source, namespaces.iter().map(|name| migration(name, json!({"namespaces": [name]}))))
            .await?;
        watch::await_all(site.migrations(), RUNS, has_ended).await
    };
    tokio::select! {
        outcome = work => outcome?,
        outcome = count_receivers(site, &receivers) => outcome?,
        outcome = sample_applies(&applies) => outcome?,
    }
    let seconds = start.elapsed().as_secs_f64();

    let statuses: Vec<_> = site
        .migrations()
        .list(&Default::default())
        .await?
        .into_iter()
        .map(|mut run| run.data["status"].take())
        .collect();
    let succeeded = statuses.iter().filter(|status| status["status"] == "Successful").count();
    let copied = statuses
        .iter()
        .filter(|status| status["summary"]["totalBytesMigrated"].as_u64() >= Some(VOLUME_BYTES as u64))
        .count();
    let moment = |status: &serde_json::Value, field: &str| status[field].as_str()?.parse::<Timestamp>().ok();
    let spans: Vec<_> = statuses
        .iter()
        .filter_map(|status| {
            Some(moment(status, "startTimestamp")?..moment(status, "resourceMigrationFinishTimestamp")?)
        })
        .collect();
    let at_work = spans
        .iter()
        .map(|one| spans.iter().filter(|span| span.contains(&one.start)).count())
        .max()
        .unwrap_or_default();

    let (memory, receivers, applies) = (site.peak_mib()?, receivers.get(), applies.get());
    goals.check(
        (succeeded, copied) == (RUNS, VOLUMES),
        format_args!("{succeeded} of {RUNS} Successful, with {copied} volumes, in {seconds:.0} s"),
    );
    goals.check(
        (1..=16).contains(&at_work) && (1..=8).contains(&receivers) && (1.0..=32.0).contains(&applies),
        format_args!(
            "at most {at_work} runs, {receivers} volumes and {applies} applies at once (limits 16, 8 and 32)"
        ),
    );
    goals.check(memory <= GOAL_MIB, format_args!("peak memory: {memory:.0} MiB (goal {GOAL_MIB})"));
    Ok(())
}

async fn add_volume(site: &Site, namespace: &str) -> Result<()> {
    let spec = json!({"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}});
    let url = format!("/api/v1/namespaces/{namespace}/persistentvolumeclaims");
    post_all(&site.source, [(url, json!({"metadata": {"name": "data"}, "spec": spec}))].into_iter()).await?;
    let claims = watch::api(&site.source, namespace, "", "v1", "PersistentVolumeClaim");
    watch::await_all(claims.clone(), 1, |claim| claim.data["status"]["phase"] == "Bound").await?;
    let (claim, mut bytes) = (claims.get("data").await?, vec![0; VOLUME_BYTES]);
    fastrand::fill(&mut bytes);
    let (state, volume) =
        (std::env::var("LAB_STATE")?, claim.data["spec"]["volumeName"].as_str().unwrap_or_default());
    Ok(std::fs::write(format!("{state}/src/root/var/lib/volumes/{volume}/file"), bytes)?)
}

/// As the destination sees them.
async fn count_receivers(site: &Site, most: &Cell<usize>) -> Result<()> {
    let (mut events, mut alive) = (
        pin!(watcher(Api::<Pod>::all(site.destination.clone()), watcher::Config::default())),
        HashSet::new(),
    );
    while let Some(event) = events.try_next().await? {
        match event {
            Event::Apply(pod) if pod.metadata.deletion_timestamp.is_none() => alive.insert(pod.metadata.uid),
            Event::Apply(pod) | Event::Delete(pod) => alive.remove(&pod.metadata.uid),
            _ => continue,
        };
        most.set(most.get().max(alive.len()));
    }
    bail!("the watch ended")
}

async fn sample_applies(most: &Cell<f64>) -> Result<()> {
    loop {
        tokio::time::sleep(Duration::from_secs(1)).await;
        let metrics = tokio::task::spawn_blocking(scrape).await??;
        most.set(most.get().max(metric(&metrics, "drover_permits_in_use{limit=\"applies\"}")?));
    }
}
