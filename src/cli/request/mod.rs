//! What `drover migrate` and `drover plan` share: making a Migration, from flags or from a file.

mod flags;
mod in_place;
mod local;
mod manifest;
mod plan;
mod take_over;

pub use self::flags::{RunFlags, assignment};
pub use self::in_place::InPlace;
pub use self::local::LocalFlags;
pub use self::plan::PlanRequest;
pub use self::take_over::take_over;

use std::path::PathBuf;

use anyhow::{Context, bail, ensure};
use jiff::Timestamp;
use serde_json::{Value, json};

use self::flags::SpecFlags;
use super::connection::Flags;
use super::pair::NO_DAEMON;
use super::run::Run;
use crate::api::{Kind, MigrationSpec, Object, names};
use crate::cluster::Cluster;
use crate::migration::Store;
use crate::plan::scope;

/// The fields by which a run stops, starts or deletes anything.
const NOT_FOR_A_LOOK: [&str; 13] = [
    "awaitReady",
    "bridge",
    "bridgeOptions",
    "briefStop",
    "cutover",
    "cutoverOptions",
    "dryRun",
    "pauseGitOps",
    "postExecRule",
    "preExecRule",
    "probe",
    "purgeDeletedResources",
    "startApplications",
];

#[derive(clap::Args)]
pub struct Request {
    #[command(flatten)]
    spec: SpecFlags,
    /// Take a Migration or a MigrationPlan from a manifest, instead of from flags; - is standard input
    #[arg(long, short, value_name = "FILE", conflicts_with = "SpecFlags")]
    filename: Option<PathBuf>,
    #[command(flatten)]
    local: LocalFlags,
}

pub enum Purpose {
    Migrate {
        name: Option<String>,
        fields: Value,
    },
    Plan {
        probe: bool,
        fields: Value,
    },
    /// An audit or a rehearsal. Of a manifest it takes what moves, and not how.
    Look {
        stem: &'static str,
        fields: Value,
    },
}

impl Request {
    pub fn manifest(&self) -> anyhow::Result<Option<Object>> {
        self.filename.as_deref().map(manifest::read).transpose()
    }

    pub async fn submit(
        &self,
        connection: &Flags,
        written: Option<Object>,
        purpose: Purpose,
    ) -> anyhow::Result<Run> {
        let connection =
            &Flags { namespace: self.namespace(connection, written.as_ref())?, ..connection.clone() };
        let cluster = connection.connect().await?;
        let namespace = cluster.default_namespace();
        let is_a_migration = written.as_ref().is_none_or(|written| !written.is_a(&Kind::PLAN));
        let mut migration = written.unwrap_or_else(|| json!({"spec": self.spec.spec(namespace)}).into());
        migration.set_kind(&Kind::MIGRATION);
        migration.set("/metadata/namespace", namespace);
        let (stem, fields) = match purpose {
            Purpose::Migrate { name, fields } => {
                name.into_iter().for_each(|name| migration.set("/metadata/name", name));
                (None, fields)
            }
            Purpose::Plan { probe, fields } => {
                migration.set("/metadata/name", stamped("plan"));
                migration.set("/spec/dryRun", true);
                migration.set("/spec/probe", probe);
                (None, fields)
            }
            Purpose::Look { stem, fields } => {
                ensure!(
                    is_a_migration,
                    "a MigrationPlan cannot be used here; name one group's namespaces, and its mappings"
                );
                migration.remove("/metadata/name");
                migration.retain_keys("/spec", |field| !NOT_FOR_A_LOOK.contains(&field));
                (Some(stem), fields)
            }
        };
        let mut spec = migration.at("/spec").clone();
        json_patch::merge(&mut spec, &fields);
        migration.set("/spec", spec);
        submit(&self.local, connection, cluster, migration, stem).await
    }

    /// Where the Migration goes, unless that is left to the context.
    fn namespace(&self, connection: &Flags, written: Option<&Object>) -> anyhow::Result<Option<String>> {
        let first = self.spec.namespaces.first().filter(|_| self.local.local);
        match (connection.namespace.as_deref(), written.and_then(Object::namespace)) {
            (Some(given), Some(own)) if given != own => {
                bail!("the manifest's namespace is {own}, and -n says {given}; leave one of them out")
            }
            (given, own) => Ok(given.or(own).or(first.map(String::as_str)).map(str::to_owned)),
        }
    }
}

/// To the daemon, unless the flags say otherwise. An audit or a rehearsal has a `stem` for its name.
pub async fn submit(
    flags: &LocalFlags,
    connection: &Flags,
    cluster: Cluster,
    mut migration: Object,
    stem: Option<&str>,
) -> anyhow::Result<Run> {
    if flags.local {
        return flags.submit(connection, cluster, migration, stem).await;
    }
    let spec: MigrationSpec = migration.parse("spec")?;
    scope::check(&spec)?;
    if migration.name().is_empty() {
        let usual = if spec.reclass.is_some() { "reclass" } else { &spec.cluster_pair };
        migration.set("/metadata/name", stamped(stem.unwrap_or(usual)));
    }
    if spec.reclass.is_none() {
        check_pair(&cluster, &spec.cluster_pair).await?;
    }
    let store = Store::new(&cluster, migration.reference(&Kind::MIGRATION), false);
    let created = match store.create(&migration).await {
        Err(error) if error.is_not_found() => Err(error).context(NO_DAEMON)?,
        created => created?,
    };
    Ok(Run::new(cluster, store, created))
}

/// The daemon would wait for it, as it must for manifests. A person has mistyped it.
async fn check_pair(cluster: &Cluster, name: &str) -> anyhow::Result<()> {
    let pair = Kind::CLUSTER_PAIR.at(cluster.default_namespace(), name);
    if let Ok(None) = cluster.once().get(&pair).await {
        bail!("{pair} does not exist; check -n, or make it with `drover pair`");
    }
    Ok(())
}

pub fn stamped(stem: &str) -> String {
    names::prefixed(stem, &Timestamp::now().strftime("%Y%m%d-%H%M%S-%3f").to_string(), 253)
}
