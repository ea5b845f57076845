//! The draft as a MigrationPlan, with what its reader must know in comments.

use anyhow::ensure;
use serde::Serialize;
use serde_json::{Value, json};

use crate::api::{FindingSeverity, Kind, MigrationSpec, Object, PlanSpec, names};
use crate::cli::connection::Flags;
use crate::cli::output::{remark, some_of};
use crate::cluster::{Cluster, Query};
use crate::config::Config;
use crate::survey::{Survey, Wave};

const MOST_NAMES: usize = 5;

/// Where the plan is to be, and how it reaches the destination.
pub struct Home {
    namespace: String,
    pair: Option<String>,
    context: Option<String>,
}

/// A struct, so that the fields come in the order in which people read them.
#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Manifest<'a> {
    api_version: String,
    kind: String,
    metadata: Value,
    spec: Spec<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Spec<'a> {
    template: Object,
    max_down: u32,
    waves: &'a [Wave],
}

impl Home {
    /// With no pair named, it takes the one that is called as the context is, or with no context the only one.
    pub async fn find(
        cluster: &Cluster,
        connection: &Flags,
        mut pair: Option<String>,
        context: Option<String>,
    ) -> anyhow::Result<Self> {
        let namespace = connection.namespace.clone().unwrap_or_else(|| Config::default().admin_namespace);
        if pair.is_none() {
            let mut pairs = cluster.list_if_allowed(&Query::within(&Kind::CLUSTER_PAIR, &namespace)).await?;
            pairs.retain(|pair| context.as_ref().is_none_or(|context| context == pair.name()));
            pair = pairs.first().filter(|_| pairs.len() == 1).map(|only| only.name().to_owned());
        }
        Ok(Self { namespace, pair, context })
    }

    fn command(&self) -> String {
        match (&self.pair, &self.context) {
            (Some(_), _) => "drover migrate -f FILE".to_owned(),
            (None, context) => {
                format!("drover migrate -f FILE --to {}", context.as_deref().unwrap_or("CONTEXT"))
            }
        }
    }
}

pub fn render(survey: &Survey, spec: &MigrationSpec, home: &Home) -> anyhow::Result<String> {
    check_size(survey)?;
    let mut template = Object::from(json!({"spec": {"cutover": spec.cutover, "bridge": spec.bridge}}));
    let mapping = &spec.storage_class_mapping;
    template.set("/spec/storageClassMapping", (!mapping.is_empty()).then(|| json!(mapping)));
    template.set("/spec/clusterPair", home.pair.as_deref());
    // The same namespaces give the same plan, and others do not take its place.
    let mut moving: Vec<_> =
        survey.groups().flat_map(|(_, group)| &group.namespaces).map(String::as_str).collect();
    moving.sort_unstable();
    let manifest = Manifest {
        api_version: Kind::PLAN.api_version(),
        kind: Kind::PLAN.to_string(),
        metadata: json!({"name": format!("move-{}", &names::digest(&moving)[..6]), "namespace": home.namespace}),
        spec: Spec { template, max_down: 1, waves: &survey.waves },
    };
    let blockers = survey.findings.iter().filter(|cause| cause.severity == FindingSeverity::Blocker).count();
    if blockers + survey.unread.len() > 0 {
        remark!(
            "Blockers: {blockers}. Kinds not read: {}. The plan's comments name them.",
            survey.unread.len()
        );
    }
    let comments: String = notes(survey, home).iter().map(|note| comment(note)).collect();
    Ok(comments + serde_saphyr::to_string(&manifest)?.trim_end())
}

fn check_size(survey: &Survey) -> anyhow::Result<()> {
    let (groups, waves) = (survey.groups().count(), survey.waves.len());
    let apart =
        survey.namespaces.iter().filter_map(|it| Some(format!("{} ({})", it.name, it.set_apart.as_ref()?)));
    ensure!(
        groups > 0,
        "there is nothing to plan, as all is set apart: {}; name others",
        some_of(apart, MOST_NAMES)
    );
    for (what, count, most) in
        [("groups", groups, PlanSpec::MOST_GROUPS), ("waves", waves, PlanSpec::MOST_WAVES)]
    {
        ensure!(
            count <= most,
            "the draft has {count} {what}, and a plan may have {most}; survey a part, with --selector"
        );
    }
    Ok(())
}

fn notes(survey: &Survey, home: &Home) -> Vec<String> {
    let mut notes = vec![format!("Drafted by `drover survey`. To run it: {}", home.command())];
    for namespace in &survey.namespaces {
        notes.extend(
            namespace.set_apart.iter().map(|reason| format!("Left out: {}: {reason}", namespace.name)),
        );
    }
    for gap in &survey.unread {
        notes.push(format!(
            "Not read: {} in {}: {}",
            gap.what,
            some_of(gap.places(), MOST_NAMES),
            gap.reason
        ));
    }
    for cause in &survey.findings {
        let objects = some_of(&cause.objects, 1);
        notes.push(format!("{:?}: {objects}: {}; {}", cause.severity, cause.cause, cause.remedy));
    }
    notes
}

/// Some parsers end a line at characters that are not ASCII.
fn comment(text: &str) -> String {
    format!("# {}\n", text.replace(|letter: char| !letter.is_ascii_graphic(), " "))
}
