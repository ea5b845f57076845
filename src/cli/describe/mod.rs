//! `drover describe`: what failed, why, and what to do about it.

mod advice;
mod causes;
mod events;
mod migration;
mod plan;

use anyhow::{Context, bail};
use clap::ValueEnum;

use self::events::show_events;
use crate::api::age;
use crate::cli::connection::Flags;
use crate::cli::get::{What, fit_to_show};
use crate::cli::output::{Format, plain, say};
use crate::cli::run::Run;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  drover describe tonight -n shop\n  drover describe pair new -n shop")]
pub struct Args {
    /// A Migration's name, or any kind that `drover get` takes and then a name
    #[arg(required = true, num_args = 1..=2, value_name = "[KIND] NAME")]
    object: Vec<String>,
    /// The format; all but `table` list every object and volume of a run, however many
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let words = args.object.join("/");
    let (kind, name) = words.split_once('/').unwrap_or(("migration", &words));
    let Ok(what) = What::from_str(kind, true) else {
        bail!("{kind:?} is not a kind; use migration, plan, schedule, action, pair or appwrapper")
    };
    if what == What::Bridges {
        bail!("`drover get bridges {name} -o yaml` shows all that is known of a bridge")
    }
    if what == What::Migrations {
        return migration::describe(Run::find(connection, name).await?, args.output).await;
    }
    if what == What::Plans {
        return plan::describe(connection, name, args.output).await;
    }
    let cluster = connection.connect().await?;
    let reference = what.kind().at(cluster.default_namespace(), name);
    let object = cluster
        .get(&reference)
        .await?
        .with_context(|| format!("{reference} does not exist; see `drover get {kind} -A`"))?;
    let object = fit_to_show(object);
    if let Some(document) = args.output.render(&object)? {
        say(document);
        return Ok(());
    }
    say(format_args!(
        "{reference}, created {} ago\n\nStatus:",
        age::roughly_between(object.text("/metadata/creationTimestamp"), "")
    ));
    if object.at("/status").is_null() {
        say("  No daemon has taken it up; check that one is running, and its selectors.");
    } else {
        serde_saphyr::to_string(object.at("/status"))?
            .lines()
            .for_each(|line| say(format_args!("  {}", plain(line))));
    }
    show_events(&cluster, &object, |_| true).await;
    Ok(())
}
