//! One daemon at the scale of a fleet. `benches/run fleet` starts the lab and runs each part.

#[path = "../common/background.rs"]
mod background;
#[path = "../common/cluster.rs"]
mod cluster;
#[path = "../common/mod.rs"]
mod common;
mod crowd;
mod huge;
#[path = "../common/memory.rs"]
mod memory;
mod months;
#[path = "../common/program.rs"]
mod program;
mod site;
#[path = "../common/watch.rs"]
mod watch;
mod waves;

use anyhow::{Result, bail};
use common::Goals;
use site::Site;

const GOAL_MIB: f64 = 256.0;

#[tokio::main]
async fn main() -> Result<()> {
    let (site, mut goals) = (Site::open().await?, Goals::default());
    match std::env::args().nth(1).as_deref() {
        Some("huge") => huge::measure(&site, &mut goals).await?,
        Some("crowd") => crowd::measure(&site, &mut goals).await?,
        Some("months") => months::measure(site, &mut goals).await?,
        Some("waves") => waves::measure(site, &mut goals).await?,
        _ => bail!("name a part: huge, crowd, months or waves"),
    }
    goals.finish()
}
