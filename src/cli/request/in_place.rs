//! Making a Migration that has no pair, since it stays within its cluster.

use std::path::PathBuf;

use serde_json::json;

use super::local::LocalFlags;
use super::{stamped, submit};
use crate::api::{Kind, Object, names};
use crate::cli::connection::Flags;
use crate::cli::run::Run;

#[derive(clap::Args)]
#[command(next_help_heading = "With no daemon")]
pub struct InPlace {
    /// Do the work in this process; Ctrl-C cleans up, and the same command resumes
    #[arg(long)]
    local: bool,
    /// The movers' image, which the cluster must be able to pull
    #[arg(long, requires = "local", value_name = "IMAGE")]
    mover_image: Option<String>,
    /// A file of settings, as the daemon takes
    #[arg(long, requires = "local", value_name = "FILE")]
    config: Option<PathBuf>,
}

impl InPlace {
    /// Of the connection's namespace, and in it.
    pub async fn submit(
        self,
        connection: &Flags,
        name: Option<String>,
        mut spec: Object,
    ) -> anyhow::Result<Run> {
        let cluster = connection.connect().await?;
        spec.set("/namespaces", json!([cluster.default_namespace()]));
        // The same command must find the same record.
        let lasting =
            self.local.then(|| format!("reclass-{}", names::digest(&[&spec.at("/reclass").to_string()])));
        let name = name.or(lasting).unwrap_or_else(|| stamped("reclass"));
        let migration =
            Object::new(&Kind::MIGRATION.at(cluster.default_namespace(), &name), json!({"spec": spec}));
        let Self { local, mover_image, config } = self;
        let flags =
            LocalFlags { local, to: connection.context.clone(), mover_image, config, ..Default::default() };
        submit(&flags, connection, cluster, migration, None).await
    }
}
