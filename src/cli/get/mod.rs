//! `drover get`: lists migrations, plans, schedules, actions, pairs, bridges or AppWrappers.

mod bridges;
mod columns;
mod table;
mod what;

use std::collections::{BTreeMap, HashMap};
use std::pin::pin;

use anyhow::{Context, ensure};
use futures::StreamExt;
use serde_json::json;

use self::columns::Columns;
use self::table::Table;
pub use self::what::What;
use crate::api::{Kind, Object};
use crate::cli::connection::Flags;
use crate::cli::output::{Format, is_heard, remark, say};
use crate::cli::waves::{ABANDONED, is_abandoned};
use crate::cluster::{Change, Cluster, Query};
use crate::migration::Store;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  drover get migrations -A -o wide -w")]
pub struct Args {
    /// The kind to list
    what: What,
    /// Only this one
    name: Option<String>,
    /// In every namespace
    #[arg(short = 'A', long)]
    all_namespaces: bool,
    /// Only those that match this label selector
    #[arg(short = 'l', long, default_value = "", hide_default_value = true)]
    selector: String,
    /// The format; `wide` has more columns
    #[arg(short, long, default_value = "table", value_name = "FORMAT")]
    output: Format,
    /// Go on, and print each one again when it changes
    #[arg(short, long)]
    watch: bool,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let (cluster, kind) = (connection.connect().await?, args.what.kind());
    let namespace = (!args.all_namespaces).then(|| cluster.default_namespace());
    if args.what == What::Bridges {
        let (selector, service) = (&args.selector, args.name.as_deref());
        return bridges::show(
            &cluster,
            bridges::Listing { namespace, selector, service, format: args.output, is_watched: args.watch },
        )
        .await;
    }
    let query = args.name.iter().fold(Query::of(&kind, namespace).labelled(&args.selector), |query, name| {
        query.with_field("metadata.name", name)
    });
    let local = args.local_plans(&cluster, namespace).await?;
    let mut objects = match cluster.list_as(&query, |object| Some(fit_to_show(object))).await {
        Err(error) if error.is_not_found() => (!local.is_empty()).then(Vec::new),
        found => Some(found?),
    }
    .context(super::pair::NO_DAEMON)?;
    objects.extend(local);
    if let Some(name) = &args.name {
        ensure!(!objects.is_empty(), "there is no {kind} {name:?} among {query}");
    }
    if args.watch {
        return watch(&args, &cluster, &query, &objects).await;
    }
    let document = match &objects[..] {
        [only] if args.name.is_some() => json!(only),
        _ => json!({"apiVersion": "v1", "kind": "List", "items": objects}),
    };
    match args.output.render(&document)? {
        Some(document) => say(document),
        None if objects.is_empty() => remark!("There are no {query}."),
        None => say(args.table(&args.columns(&cluster, &objects).await, &objects).1),
    }
    Ok(())
}

/// `listed` only sets the widths, since a watch begins with a listing of its own.
async fn watch(args: &Args, cluster: &Cluster, query: &Query, listed: &[Object]) -> anyhow::Result<()> {
    let mut columns = args.columns(cluster, listed).await;
    let (mut table, _) = args.table(&columns, listed);
    if args.output.render(&())?.is_none() {
        say(table.line(&columns.header()));
    }
    let (mut changes, mut shown) = (pin!(cluster.watch(query)), HashMap::new());
    while let Some(change) = changes.next().await {
        let (object, is_gone) = match change {
            Change::Present(object) => (fit_to_show(object), false),
            Change::Deleted(object) => (fit_to_show(object), true),
            Change::Relisting | Change::Relisted => continue,
        };
        columns.see(&object, is_gone);
        let (text, essence) = match args.output.render(&object)? {
            Some(text) if args.output == Format::Yaml => (format!("---\n{text}"), text),
            Some(text) => (text.clone(), text),
            None => (table.line(&columns.row(&object, is_gone)), columns.essence(&object)),
        };
        let earlier = if is_gone {
            shown.remove(object.uid()).and(None)
        } else {
            shown.insert(object.uid().to_owned(), essence.clone())
        };
        if earlier != Some(essence) && !is_heard(text) {
            break;
        }
    }
    Ok(())
}

impl Args {
    /// Those that `--local` runs.
    async fn local_plans(&self, cluster: &Cluster, namespace: Option<&str>) -> anyhow::Result<Vec<Object>> {
        if self.what != What::Plans || self.watch {
            return Ok(Vec::new());
        }
        let records = cluster.list_if_allowed(&Store::records(namespace, &self.selector)).await?;
        let mut plans = Vec::new();
        for (store, mut plan) in
            records.into_iter().filter_map(|it| Store::recognise(cluster, &Kind::PLAN, it))
        {
            if plan.text("/status/status") == "InProgress" && is_abandoned(cluster, &store, &plan).await {
                plan.set("/status/reason", ABANDONED);
            }
            plans
                .extend(self.name.as_ref().is_none_or(|name| name == plan.name()).then(|| fit_to_show(plan)));
        }
        Ok(plans)
    }

    async fn columns(&self, cluster: &Cluster, visible: &[Object]) -> Columns {
        let mut columns = Columns {
            what: self.what,
            has_namespace: self.all_namespaces,
            is_wide: self.output == Format::Wide,
            wrappers: BTreeMap::new(),
            line: Default::default(),
        };
        if self.what == What::Appwrappers {
            // A place in the queue counts only those that the user may see.
            let everywhere = cluster.list(&Query::all(&Kind::APP_WRAPPER)).await;
            everywhere.as_deref().unwrap_or(visible).iter().for_each(|wrapper| columns.see(wrapper, false));
        }
        columns
    }

    fn table(&self, columns: &Columns, objects: &[Object]) -> (Table, String) {
        let rows: Vec<_> = [columns.header()]
            .into_iter()
            .chain(objects.iter().map(|object| columns.row(object, false)))
            .collect();
        let mut table = Table::fitting(&rows);
        let text = rows.iter().map(|row| table.line(row)).collect::<Vec<_>>().join("\n");
        (table, text)
    }
}

pub fn fit_to_show(mut object: Object) -> Object {
    object.remove("/metadata/managedFields");
    if object.text("/kind") == Kind::CLUSTER_PAIR.name {
        object.remove_annotation("kubectl.kubernetes.io/last-applied-configuration");
        for field in ["/spec/config/users", "/spec/options/token"] {
            object.set(field, (!object.at(field).is_null()).then_some("(hidden)"));
        }
    }
    object
}
