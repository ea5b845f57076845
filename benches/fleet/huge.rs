//! 100,000 objects in one Migration, and small ones before it and behind it.

use std::time::Duration;

use anyhow::{Result, ensure};
use serde_json::json;

use crate::cluster::settle;
use crate::common::{DROVER, Goals};
use crate::program::run;
use crate::site::Site;
use crate::{GOAL_MIB, watch};

const EACH: usize = 10_000;
const NAMESPACES: usize = 10;
const SMALL_RUNS: usize = 5;
/// How much longer each object may take in the huge run than in one a tenth its size.
const GOAL_SLOWDOWN: f64 = 1.25;

pub async fn measure(site: &Site, goals: &mut Goals) -> Result<()> {
    let small = site.populate("small", 2 * SMALL_RUNS, 10).await?;
    let slowest = async |namespaces: &[String], pause| {
        let mut slowest = 0f64;
        for namespace in namespaces {
            tokio::time::sleep(pause).await;
            slowest = slowest.max(site.migrate(namespace, json!({"namespaces": [namespace]})).await?.0);
        }
        anyhow::Ok(slowest)
    };
    settle().await?;
    let idle = slowest(&small[..SMALL_RUNS], Duration::ZERO).await?;
    goals.check(idle <= 1.0, format_args!("10 objects on an idle daemon: {idle:.2} s at worst (goal 1)"));

    let namespaces = site.populate("huge", NAMESPACES, EACH).await?;
    settle().await?;
    let (tenth, _) = site
        .migrate("tenth", json!({"namespaces": ["huge-0"], "namespaceMapping": {"huge-0": "tenth"}}))
        .await?;
    settle().await?;
    // The first comes while the huge one reads, and the others while it writes.
    let behind = slowest(&small[SMALL_RUNS..], Duration::from_secs_f64(tenth / 4.0));
    let ((whole, status), behind) =
        tokio::try_join!(site.migrate("huge", json!({"namespaces": namespaces})), behind)?;

    let (total, slowdown, size) =
        (EACH * NAMESPACES, whole / tenth / NAMESPACES as f64, status.to_string().len() / 1024);
    let last = watch::api(&site.destination, "huge-9", "", "v1", "Secret");
    watch::await_all(last, EACH / 2, |_| true).await?;
    ensure!(
        ["totalNumberOfResources", "numOfMigratedResources"]
            .iter()
            .all(|count| status["summary"][count] == total),
        "{}",
        status["summary"]
    );
    let described = run(DROVER, ["describe", "huge", "-n", "kube-system", "-o", "wide"])?;
    ensure!(
        described.lines().filter(|line| line.contains("/app-")).count() == total,
        "describe does not list them all"
    );

    let memory = site.peak_mib()?;
    goals.check(slowdown <= GOAL_SLOWDOWN, format_args!("{total} objects: {whole:.0} s, and a tenth {tenth:.1} s: {slowdown:.2} of linear (goal {GOAL_SLOWDOWN})"));
    goals.check(memory <= GOAL_MIB, format_args!("peak memory: {memory:.0} MiB (goal {GOAL_MIB})"));
    goals.check(size < 256, format_args!("its status: {size} KiB, with exact counts (goal 256)"));
    goals.check(behind <= 5.0, format_args!("10 objects behind it: {behind:.2} s at worst (goal 5)"));
    Ok(())
}
