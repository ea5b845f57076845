//! A plan of 200 namespaces, each with a running pod and a volume, through three kills of the daemon.

use std::cell::RefCell;
use std::collections::{BTreeSet, HashMap};
use std::path::PathBuf;
use std::pin::pin;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};
use futures::{TryStreamExt, stream};
use k8s_openapi::api::apps::v1::Deployment;
use k8s_openapi::api::core::v1::PersistentVolumeClaim;
use kube::api::DynamicObject;
use kube::runtime::wait::await_condition;
use kube::runtime::{WatchStreamExt, watcher};
use kube::{Api, Client, ResourceExt};
use serde_json::{Value, json};

use crate::cluster::{Post, post_all};
use crate::common::Goals;
use crate::site::{ADDRESS, Site, start_daemon};
use crate::watch;

const NAMESPACES: usize = 200;
const PER_GROUP: usize = 4;
const PER_WAVE: usize = 10;
const MAX_DOWN: usize = 1;
/// How many more groups are moved alone, for comparison.
const ALONE: usize = 3;
const KILLS: usize = 3;
const OBJECTS: usize = 10;
const VOLUME_BYTES: usize = 1 << 20;
const PLANS: &str = "/apis/drover.io/v1alpha1/namespaces/kube-system/migrationplans";

/// What the clusters themselves show, whatever Drover says.
#[derive(Default)]
struct Witness {
    /// By namespace: whether it is serving at the source, and on the destination.
    serving: HashMap<String, [bool; 2]>,
    most_down: usize,
}

pub async fn measure(mut site: Site, goals: &mut Goals) -> Result<()> {
    let count = std::env::args().nth(2).map_or(Ok(NAMESPACES), |given| given.parse())?;
    let all = site.populate("app", count + ALONE * PER_GROUP, OBJECTS).await?;
    let contents = start_applications(&site.source, &all).await?;
    let (planned, others) = all.split_at(count);

    let mut alone = Vec::new();
    for group in others.chunks(PER_GROUP) {
        let (_, status) = site.migrate(&group[0], json!({"namespaces": group, "cutover": true})).await?;
        alone.extend(status["cutover"]["downtimeSeconds"].as_f64());
    }

    let (start, witness, clusters) =
        (Instant::now(), RefCell::default(), [site.source.clone(), site.destination.clone()]);
    post_all(&site.source, [plan(planned)].into_iter()).await?;
    let status = tokio::select! {
        status = see_out(&mut site, count / PER_GROUP) => status?,
        error = observe(&clusters, planned, &witness) => return error,
    };
    let (minutes, Witness { serving, most_down }) = (start.elapsed().as_secs_f64() / 60.0, witness.take());

    let copies = volumes(&site.destination, "dst").await?;
    let has_arrived = |name: &&String| {
        let copy = copies.get(*name).and_then(|volume| std::fs::read(volume.join("file")).ok());
        serving[*name] == [false, true] && copy.as_ref() == contents.get(*name)
    };
    let arrived = planned.iter().filter(has_arrived).count();
    goals.check(
        status["status"] == "Successful" && arrived == count,
        format_args!(
            "{arrived} of {count} namespaces run on their own data, after {minutes:.1} minutes {}",
            status["reason"].as_str().unwrap_or_default()
        ),
    );
    goals.check(
        (1..=MAX_DOWN).contains(&most_down),
        format_args!("at most {most_down} groups were down at once (maxDown {MAX_DOWN})"),
    );
    let groups =
        status["waves"].as_array().into_iter().flatten().flat_map(|wave| wave["groups"].as_array()).flatten();
    let downtimes: Vec<_> = groups.filter_map(|group| group["downtimeSeconds"].as_f64()).collect();
    let (longest, in_the_plan, alone) =
        (downtimes.iter().copied().fold(0.0, f64::max), median(downtimes)?, median(alone)?);
    goals.check(
        in_the_plan <= 2.0 * alone,
        format_args!("median downtime: {in_the_plan:.1} s, against {alone:.1} s alone (goal: twice); the longest was {longest:.1} s"),
    );
    println!(
        "       the last daemon's peak memory: {:.0} MiB; the status: {} KiB",
        site.peak_mib()?,
        status.to_string().len() >> 10
    );
    Ok(())
}

fn plan(namespaces: &[String]) -> Post {
    let groups: Vec<_> =
        namespaces.chunks(PER_GROUP).map(|all| json!({"name": all[0], "namespaces": all})).collect();
    let wave = |(at, groups)| json!({"name": format!("wave-{at}"), "groups": groups});
    let spec = json!({
        "template": {"spec": {"clusterPair": "dst", "cutover": true}},
        "maxDown": MAX_DOWN,
        "waves": Vec::from_iter(groups.chunks(PER_WAVE).enumerate().map(wave)),
    });
    let body = json!({"apiVersion": "drover.io/v1alpha1", "kind": "MigrationPlan", "metadata": {"name": "all"}, "spec": spec});
    (PLANS.to_owned(), body)
}

