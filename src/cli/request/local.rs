//! `--local`: a run that this process carries out itself, with the user's own credentials.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::{Context, ensure};
use clap::builder::ArgPredicate;

use crate::activation::read_mark;
use crate::api::is_final;
use crate::api::{
    Active, ClusterPairSpec, Kind, Mark, MigrationSpec, Object, Transport, WAIT_FOR_GO, keys, names,
};
use crate::cli::connection::Flags;
use crate::cli::output::remark;
use crate::cli::run::Run;
use crate::cluster::{Cluster, ClusterError, Query};
use crate::config::{Layers, Settings};
use crate::daemon::Foreground;
use crate::migration::{Local, Store, has_switched};
use crate::pairing::Connection;
use crate::plan::scope;

/// Stands in `spec.clusterPair`. No such object is looked for.
pub const PAIR: &str = "local";

#[derive(Default, clap::Args)]
#[command(next_help_heading = "With no daemon")]
pub struct LocalFlags {
    /// Implied by --to
    #[arg(long, requires = "to", default_value_if("to", ArgPredicate::IsPresent, "true"))]
    pub local: bool,
    /// The destination's context. The work is done in this process; Ctrl-C cleans up, and the same command resumes
    #[arg(long, value_name = "CONTEXT")]
    pub to: Option<String>,
    /// The kubeconfig that has that context, if it is another
    #[arg(long, requires = "to", value_name = "FILE")]
    pub to_kubeconfig: Option<PathBuf>,
    /// The movers' image, which both clusters must be able to pull
    #[arg(long, requires = "to", value_name = "IMAGE")]
    pub mover_image: Option<String>,
    /// How volume data travels; a tunnel passes through this machine
    #[arg(long, requires = "to", ignore_case = true)]
    pub transport: Option<Transport>,
    /// Declare that both clusters reach the same volumes
    #[arg(long, requires = "to")]
    pub shared_storage: bool,
    /// A file of settings, as the daemon takes
    #[arg(long, requires = "to", value_name = "FILE")]
    pub config: Option<PathBuf>,
}

impl LocalFlags {
    pub(super) async fn submit(
        &self,
        connection: &Flags,
        cluster: Cluster,
        mut migration: Object,
        stem: Option<&str>,
    ) -> anyhow::Result<Run> {
        migration.set("/spec/clusterPair", migration.at("/spec/reclass").is_null().then_some(PAIR));
        migration.remove("/spec/adminClusterPair");
        // So that a false in the record can only mean that somebody has said to go.
        if migration.at(WAIT_FOR_GO) == false {
            migration.retain_keys("/spec/cutoverOptions", |key| key != "waitForGo");
        }
        let spec: MigrationSpec = migration.parse("spec")?;
        scope::check(&spec)?;
        let namespace = cluster.default_namespace();
        check_source(&cluster).await?;
        let existing = cluster.list(&Query::all(&Kind::NAMESPACE)).await?;
        let namespaces = scope::resolve(&spec, &existing, namespace, namespace)?.namespaces;
        let foreground = self.foreground(connection, &cluster, namespaces.clone(), &mut migration).await?;
        if migration.name().is_empty() {
            let server = migration.annotation(keys::DESTINATION_SERVER).unwrap_or_default();
            let route =
                [server, &spec.namespaces.join(","), &migration.at("/spec/namespaceMapping").to_string()];
            migration.set("/metadata/name", format!("{}-{}", stem.unwrap_or(PAIR), names::digest(&route)));
        }

        let store = Store::new(foreground.source(), migration.reference(&Kind::MIGRATION), true);
        let earlier = store.read().await?;
        if let Some(earlier) = earlier.as_ref().filter(|earlier| is_final(earlier)) {
            check_not_cut_over(&cluster, earlier, &spec, &namespaces).await?;
        }
        if let Some(earlier) = earlier {
            let is_open = !is_final(&earlier) || !earlier.items("/status/moverNamespaces").is_empty();
            // Nothing of an audit or a rehearsal is worth resuming.
            if is_open && stem.is_some() && !is_final(&earlier) {
                ensure!(
                    Foreground::has_gone(&cluster, &store).await,
                    "{} has not ended; wait for it, or run `drover cancel {} -n {namespace}`",
                    store.reference,
                    earlier.name()
                );
                let cancel = |earlier: &mut Object| {
                    earlier.annotate(keys::CANCEL, "its process has gone");
                    Ok::<_, ClusterError>(())
                };
                store.modify(cancel).await?;
            }
            if is_open && stem.is_none() && can_resume(&earlier, &migration)? {
                remark!("Resuming {}", store.holder);
                return Ok(Run::new(cluster, store, earlier)
                    .carried_out_by(foreground)
                    .given(self.given(connection)));
            } else if is_open {
                remark!("Cleaning up after {}", store.holder);
                foreground.run(&store, earlier.uid()).await;
            }
            store.delete(&earlier).await?;
        }
        let created = store.create(&migration).await?;
        Ok(Run::new(cluster, store, created).carried_out_by(foreground).given(self.given(connection)))
    }

