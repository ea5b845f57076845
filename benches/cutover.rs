//! The gap in an application's writes across a cutover, beside the gap across a plain restart.
//!
//! `benches/run cutover` starts the lab, deploys the daemon, and runs this.

#[path = "common/claims.rs"]
mod claims;
mod common;
#[path = "common/data.rs"]
mod data;
#[path = "common/program.rs"]
mod program;

use std::fs;
use std::io::{Read, Write};
use std::path::Path;
use std::thread::sleep;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use claims::{create, fill, kubectl, state, volume};
use common::{DROVER, Goals};
use program::run;
use serde_json::{Value, json};

/// Both nodes share one kernel, so its uptime is a clock that they agree on.
const LOGGER: &str = "trap exit TERM; read -r id _ </proc/uptime; \
    while :; do read -r now _ </proc/uptime; echo $id $now >>/data/log; sleep 0.02; done";
const SQL_LOGGER: &str = "trap exit TERM; read -r id _ </proc/uptime; while :; do \
    yes \"INSERT INTO log VALUES ($id, extract(epoch FROM clock_timestamp())); SELECT pg_sleep(0.02);\" \
    | psql -h 127.0.0.1 -v ON_ERROR_STOP=1 >/dev/null 2>&1 & wait; sleep 0.02; done";

/// It also rewrites a page of its large file ten times a second.
const PAGES: &str = "while :; do dd if=/dev/urandom of=/data/large bs=8k count=1 seek=$((RANDOM * 16)) conv=notrunc \
    2>/dev/null; sleep 0.1; done & ";
const OBJECTS: usize = 5000;

fn main() -> Result<()> {
    let (mut goals, parts) = (Goals::default(), std::env::args().skip(1).collect::<Vec<_>>());
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    run(DROVER, ["pair", "dst", "--to", "dst", "-n", "kube-system"])?;
    if wants("files") {
        let make = |root: &Path| {
            data::many_files(&root.join("small"), data::SMALL_FILES / 2, data::SMALL_SIZE)?;
            data::large_files(&root.join("large"))
        };
        logger("files", "", make)?.check("100,000 files and 2 GiB", 0.0, &mut goals);
    }
    if wants("postgres") {
        let gaps = postgres()?;
        println!("       PostgreSQL, 300 MB: {gaps}");
        gaps.check_estimate(&mut goals);
    }
    if wants("objects") {
        logger("objects", "", |_| many_objects("objects"))?.check("5,000 objects", 0.0, &mut goals);
    }
    if wants("large") {
        let mut read = 0.0;
        let make = |root: &Path| one_large_file(&root.join("large")).map(|seconds| read = seconds);
        let gaps = logger("large", PAGES, make)?;
        gaps.check(&format!("a changing file of 4 GiB, which takes {read:.1} s to read"), read, &mut goals);
    }
    if wants("million") {
        let make = |root: &Path| data::many_files(root, 1_000_000, data::SMALL_SIZE);
        logger("million", "", make)?.check("1,000,000 files", 0.0, &mut goals);
    }
    if wants("five-million") {
        let make = |root: &Path| data::many_files(root, 5_000_000, 0);
        logger("five-million", "", make)?.check("5,000,000 empty files", 0.0, &mut goals);
    }
    goals.finish()
}

struct Gaps {
    restart: f64,
    cutover: f64,
    reported: f64,
    expected: f64,
}

impl Gaps {
    fn check(&self, work: &str, allowance: f64, goals: &mut Goals) {
        let goal = self.restart + 1.0 + allowance;
        goals.check(self.cutover <= goal, format_args!("{work}: {self} (goal {goal:.1})"));
        self.check_estimate(goals);
    }

    fn check_estimate(&self, goals: &mut Goals) {
        let ratio = self.expected / self.cutover;
        goals.check(
            (0.5..=2.0).contains(&ratio),
            format_args!("  the estimate: {:.1} s, {ratio:.2} times the gap (goal 0.5 to 2)", self.expected),
        );
    }
}

impl std::fmt::Display for Gaps {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { restart, cutover, reported, .. } = self;
        write!(
            f,
            "a gap of {cutover:.1} s; a plain restart leaves {restart:.1} s; the status says {reported:.1} s"
        )
    }
}

/// Gives the seconds that it then takes to read.
fn one_large_file(path: &Path) -> Result<f64> {
    let (mut file, mut random, mut bytes) =
        (fs::File::create(path)?, fastrand::Rng::with_seed(4), vec![0; 1 << 20]);
    for _ in 0..4096 {
        random.fill(&mut bytes);
        file.write_all(&bytes)?;
    }
    file.sync_all()?;
    let (mut file, start) = (fs::File::open(path)?, Instant::now());
    while file.read(&mut bytes)? > 0 {}
    Ok(start.elapsed().as_secs_f64())
}

fn many_objects(namespace: &str) -> Result<()> {
    let object = |index: usize| {
        let (kind, field) = [("ConfigMap", "data"), ("Secret", "stringData")][index % 2];
        let metadata = json!({"name": format!("object-{index}"), "namespace": namespace});
        json!({"apiVersion": "v1", "kind": kind, "metadata": metadata, field: {"value": "x".repeat(200)}})
    };
    create(
        "src",
        &json!({"apiVersion": "v1", "kind": "List", "items": (0..OBJECTS).map(object).collect::<Value>()}),
    )
}

