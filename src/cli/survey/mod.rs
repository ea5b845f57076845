//! `drover survey`: takes stock of namespaces, and prints that as tables, as JSON, as a plan or as a page.

mod graph;
mod manifest;
mod page;
mod tables;

use std::path::PathBuf;

use anyhow::{Context, ensure};

use super::connection::Flags;
use super::output::{Format, say};
use super::request::assignment;
use crate::api::{MigrationSpec, names};
use crate::cluster::Cluster;
use crate::plan::select;
use crate::survey::{self, Selection};

#[derive(clap::Args)]
#[command(
    after_help = "It only gets and lists. With no namespace named, it surveys the one that it works in.

Examples:
  drover survey -A --to new
  drover survey -A --pair new -o yaml > plan.yaml
  drover survey -l team=shop -o html > survey.html"
)]
pub struct Args {
    /// The namespaces to survey
    #[arg(value_name = "NAMESPACE", conflicts_with_all = ["all_namespaces", "selector"])]
    namespaces: Vec<String>,
    /// Survey every namespace
    #[arg(long, short = 'A')]
    all_namespaces: bool,
    /// Survey the namespaces that have these labels, written as for kubectl
    #[arg(long, short = 'l', visible_alias = "namespace-selector")]
    selector: Option<String>,
    /// The destination's context, to see whether it has what each namespace needs
    #[arg(long, value_name = "CONTEXT")]
    to: Option<String>,
    /// The kubeconfig that has that context, if it is another
    #[arg(long, requires = "to", value_name = "FILE")]
    to_kubeconfig: Option<PathBuf>,
    /// Use another storage class on the destination
    #[arg(long = "storage-class", value_name = "FROM=TO", value_parser = assignment)]
    storage_classes: Vec<(String, String)>,
    /// The ClusterPair that the drafted plan names. Both are in the namespace of -n, or else in kube-system
    #[arg(long)]
    pair: Option<String>,
    /// The format; `wide` cuts no list short, `yaml` is a MigrationPlan, and `html` a page with the graph
    #[arg(long, short, default_value = "table", value_name = "FORMAT")]
    output: Output,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Output {
    Table,
    Wide,
    Json,
    Yaml,
    Html,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let (spec, cluster) = (args.template()?, connection.connect().await?);
    let selection = args.selection(&cluster)?;
    let far = args.connect_to_destination(connection, &cluster).await?;
    let catalog = match &far {
        Some(far) => Some(far.discover(select::wants_group).await.context("check --to")?),
        None => None,
    };
    let source = survey::read_source(&cluster, selection, &spec, catalog.as_ref()).await?;
    let destination = match far.zip(catalog) {
        Some((far, catalog)) => Some(survey::read_destination([&cluster, &far], catalog, &source).await?),
        None => None,
    };
    let survey = survey::assess(source, destination, &spec);
    match args.output {
        Output::Table => tables::show(&survey, Format::Table),
        Output::Wide => tables::show(&survey, Format::Wide),
        Output::Json => say(serde_json::to_string_pretty(&survey)?),
        Output::Html => say(page::render(&survey, cluster.server(), args.to.as_deref()).into_string()),
        Output::Yaml => {
            let home = manifest::Home::find(&cluster, connection, args.pair, args.to).await?;
            say(manifest::render(&survey, &spec, &home)?);
        }
    }
    Ok(())
}

impl Args {
    fn template(&self) -> anyhow::Result<MigrationSpec> {
        for name in self.pair.iter().chain(self.storage_classes.iter().map(|(_, to)| to)) {
            ensure!(
                names::is_subdomain(name),
                "{name:?} is not an object's name; check --pair and --storage-class"
            );
        }
        let storage_class_mapping = self.storage_classes.iter().cloned().collect();
        Ok(MigrationSpec { cutover: true, bridge: true, storage_class_mapping, ..Default::default() })
    }

    fn selection(&self, cluster: &Cluster) -> anyhow::Result<Selection> {
        if self.all_namespaces || self.selector.is_some() {
            let selector = self.selector.clone().unwrap_or_default();
            ensure!(
                names::is_selector(&selector),
                "{selector:?} is not a label selector; write it as for kubectl's -l"
            );
            return Ok(Selection::Labelled(selector));
        }
        for name in &self.namespaces {
            ensure!(names::is_label(name), "{name:?} is not a namespace's name");
        }
        let own = self.namespaces.is_empty().then(|| cluster.default_namespace().to_owned());
        Ok(Selection::Named(self.namespaces.iter().cloned().chain(own).collect()))
    }

    async fn connect_to_destination(
        &self,
        connection: &Flags,
        source: &Cluster,
    ) -> anyhow::Result<Option<Cluster>> {
        let Some(context) = &self.to else { return Ok(None) };
        let kubeconfig = self.to_kubeconfig.clone().or(connection.kubeconfig.clone());
        let far =
            Flags { kubeconfig, ..connection.with_context(context) }.connect().await.context("check --to")?;
        ensure!(
            far.server() != source.server(),
            "context {context} is the source itself; check --to, and --context"
        );
        Ok(Some(far.into_destination()))
    }
}
