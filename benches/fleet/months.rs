//! 2,000 runs in a row, an idle spell with them all stored, and then the leader's death.

use std::time::Duration;

use anyhow::{Context, Result};
use serde_json::json;
use tokio::time::sleep;

use crate::common::Goals;
use crate::site::{Site, metric, scrape, start_daemon};

const RUNS: usize = 2000;
const IDLE: Duration = Duration::from_secs(60);
/// From the halfway mark to the end. The page and the metrics keep a little of each stored run.
const GOAL_GROWTH: f64 = 1.1;
/// Connections come and go.
const SLACK: f64 = 10.0;
const TICKS_A_SECOND: f64 = 100.0;

#[derive(Debug)]
struct Reading {
    mib: f64,
    tasks: f64,
    actors: f64,
    descriptors: f64,
}

pub async fn measure(mut site: Site, goals: &mut Goals) -> Result<()> {
    let (namespaces, process) =
        (site.populate("months", 1, 10).await?, format!("/proc/{}", site.daemon.0.id()));
    let mut readings = Vec::new();
    for run in 1..=RUNS {
        site.migrate(&format!("run-{run}"), json!({"namespaces": namespaces})).await?;
        if run % (RUNS / 4) == 0 {
            sleep(Duration::from_secs(1)).await;
            readings.push(read(&process)?);
            println!("after {run}: {:.0?}", readings[readings.len() - 1]);
        }
    }
    let (half, end) = (&readings[1], &readings[3]);
    goals.check(
        end.mib <= half.mib * GOAL_GROWTH,
        format_args!("memory: {:.1} MiB, from {:.1} halfway (goal {GOAL_GROWTH} times)", end.mib, half.mib),
    );
    for (what, half, end) in [
        ("tasks", half.tasks + half.actors, end.tasks + end.actors),
        ("descriptors", half.descriptors, end.descriptors),
    ] {
        goals.check(
            end <= half + SLACK,
            format_args!("{what}: {end}, from {half} halfway (goal {SLACK} more)"),
        );
    }

    let before = ticks(&process)?;
    sleep(IDLE).await;
    let percent = 100.0 * (ticks(&process)? - before) / TICKS_A_SECOND / IDLE.as_secs_f64();
    goals.check(percent < 1.0, format_args!("idle: {percent:.2}% of a core (goal 1)"));

    let successor = start_daemon("127.0.0.1:0")?;
    sleep(Duration::from_secs(5)).await;
    drop(std::mem::replace(&mut site.daemon, successor));
    let (seconds, _) = site.migrate("after", json!({"namespaces": namespaces})).await?;
    goals.check(
        seconds <= 20.0,
        format_args!("from the leader's kill to the end of a run: {seconds:.1} s (goal 20)"),
    );
    Ok(())
}

fn read(process: &str) -> Result<Reading> {
    let (status, metrics) = (std::fs::read_to_string(format!("{process}/status"))?, scrape()?);
    let resident = status
        .lines()
        .find_map(|line| line.strip_prefix("VmRSS:")?.strip_suffix("kB"))
        .context("no VmRSS")?;
    let actors = metrics.lines().filter(|line| line.starts_with("drover_actors{"));
    Ok(Reading {
        mib: resident.trim().parse::<f64>()? / 1024.0,
        tasks: metric(&metrics, "drover_tasks{}")?,
        actors: actors.filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok()).sum(),
        descriptors: std::fs::read_dir(format!("{process}/fd"))?.count() as f64,
    })
}

/// In the process and in the kernel.
fn ticks(process: &str) -> Result<f64> {
    Ok(std::fs::read_to_string(format!("{process}/stat"))?
        .split(' ')
        .skip(13)
        .take(2)
        .flat_map(str::parse::<f64>)
        .sum())
}
