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
use std::path::Path;
use std::thread::sleep;
use std::time::Duration;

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

fn main() -> Result<()> {
    let (mut goals, parts) = (Goals::default(), std::env::args().skip(1).collect::<Vec<_>>());
    let wants = |part: &str| parts.is_empty() || parts.iter().any(|wanted| wanted == part);
    run(DROVER, ["pair", "dst", "--to", "dst", "-n", "kube-system"])?;
    if wants("files") {
        let gaps = files("files", 1)?;
        goals.check(gaps.cutover <= 5.0, format_args!("100,000 files and 2 GiB: {gaps} (goal 5)"));
    }
    if wants("postgres") {
        println!("       PostgreSQL, 300 MB: {}", postgres()?);
    }
    if wants("tenfold") {
        println!("       ten times the files and bytes: {}", files("tenfold", 10)?);
    }
    goals.finish()
}

struct Gaps {
    restart: f64,
    cutover: f64,
    reported: f64,
}

impl std::fmt::Display for Gaps {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { restart, cutover, reported } = self;
        write!(
            f,
            "a gap of {cutover:.1} s; a plain restart leaves {restart:.1} s; the status says {reported:.1} s"
        )
    }
}

fn files(namespace: &str, scale: usize) -> Result<Gaps> {
    let make = |root: &Path| {
        data::many_files(&root.join("small"), scale * data::SMALL_FILES / 2, data::SMALL_SIZE)?;
        (0..scale).try_for_each(|index| data::large_files(&root.join(format!("large-{index}"))))
    };
    fill(namespace, make)?;
    run("sync", ["-f", &state()?])?;
    let mounts = json!([{"name": "data", "mountPath": "/data"}]);
    let container = json!({"name": "app", "image": "lab.local/busybox:1", "command": ["sh", "-c", LOGGER], "volumeMounts": mounts});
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
    run(
        DROVER,
        format!("migrate {namespace} --pair dst -n kube-system --name {namespace} --cutover").split(' '),
    )?;
    sleep(Duration::from_secs(1));

    let log = log()?;
    let writes: Vec<_> = log.lines().filter_map(|line| line.split_once(' ')).collect();
    let between_lives = writes.windows(2).filter(|pair| pair[0].0 != pair[1].0);
    let gaps = between_lives.map(|pair| Ok(pair[1].1.parse::<f64>()? - pair[0].1.parse::<f64>()?));
    let gaps = gaps.collect::<Result<Vec<_>>>()?;
    ensure!(gaps.len() == 2, "the application should have had three lives: {gaps:?}");
    let reported = kubectl(&format!(
        "get migration {namespace} -n kube-system -o jsonpath={{.status.cutover.downtimeSeconds}}"
    ))?;
    Ok(Gaps {
        restart: gaps[0],
        cutover: gaps[1],
        reported: reported.parse().context("no downtime was recorded")?,
    })
}
