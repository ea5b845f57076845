//! `drover tunnel`: carries the bridges of local runs, where the clusters have no direct path.

use std::rc::Rc;

use tokio_util::sync::CancellationToken;

use super::connection::Flags;
use super::output::{plain, remark, say};
use crate::api::Object;
use crate::bridge::{self, End};
use crate::cluster::Cluster;
use crate::config::{Config, Settings};
use crate::controller::{Controller, Reconciler, Updates};

const PAUSE: std::time::Duration = std::time::Duration::from_secs(2);

#[derive(clap::Args)]
#[command(after_help = "Example:\n  drover tunnel --context old --to new")]
pub struct Args {
    /// The destination's context
    #[arg(long, value_name = "CONTEXT")]
    to: String,
}

struct Tunnels {
    source: Cluster,
    destination: Cluster,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let settings = Settings::from(Config::default());
    let source = connection.connect_for_long("the source", &settings).await?;
    let destination =
        connection.with_context(&args.to).connect_for_long("the destination", &settings).await?;
    tokio::try_join!(source.ping(), destination.ping())?;
    say("Carrying the source's tunnelled bridges. They are down whenever this is not running.");
    let (cluster, reconciler) = (source.clone(), Rc::new(Tunnels { source, destination }));
    Controller { cluster, query: bridge::tunnelled(), reconciler, stopping: CancellationToken::new() }
        .run(&settings.retries)
        .await;
    Ok(())
}

impl Reconciler for Tunnels {
    fn needs_reconciling(&self, record: &Object) -> bool {
        End::of(record.clone()).is_some()
    }

    async fn reconcile(self: Rc<Self>, mut updates: Updates) {
        let Some(end) = End::of(updates.borrow().clone()) else { return };
        let carry = async {
            let mut last = String::new();
            while let Err(failure) = bridge::carry(&end, &self.source, &self.destination).await {
                if std::mem::replace(&mut last, failure.to_string()) != last {
                    remark!("{}: {}", end.service(), plain(&last));
                }
                tokio::time::sleep(PAUSE).await;
            }
        };
        tokio::select! { () = carry => {}, _gone = updates.wait_for(|_| false) => {} }
    }
}