    /// Those that the next command needs too, and that no record keeps.
    fn given(&self, connection: &Flags) -> Vec<String> {
        let path = |path: &Option<PathBuf>| path.as_ref().map(|path| path.display().to_string());
        let flags = [
            ("--kubeconfig", path(&connection.kubeconfig)),
            ("--to-kubeconfig", path(&self.to_kubeconfig)),
            ("--mover-image", self.mover_image.clone()),
            ("--config", path(&self.config)),
        ];
        flags.into_iter().filter_map(|(flag, value)| Some([flag.to_owned(), value?])).flatten().collect()
    }

    /// Also notes the destination on `record`.
    pub(super) async fn foreground(
        &self,
        connection: &Flags,
        cluster: &Cluster,
        namespaces: BTreeSet<String>,
        record: &mut Object,
    ) -> anyhow::Result<Foreground> {
        let settings = self.settings(cluster.default_namespace())?;
        let destination = self.connect(connection, &settings).await?;
        record.annotate(keys::DESTINATION_SERVER, destination.cluster.server());
        record.annotate(keys::DESTINATION_CONTEXT, self.to.as_deref().unwrap_or_default());
        let source = connection.connect_for_long("the source", &settings).await?;
        Ok(Foreground::new(source, settings, Local { destination: Some(destination), namespaces }))
    }

    pub(super) fn settings(&self, namespace: &str) -> anyhow::Result<Settings> {
        let mut config = Layers::load(self.config.as_deref())?.config()?;
        // The user's own rights are the only limit.
        namespace.clone_into(&mut config.admin_namespace);
        config.mover.image = self.mover_image.clone().unwrap_or(config.mover.image);
        Ok(config.into())
    }

    pub(super) async fn connect(
        &self,
        connection: &Flags,
        settings: &Settings,
    ) -> anyhow::Result<Connection> {
        let kubeconfig = self.to_kubeconfig.clone().or(connection.kubeconfig.clone());
        let far = Flags { kubeconfig, context: self.to.clone(), namespace: None };
        let cluster = far.connect_for_long("the destination", settings).await?.into_destination();
        cluster.ping().await.context("check --to")?;
        let spec = ClusterPairSpec {
            transport: self.transport.unwrap_or_default(),
            shared_storage: self.shared_storage,
            ..Default::default()
        };
        Ok(Connection { cluster, spec })
    }
}

/// The run would be refused too, but only after it had taken the place of the cutover's record.
async fn check_not_cut_over(
    source: &Cluster,
    earlier: &Object,
    spec: &MigrationSpec,
    namespaces: &BTreeSet<String>,
) -> anyhow::Result<()> {
    let reference = earlier.reference(&Kind::MIGRATION);
    for namespace in namespaces.iter().filter(|_| has_switched(earlier)) {
        let mark = read_mark(source, namespace).await?;
        ensure!(
            mark.active != Active::Elsewhere || mark.is_about_another_part(&spec.selectors),
            "{reference} has already cut {namespace} over, so this side is stale; to migrate it all the same, delete its ConfigMap {}",
            Mark::NAME
        );
    }
    Ok(())
}

/// A run that could not list some kind would not know what it had left behind.
pub(super) async fn check_source(cluster: &Cluster) -> anyhow::Result<()> {
    ensure!(
        cluster.may("list", "*", "*", None).await?,
        "--local needs the right to read everything on {}, as the daemon has; ask an administrator",
        cluster.name()
    );
    let namespace = Kind::NAMESPACE.named(cluster.default_namespace());
    ensure!(
        cluster.get(&namespace).await?.is_some(),
        "{namespace} does not exist on {}; check it, and --context",
        cluster.name()
    );
    Ok(())
}

/// False if `earlier` only has to be cleaned up. Its spec may be forged, so it runs only if it is this one.
fn can_resume(earlier: &Object, wanted: &Object) -> anyhow::Result<bool> {
    let (name, namespace) = (earlier.name(), earlier.namespace().unwrap_or_default());
    let server = earlier.annotation(keys::DESTINATION_SERVER);
    ensure!(
        server == wanted.annotation(keys::DESTINATION_SERVER)
            && earlier.at("/spec/namespaceMapping") == wanted.at("/spec/namespaceMapping"),
        "the run {name} in {namespace} has another destination, and has not ended; choose another --name"
    );
    if is_final(earlier) || earlier.annotation(keys::CANCEL).is_some() {
        return Ok(false);
    }
    let mut begun = earlier.clone();
    if begun.at(WAIT_FOR_GO) == false {
        begun.set(WAIT_FOR_GO, true);
    }
    ensure!(
        begun.at("/spec") == wanted.at("/spec"),
        "the run {name} was begun with other flags, and has not ended; repeat its command to resume it, or run \
         `drover cancel {name} -n {namespace}` and then this one"
    );
    Ok(true)
}
