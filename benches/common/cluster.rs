//! Plain requests to the lab's API servers, which set the floor of a benchmark.

use std::time::Duration;

use anyhow::{Context, Result};
use futures::{StreamExt, TryStreamExt, stream};
use kube::Client;
use kube::config::KubeConfigOptions;
use serde_json::Value;

pub const AT_ONCE: usize = 32;

/// A collection's URL, and an object to post there.
pub type Post = (String, Value);

pub async fn connect(context: &str) -> Result<Client> {
    let options = KubeConfigOptions { context: Some(context.to_owned()), ..Default::default() };
    let settings =
        kube::Config::from_kubeconfig(&options).await.context("this needs the lab: use benches/run")?;
    Ok(settings.try_into()?)
}

pub async fn post_all(cluster: &Client, posts: impl Iterator<Item = Post>) -> Result<()> {
    let post = async |(url, body): Post| {
        let request = http::Request::post(url).header("content-type", "application/json");
        cluster.request_text(request.body(body.to_string().into_bytes())?).await?;
        Ok(())
    };
    stream::iter(posts).map(Ok).try_for_each_concurrent(AT_ONCE, post).await
}

/// Waits until the machine is mostly idle, so that no measurement pays for the last one's controllers.
pub async fn settle() -> Result<()> {
    let idle_and_all = || -> Result<(u64, u64)> {
        let stat = std::fs::read_to_string("/proc/stat")?;
        let ticks: Vec<u64> = stat.split_whitespace().skip(1).take(8).flat_map(str::parse).collect();
        Ok((ticks[3], ticks.iter().sum()))
    };
    for _ in 0..60 {
        let before = idle_and_all()?;
        tokio::time::sleep(Duration::from_secs(2)).await;
        let after = idle_and_all()?;
        if (after.0 - before.0) * 4 >= (after.1 - before.1) * 3 {
            return Ok(());
        }
    }
    anyhow::bail!("the machine stays busy, so nothing measured on it would mean much")
}
