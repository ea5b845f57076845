//! `drover retire`: removes a source that has been cut over.

use std::io::{IsTerminal, stdin};
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use serde_json::json;

use super::connection::Flags;
use super::findings::table;
use super::others::through_pair;
use super::output::{Format, plain, remark, say};
use super::request::{LocalFlags, submit};
use super::run::{Interruptions, NOTICE};
use crate::api::{Kind, Object, State, names};
use crate::cluster::Cluster;
use crate::retirement::{Action, Retirement, Side, Sides};

#[derive(clap::Args)]
#[command(after_help = "It shows the list, and asks. It removes things with your own rights at the source.

Examples:
  drover retire shop --to new
  drover retire shop --pair new -n kube-system --delete-volume data --yes")]
pub struct Args {
    /// The namespace at the source; by default, the one given with -n
    #[arg(value_name = "NAMESPACE")]
    source_namespace: Option<String>,

    /// The ClusterPair that leads to the other side
    #[arg(long, short, required_unless_present = "to", conflicts_with_all = ["to", "local"])]
    pair: Option<String>,

    /// The other side's context
    #[arg(long, value_name = "CONTEXT")]
    to: Option<String>,

    /// The kubeconfig that has that context, if it is another
    #[arg(long, requires = "to", value_name = "FILE")]
    to_kubeconfig: Option<PathBuf>,

    /// Implied by --to
    #[arg(long, requires = "to")]
    local: bool,

    /// Also delete the data of this claim or volume; every other volume is kept
    #[arg(long = "delete-volume", value_name = "NAME", value_delimiter = ',')]
    erased: Vec<String>,

    /// The image of the movers that read those volumes first
    #[arg(long, requires = "to", value_name = "IMAGE")]
    mover_image: Option<String>,

    /// A file of settings for them, as the daemon takes
    #[arg(long, requires = "to", value_name = "FILE")]
    config: Option<PathBuf>,

    /// How long its bridges must have carried nothing
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = humantime::parse_duration)]
    idle: Duration,

    /// Only show the list
    #[arg(long, conflicts_with = "yes")]
    dry_run: bool,

    /// Do not ask
    #[arg(long, short)]
    yes: bool,

    /// The format
    #[arg(long, short, default_value = "table", value_name = "FORMAT")]
    output: Format,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let source = connection.connect().await?;
    let name = args.source_namespace.as_deref().unwrap_or(source.default_namespace());
    ensure!(names::is_label(name), "{name:?} is not a namespace's name");
    ensure!(
        source.may("list", "*", "*", None).await?,
        "retiring needs the right to read everything on {}, so that the list is whole; ask an administrator",
        source.name()
    );
    let other = args.reach_the_other_side(connection, &source).await?;
    let examine = async || {
        let sides = Sides::find(&source, name, &other).await?;
        let (obstacles, list) =
            (sides.obstacles(args.idle).await?, Retirement::of(&sides, &args.erased).await?);
        anyhow::Ok((sides, obstacles, list))
    };

    let (sides, obstacles, shown) = examine().await?;
    let is_for_people = matches!(args.output, Format::Table | Format::Wide);
    let document = |is_retired: bool| {
        let report = json!({"namespace": name, "destination": other.name(), "obstacles": obstacles, "entries": shown.entries, "retired": is_retired});
        args.output.render(&report).map(|text| text.into_iter().for_each(say))
    };
    if is_for_people {
        show(&sides, &shown, &obstacles);
    }
    let retire = async {
        ensure!(
            obstacles.is_empty(),
            "namespace {name} was not retired: {}",
            plain(&obstacles.join("; also, "))
        );
        if !args.dry_run && !args.yes {
            ensure!(is_for_people && stdin().is_terminal(), "nothing was removed; to go ahead, pass --yes");
            ask(name).await?;
        }
        // Following a run takes the signals over for good, so from here they must be heeded by hand.
        let mut interruptions = Interruptions::listen()?;
        args.check_unchanged(connection, &sides, &shown.erased).await?;
        if args.dry_run {
            return Ok(false);
        }
        let remove = async {
            if args.yes && shown.erased.is_empty() {
                return Ok(shown.carry_out(&sides).await?);
            }
            let (sides, obstacles, list) = examine().await?;
            ensure!(
                obstacles.is_empty() && (args.yes || list.is_within(&shown)),
                "something has changed meanwhile, so nothing was removed; run this again"
            );
            Ok(list.carry_out(&sides).await?)
        };
        tokio::select! {
            biased;
            () = interruptions.next() => bail!("interrupted; to finish, run this again"),
            removed = remove => removed.map(|()| true),
        }
    };
    let retired = retire.await;
    document(matches!(retired, Ok(true)))?;
    if retired? && is_for_people {
        conclude(&sides, &shown);
    }
    Ok(())
}

