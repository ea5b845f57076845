//! A daemon with its default settings, scraped as Prometheus would, and runs made through it.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use kube::Client;
use kube::api::{Api, DynamicObject};
use kube::runtime::wait::await_condition;
use serde_json::{Value, json};

use crate::background::Background;
use crate::cluster::{Post, connect, post_all};
use crate::common::DROVER;
use crate::program::run;
use crate::{memory, watch};

const MIGRATIONS: &str = "/apis/stork.libopenstorage.org/v1alpha1/namespaces/kube-system/migrations";
pub const ADDRESS: &str = "127.0.0.1:8099";
const SCRAPE_EVERY: Duration = Duration::from_secs(30);

pub struct Site {
    pub source: Client,
    pub destination: Client,
    pub daemon: Background,
}

pub fn start_daemon(listen: &str) -> Result<Background> {
    Ok(Background(
        Command::new(DROVER)
            .arg("daemon")
            .env("DROVER_HTTP__LISTEN", listen)
            .stderr(Stdio::null())
            .spawn()?,
    ))
}

pub fn scrape() -> Result<String> {
    run("curl", ["--silent", "--fail", "--noproxy", "*", &format!("http://{ADDRESS}/metrics")])
}

pub fn metric(metrics: &str, series: &str) -> Result<f64> {
    Ok(metrics
        .lines()
        .find_map(|line| line.strip_prefix(series))
        .with_context(|| format!("no {series}"))?
        .trim()
        .parse()?)
}

/// Half are ConfigMaps with 1,000 random letters, and half are Secrets with 32.
pub fn objects(namespace: String, count: usize) -> impl Iterator<Item = Post> {
    let letters = |length| (0..length).map(|_| fastrand::alphanumeric()).collect::<String>();
    (0..count).map(move |index| {
        let (resource, field, length) =
            if index % 2 == 0 { ("configmaps", "data", 1000) } else { ("secrets", "stringData", 32) };
        let body = json!({"metadata": {"name": format!("app-{index}")}, field: {"value": letters(length)}});
        (format!("/api/v1/namespaces/{namespace}/{resource}"), body)
    })
}

pub fn migration(name: &str, mut spec: Value) -> Post {
    spec["clusterPair"] = "dst".into();
    let body = json!({"apiVersion": "stork.libopenstorage.org/v1alpha1", "kind": "Migration", "metadata": {"name": name}, "spec": spec});
    (MIGRATIONS.to_owned(), body)
}

pub fn has_ended(migration: &DynamicObject) -> bool {
    migration.data["status"]["stage"] == "Final"
}

impl Site {
    pub async fn open() -> Result<Self> {
        let site = Self {
            source: connect("src").await?,
            destination: connect("dst").await?,
            daemon: start_daemon(ADDRESS)?,
        };
        while run(DROVER, ["get", "pairs"]).is_err() {
            tokio::time::sleep(Duration::from_millis(500)).await;
        }
        run(DROVER, ["pair", "dst", "--to", "dst", "-n", "kube-system"])?;
        std::thread::spawn(|| {
            while scrape().is_ok() {
                std::thread::sleep(SCRAPE_EVERY);
            }
        });
        Ok(site)
    }

    /// Makes `count` namespaces of `each` objects, and gives their names.
    pub async fn populate(&self, prefix: &str, count: usize, each: usize) -> Result<Vec<String>> {
        let names: Vec<_> = (0..count).map(|index| format!("{prefix}-{index}")).collect();
        let namespace = |name| ("/api/v1/namespaces".to_owned(), json!({"metadata": {"name": name}}));
        post_all(&self.source, names.iter().map(namespace)).await?;
        post_all(&self.source, names.iter().flat_map(|name| objects(name.clone(), each))).await?;
        Ok(names)
    }

    pub fn migrations(&self) -> Api<DynamicObject> {
        watch::api(&self.source, "kube-system", "stork.libopenstorage.org", "v1alpha1", "Migration")
    }

    /// Gives its seconds from creation to success, and its status.
    pub async fn migrate(&self, name: &str, spec: Value) -> Result<(f64, Value)> {
        let start = Instant::now();
        post_all(&self.source, [migration(name, spec)].into_iter()).await?;
        let ended = await_condition(self.migrations(), name, |found: Option<&DynamicObject>| {
            found.is_some_and(has_ended)
        })
        .await?;
        let status = ended.context("it was deleted")?.data["status"].take();
        ensure!(status["status"] == "Successful", "{name}: {}", status["reason"]);
        Ok((start.elapsed().as_secs_f64(), status))
    }

    pub fn peak_mib(&self) -> Result<f64> {
        memory::peak_mib(&self.daemon.0).context("the daemon has ended")
    }
}