/// Kills the daemon after each quarter, at a moment when some group is down. Gives the last status.
async fn see_out(site: &mut Site, groups: usize) -> Result<Value> {
    let plans = watch::api(&site.source, "kube-system", "drover.io", "v1alpha1", "MigrationPlan");
    let until = async |done: usize| {
        let is_reached = |plan: Option<&DynamicObject>| {
            let status = plan.map_or(&Value::Null, |plan| &plan.data["status"]);
            let count = |what: &str| status["summary"][what].as_u64().unwrap_or_default() as usize;
            status["conditions"].is_array() || count("done") >= done && count("down") > 0
        };
        anyhow::Ok(await_condition(plans.clone(), "all", is_reached).await?.context("it was deleted")?.data["status"].take())
    };
    for quarter in 1..=KILLS {
        until(groups * quarter / (KILLS + 1)).await?;
        site.daemon.0.kill().and_then(|()| site.daemon.0.wait())?;
        site.daemon = start_daemon(ADDRESS)?;
    }
    until(usize::MAX).await
}

async fn observe(clusters: &[Client; 2], namespaces: &[String], witness: &RefCell<Witness>) -> Result<()> {
    let [source, destination] = [0, 1].map(|side| {
        let deployments = watcher(Api::<Deployment>::all(clusters[side].clone()), Default::default());
        deployments.default_backoff().applied_objects().map_ok(move |deployment| (side, deployment))
    });
    let mut changes = pin!(stream::select(source, destination));
    while let Some((side, deployment)) = changes.try_next().await? {
        let Witness { serving, most_down } = &mut *witness.borrow_mut();
        serving.entry(deployment.namespace().unwrap_or_default()).or_insert([true, false])[side] =
            is_serving(&deployment);
        let is_down = |name: &String| serving.get(name) == Some(&[false, false]);
        *most_down =
            namespaces.chunks(PER_GROUP).filter(|group| group.iter().any(is_down)).count().max(*most_down);
    }
    bail!("the watch ended")
}

fn is_serving(Deployment { spec, status, .. }: &Deployment) -> bool {
    spec.as_ref().is_some_and(|spec| spec.replicas > Some(0))
        && status.as_ref().is_some_and(|status| status.ready_replicas > Some(0))
}

/// Gives each namespace's data.
async fn start_applications(source: &Client, namespaces: &[String]) -> Result<HashMap<String, Vec<u8>>> {
    let claim = json!({"metadata": {"name": "data"}, "spec": {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}});
    let container = json!({
        "name": "main",
        "image": "lab.local/busybox:1",
        "command": ["sh", "-c", "trap exit TERM; sleep infinity & wait"],
        "volumeMounts": [{"name": "data", "mountPath": "/data"}],
    });
    let pod = json!({
        "metadata": {"labels": {"app": "app"}},
        "spec": {"containers": [container], "volumes": [{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]},
    });
    let deployment = json!({"metadata": {"name": "app"}, "spec": {"selector": {"matchLabels": {"app": "app"}}, "template": pod}});
    let posts = |name: &String| {
        [
            (format!("/api/v1/namespaces/{name}/persistentvolumeclaims"), claim.clone()),
            (format!("/apis/apps/v1/namespaces/{name}/deployments"), deployment.clone()),
        ]
    };
    let changes = watcher(Api::<Deployment>::all(source.clone()), Default::default()).applied_objects();
    let (mut changes, mut running) = (pin!(changes), BTreeSet::new());
    // All at once would make the node time out.
    for batch in namespaces.chunks(20) {
        post_all(source, batch.iter().flat_map(posts)).await?;
        while !batch.iter().all(|name| running.contains(name)) {
            let deployment = changes.try_next().await?.context("the watch ended")?;
            running.extend(deployment.namespace().filter(|_| is_serving(&deployment)));
        }
    }
    let fill = |(namespace, volume): (String, PathBuf)| {
        let mut bytes = vec![0; VOLUME_BYTES];
        fastrand::fill(&mut bytes);
        Ok(std::fs::write(volume.join("file"), &bytes).map(|()| (namespace, bytes))?)
    };
    volumes(source, "src").await?.into_iter().map(fill).collect()
}

/// By namespace, as the host sees them.
async fn volumes(cluster: &Client, context: &str) -> Result<HashMap<String, PathBuf>> {
    let state = std::env::var("LAB_STATE")?;
    let claims = Api::<PersistentVolumeClaim>::all(cluster.clone()).list(&Default::default()).await?;
    let place = |claim: PersistentVolumeClaim| {
        Some((
            claim.namespace()?,
            format!("{state}/{context}/root/var/lib/volumes/{}", claim.spec?.volume_name?).into(),
        ))
    };
    Ok(claims.into_iter().filter_map(place).collect())
}

fn median(mut all: Vec<f64>) -> Result<f64> {
    ensure!(!all.is_empty(), "no group has moved");
    all.sort_by(f64::total_cmp);
    Ok(all[all.len() / 2])
}
