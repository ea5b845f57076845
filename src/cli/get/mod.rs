//! `drover get`: lists migrations, schedules, actions, pairs or AppWrappers.

mod wrappers;

use anyhow::{Context, ensure};
use comfy_table::{Table, presets};
use indicatif::HumanBytes;
use jiff::Timestamp;
use serde_json::json;

use crate::api::{DEFAULT_POLICY, Kind, MigrationStatus, Object, keys};
use crate::cli::connection::Flags;
use crate::cli::output::{plain, say};
use crate::cluster::Query;

const MIGRATION_COLUMNS: [&str; 7] =
    ["CLUSTERPAIR", "STAGE", "STATUS", "VOLUMES", "RESOURCES", "SENT", "ELAPSED"];

#[derive(clap::Args)]
pub struct Args {
    what: What,

    /// Only this one
    name: Option<String>,

    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,

    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum What {
    #[value(alias = "migration")]
    Migrations,
    #[value(aliases = ["schedule", "migrationschedule", "migrationschedules"])]
    Schedules,
    #[value(alias = "action")]
    Actions,
    #[value(aliases = ["pair", "clusterpair", "clusterpairs"])]
    Pairs,
    #[value(aliases = ["appwrapper", "aw"])]
    Appwrappers,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Format {
    Table,
    Json,
    Yaml,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let cluster = connection.connect().await?;
    let namespace = cluster.default_namespace();
    let kind = match args.what {
        What::Migrations => Kind::MIGRATION,
        What::Schedules => Kind::SCHEDULE,
        What::Actions => Kind::ACTION,
        What::Pairs => Kind::CLUSTER_PAIR,
        What::Appwrappers => Kind::APP_WRAPPER,
    };
    let mut query = if args.all_namespaces { Query::all(&kind) } else { Query::within(&kind, namespace) };
    if let Some(name) = &args.name {
        query = query.with_field("metadata.name", name);
    }
    let mut objects = match cluster.list(&query).await {
        Err(error) if error.is_not_found() => None,
        found => Some(found?),
    }
    .context(super::pair::NO_DAEMON)?;
    if let Some(name) = &args.name {
        ensure!(!objects.is_empty(), "there is no {kind} {name:?} among {query}");
    }
    objects.iter_mut().for_each(hide_credentials);

    let document = match &objects[..] {
        [only] if args.name.is_some() => json!(only),
        _ => json!({"apiVersion": "v1", "kind": "List", "items": objects}),
    };
    match args.output {
        Format::Json => say(format_args!("{document:#}")),
        Format::Yaml => say(serde_saphyr::to_string(&document)?.trim_end()),
        Format::Table if objects.is_empty() => eprintln!("There are no {query}."),
        Format::Table => say(match args.what {
            What::Migrations => table(&args, &objects, &MIGRATION_COLUMNS, migration_cells),
            What::Schedules => table(
                &args,
                &objects,
                &["POLICY", "CLUSTERPAIR", "STATE", "LAG", "CONSISTENCY"],
                schedule_cells,
            ),
            What::Actions => table(&args, &objects, &["TYPE", "STAGE", "STATUS"], action_cells),
            What::Pairs => table(&args, &objects, &["STORAGE", "SCHEDULER"], pair_cells),
            What::Appwrappers => {
                let positions = wrappers::Positions::find(&cluster, &objects).await;
                table(&args, &objects, &wrappers::COLUMNS, |wrapper| positions.cells(wrapper))
            }
        }),
    }
    Ok(())
}

fn hide_credentials(object: &mut Object) {
    object.remove("/metadata/managedFields");
    if object.text("/kind") == Kind::CLUSTER_PAIR.name {
        object.remove_annotation("kubectl.kubernetes.io/last-applied-configuration");
        for field in ["/spec/config/users", "/spec/options/token"] {
            object.set(field, (!object.at(field).is_null()).then_some("(hidden)"));
        }
    }
}

fn table(
    args: &Args,
    objects: &[Object],
    columns: &[&str],
    cells: impl Fn(&Object) -> Vec<String>,
) -> String {
    let skipped = usize::from(!args.all_namespaces);
    let mut table = Table::new();
    table.load_style(presets::NOTHING);
    table
        .set_header([&["NAMESPACE", "NAME"], columns, &["AGE", "REASON"]].concat().into_iter().skip(skipped));
    for object in objects {
        let identity = [object.namespace().unwrap_or_default(), object.name()].map(str::to_owned);
        let age = between(object.text("/metadata/creationTimestamp"), "");
        let row = identity
            .into_iter()
            .chain(cells(object))
            .chain([age, [object.text("/status/reason"), object.text("/status/message")].concat()]);
        table.add_row(row.skip(skipped).map(|cell| plain(&cell)));
    }
    for column in table.column_iter_mut() {
        column.set_padding((0, 3));
    }
    table.trim_fmt()
}

fn migration_cells(migration: &Object) -> Vec<String> {
    let MigrationStatus { stage, status, summary, .. } = migration.parse("status").unwrap_or_default();
    vec![
        migration.text("/spec/clusterPair").to_owned(),
        stage.to_string(),
        status.to_string(),
        format!("{}/{}", summary.num_of_migrated_volumes, summary.total_number_of_volumes),
        format!("{}/{}", summary.num_of_migrated_resources, summary.total_number_of_resources),
        HumanBytes(summary.total_bytes_migrated).to_string(),
        between(migration.text("/metadata/creationTimestamp"), migration.text("/status/finishTimestamp")),
    ]
}

fn schedule_cells(schedule: &Object) -> Vec<String> {
    let is_set = |field| schedule.at(field) == true;
    let state = match keys::is_true(schedule.annotation(keys::STATIC_COPY)) {
        true if is_set("/status/applicationActivated") => "Activated",
        true => "Standby",
        false if is_set("/spec/suspend") => "Suspended",
        false => "Scheduled",
    };
    let policy = Some(schedule.text("/spec/schedulePolicyName"))
        .filter(|name| !name.is_empty())
        .unwrap_or(DEFAULT_POLICY);
    let lag = Some(between(schedule.text("/status/lastWholeState"), "")).filter(|lag| !lag.is_empty());
    [
        policy,
        schedule.text("/spec/template/spec/clusterPair"),
        state,
        lag.as_deref().unwrap_or("<never>"),
        schedule.text("/status/consistency"),
    ]
    .map(str::to_owned)
    .into()
}

fn action_cells(action: &Object) -> Vec<String> {
    ["/spec/actionType", "/status/stage", "/status/status"].map(|field| action.text(field).to_owned()).into()
}

fn pair_cells(pair: &Object) -> Vec<String> {
    ["/status/storageStatus", "/status/schedulerStatus"].map(|field| pair.text(field).to_owned()).into()
}

/// Roughly, as kubectl shows ages. With no end, until now.
fn between(start: &str, end: &str) -> String {
    let Ok(start) = start.parse::<Timestamp>() else { return String::new() };
    match end.parse().unwrap_or(Timestamp::now()).duration_since(start).as_secs().max(0) {
        seconds @ ..120 => format!("{seconds}s"),
        seconds @ ..7200 => format!("{}m", seconds / 60),
        seconds @ ..172_800 => format!("{}h", seconds / 3600),
        seconds => format!("{}d", seconds / 86_400),
    }
}