/// An application that logs to its claim, and runs `beside` too.
fn logger(namespace: &str, beside: &str, make: impl FnOnce(&Path) -> Result<()>) -> Result<Gaps> {
    fill(namespace, make)?;
    run("sync", ["-f", &state()?])?;
    let (mounts, script) = (json!([{"name": "data", "mountPath": "/data"}]), format!("{beside}{LOGGER}"));
    let container = json!({"name": "app", "image": "lab.local/busybox:1", "command": ["sh", "-c", script], "volumeMounts": mounts});
    let volumes = json!([{"name": "data", "persistentVolumeClaim": {"claimName": "data"}}]);
    let template = json!({"metadata": {"labels": {"app": "app"}}, "spec": {"containers": [container], "volumes": volumes}});
    let spec = json!({"selector": {"matchLabels": {"app": "app"}}, "template": template});
    let metadata = json!({"name": "app", "namespace": namespace});
    create(
        "src",
        &json!({"apiVersion": "apps/v1", "kind": "StatefulSet", "metadata": metadata, "spec": spec}),
    )?;
    measure(namespace, "app", || Ok(fs::read_to_string(volume("dst", namespace)?.join("log"))?))
}

fn postgres() -> Result<Gaps> {
    let sql = |context: &str, command: &[&str]| {
        let exec = ["--context", context, "-n", "postgres", "exec", "postgres-0", "-c", "postgres", "--"];
        run("kubectl", [&exec, command].concat())
    };
    run(&std::env::var("LAB")?, ["postgres"])?;
    kubectl("create namespace postgres")?;
    kubectl("create -n postgres --filename deploy/lab/postgres.yaml")?;
    let client =
        json!({"name": "client", "image": "lab.local/postgres:1", "command": ["sh", "-c", SQL_LOGGER]});
    let patch: Value = json!([{"op": "add", "path": "/spec/template/spec/containers/-", "value": client}]);
    kubectl("rollout status -n postgres statefulset/postgres")?;
    sql("src", &["pgbench", "-h", "/tmp", "--initialize", "--scale=20"])?;
    sql("src", &["psql", "-h", "/tmp", "-c", "CREATE TABLE log (id numeric, time numeric)"])?;
    run(
        "kubectl",
        ["patch", "-n", "postgres", "statefulset/postgres", "--type=json", "--patch", &patch.to_string()],
    )?;
    measure("postgres", "postgres", || {
        sql("dst", &["psql", "-h", "/tmp", "-AtF ", "-c", "TABLE log ORDER BY time"])
    })
}

/// `log` gives a line for each write: which life of the application made it, and when.
fn measure(namespace: &str, name: &str, log: impl Fn() -> Result<String>) -> Result<Gaps> {
    let settle = || {
        kubectl(&format!("rollout status -n {namespace} statefulset/{name}"))
            .inspect(|_| sleep(Duration::from_secs(3)))
    };
    settle()?;
    kubectl(&format!("delete pod -n {namespace} {name}-0"))?;
    settle()?;
    let spec = json!({"clusterPair": "dst", "namespaces": [namespace], "cutover": true, "cutoverOptions": {"waitForGo": true}});
    let metadata = json!({"name": namespace, "namespace": "kube-system"});
    create(
        "src",
        &json!({"apiVersion": "stork.libopenstorage.org/v1alpha1", "kind": "Migration", "metadata": metadata, "spec": spec}),
    )?;
    let wait_for = |field: &str, value: &str| -> Result<Value> {
        let wait = format!(
            "wait migration/{namespace} -n kube-system --for jsonpath={{.status.{field}}}={value} --timeout 30m -o json"
        );
        Ok(serde_json::from_str::<Value>(&kubectl(&wait)?)?["status"].take())
    };
    let expected = wait_for("cutover.phase", "WaitingForGo")?["cutover"]["expectedDowntimeSeconds"].as_f64();
    kubectl(&format!(
        r#"patch migration/{namespace} -n kube-system --type merge -p {{"spec":{{"cutoverOptions":{{"waitForGo":false}}}}}}"#
    ))?;
    let ended = wait_for("stage", "Final")?;
    ensure!(ended["status"] == "Successful", "{}", ended["reason"]);
    println!("       {}", ended["volumes"][0]["reason"]);
    sleep(Duration::from_secs(1));

    let log = log()?;
    kubectl(&format!("--context dst delete statefulset/{name} -n {namespace}"))?;
    let writes: Vec<_> = log.lines().filter_map(|line| line.split_once(' ')).collect();
    let between_lives = writes.windows(2).filter(|pair| pair[0].0 != pair[1].0);
    let gaps = between_lives.map(|pair| Ok(pair[1].1.parse::<f64>()? - pair[0].1.parse::<f64>()?));
    let gaps = gaps.collect::<Result<Vec<_>>>()?;
    ensure!(gaps.len() == 2, "the application should have had three lives: {gaps:?}");
    Ok(Gaps {
        restart: gaps[0],
        cutover: gaps[1],
        reported: ended["cutover"]["downtimeSeconds"].as_f64().context("no downtime was recorded")?,
        expected: expected.context("there was no estimate")?,
    })
}