impl Args {
    async fn reach_the_other_side(&self, connection: &Flags, source: &Cluster) -> anyhow::Result<Cluster> {
        match (&self.pair, &self.to) {
            (Some(pair), _) => through_pair(source, pair).await,
            (None, context) => {
                let kubeconfig = self.to_kubeconfig.clone().or(connection.kubeconfig.clone());
                Flags { kubeconfig, context: context.clone(), namespace: None }.connect().await
            }
        }
    }

    /// Has movers read these claims, since a pod that wrote to one and has gone leaves no other trace.
    async fn check_unchanged(
        &self,
        connection: &Flags,
        sides: &Sides<'_>,
        claims: &[String],
    ) -> anyhow::Result<()> {
        if claims.is_empty() {
            return Ok(());
        }
        let (name, local) = (sides.namespace.name(), self.to.is_some());
        let home = if local { name } else { sides.source.default_namespace() };
        let spec = json!({
            "clusterPair": self.pair,
            "namespaces": [name],
            "namespaceMapping": {name: sides.other_namespace},
            "audit": true,
            "auditSinceCopy": claims,
        });
        let flags = LocalFlags {
            local,
            to: self.to.clone(),
            to_kubeconfig: self.to_kubeconfig.clone(),
            mover_image: self.mover_image.clone(),
            config: self.config.clone(),
            ..Default::default()
        };
        let connection = Flags { namespace: Some(home.to_owned()), ..connection.clone() };
        let migration = Object::new(&Kind::MIGRATION.at(home, ""), json!({"spec": spec}));
        let run =
            submit(&flags, &connection, connection.connect().await?, migration, Some("retirement")).await?;
        let status = run.see_out().await;
        // Left to a daemon, it would be in the way of the next try. A local one's record says what is left to clean up.
        if status.is_ok() || !local {
            run.store.delete(&run.migration).await?;
        }
        let status = status?;
        // Or the list would have grown by it.
        run.cluster.wait_until(&run.store.holder, NOTICE, |record| record.is_none()).await?;
        ensure!(
            status.status == State::Successful,
            "nothing was removed, since {}; to keep a volume, leave it out of --delete-volume",
            plain(&status.reason)
        );
        Ok(())
    }
}

fn show(sides: &Sides<'_>, list: &Retirement, obstacles: &[String]) {
    let rows = list.entries.iter().map(|entry| {
        let cluster = if entry.side == Side::Source { "the source" } else { sides.other.name() };
        vec![format!("{:?}", entry.action), cluster.to_owned(), plain(&entry.object), plain(&entry.note)]
    });
    table(&["ACTION", "ON", "OBJECT", "NOTE"], rows.collect());
    if obstacles.is_empty() {
        say(format_args!(
            "Namespace {} of {} is active and ready, and holds every claim.",
            sides.other_namespace,
            sides.other.name()
        ));
    }
}

async fn ask(namespace: &str) -> anyhow::Result<()> {
    remark!("To go ahead, type the namespace's name:");
    let answer = tokio::task::spawn_blocking(|| stdin().lines().next()).await?;
    if answer.context("nothing was removed")??.trim() != namespace {
        bail!("that is not {namespace}, so nothing was removed");
    }
    Ok(())
}

fn conclude(sides: &Sides<'_>, list: &Retirement) {
    say(format_args!(
        "Retired namespace {} at the source. The application runs in namespace {} of {}.",
        sides.namespace.name(),
        sides.other_namespace,
        sides.other.name()
    ));
    let kept: Vec<_> = list
        .entries
        .iter()
        .filter(|entry| entry.action == Action::Retain)
        .map(|entry| plain(&entry.object))
        .collect();
    match kept.is_empty() {
        true => say("Left behind: no volume.\nNext: nothing."),
        false => say(format_args!(
            "Left behind: {}.\nNext: once you no longer want that data, delete each, and its disk.",
            kept.join(", ")
        )),
    }
}
