//! Reading the source. What cannot be read is recorded as a gap, and is never taken to be empty.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::LazyLock;

use futures::{StreamExt, TryFutureExt, TryStreamExt, stream};
use serde_json::Value;

use super::apart::{self, API_SERVICE};
use super::facts::{Fact, Source};
use super::report::Gap;
use super::sight::{self, Observer};
use crate::api::{Kind, MigrationSpec, Object, names};
use crate::cluster::{Catalog, Cluster, ClusterError, Query};
use crate::plan::references::Targets;
use crate::plan::{Planner, Registry, select};

const LISTS_AT_ONCE: usize = 8;
/// Up to so many namespaces are asked one by one. With more, one list of the whole cluster is cheaper.
const FEW: usize = 8;

static CLUSTER_KINDS: LazyLock<Vec<Kind>> = LazyLock::new(|| {
    let others = [Kind::CLUSTER_ROLE, Kind::CLUSTER_ROLE_BINDING, Kind::CRD, API_SERVICE];
    others.into_iter().chain(Kind::WEBHOOKS).collect()
});

pub enum Selection {
    Named(BTreeSet<String>),
    /// By a label selector. The empty one takes all.
    Labelled(String),
}

#[derive(Debug, thiserror::Error)]
pub enum SurveyError {
    #[error("namespace {name} does not exist{suggestion}; check it, and --context")]
    Missing { name: String, suggestion: String },
    #[error("no namespace has the labels {0}; check the selector, and --context")]
    NoneSelected(String),
    #[error("{0}; name the namespaces to survey, or ask for that right")]
    Unlisted(ClusterError),
    #[error(transparent)]
    Cluster(#[from] ClusterError),
}

/// The facts of each object, with its namespace.
type Sightings = Vec<(String, Box<[Fact]>)>;

struct Reader<'a> {
    cluster: &'a Cluster,
    observer: Observer<'a>,
}

/// `destination` is what the cluster that they are to move to serves, if that is known.
pub async fn read_source(
    cluster: &Cluster,
    selection: Selection,
    spec: &MigrationSpec,
    destination: Option<&Catalog>,
) -> Result<Source, SurveyError> {
    let discover = cluster.discover(select::wants_group).err_into();
    let (mut source, catalog) = tokio::try_join!(read_namespaces(cluster, selection), discover)?;
    let Source { labels, surveyed, holdings, gaps, .. } = &mut source;
    gaps.extend(catalog.gaps.iter().map(|(group, reason)| Gap {
        what: format!("*.{group}"),
        namespaces: surveyed.iter().cloned().collect(),
        reason: reason.clone(),
    }));
    let registrations = cluster.list_if_served(&Query::all(&Kind::REGISTRATION)).await;
    gaps.extend(registrations.as_ref().err().map(|error| gap(&Kind::REGISTRATION, Vec::new(), error)));
    let registry = Registry::new(registrations.unwrap_or_default()).into();
    let planner = Planner { spec: spec.clone(), registry, ..Planner::default() };
    let followed = catalog.kinds().map(|served| (served.preferred(), served.namespaced));
    let targets = destination.map(|_| Targets::new(followed.filter(|(kind, _)| stays(kind))));
    let reader = Reader { cluster, observer: Observer { planner, labels, surveyed, targets } };

    let namespaced = catalog.kinds().filter(|served| served.namespaced);
    let namespaced =
        namespaced.map(|served| destination.map_or(served.preferred(), |it| served.version_for(it)));
    // Endpoints name no host, and nearly all are made for a Service.
    let namespaced =
        namespaced.filter(|kind| select::wants_kind(kind, spec) && kind.id() != ("", "Endpoints"));
    let kinds = namespaced.chain(&*CLUSTER_KINDS);
    let read = async |kind| Ok::<_, ClusterError>((kind, reader.read(kind).await?));
    let lists = stream::iter(kinds).map(read).buffer_unordered(LISTS_AT_ONCE);
    // In the order of their kinds, so that the same cluster gives the same report.
    for (kind, (sightings, gap)) in lists.try_collect::<BTreeMap<_, _>>().await? {
        gaps.extend(gap);
        for (namespace, facts) in sightings {
            let holdings = holdings.entry(namespace).or_default();
            facts.into_iter().for_each(|fact| holdings.record(kind, fact));
        }
    }
    Ok(source)
}

/// Whether the destination must have its own objects of a kind that others refer to.
fn stays(kind: &Kind) -> bool {
    !kind.group.is_empty() && !kind.is(&Kind::PRIORITY_CLASS) && !kind.is(&Kind::CLUSTER_ROLE)
}

async fn read_namespaces(cluster: &Cluster, selection: Selection) -> Result<Source, SurveyError> {
    let (every, mut source) = (Query::all(&Kind::NAMESPACE), Source::default());
    let all = match (cluster.skim(&every, Some).await, &selection) {
        (Err(error), Selection::Named(names)) if error.is_forbidden() => {
            source.gaps.push(gap(&Kind::NAMESPACE, Vec::new(), &error));
            read_each(cluster, names).await?
        }
        (Err(error), _) if error.is_forbidden() => return Err(SurveyError::Unlisted(error)),
        (all, _) => all?,
    };
    source.labels =
        all.iter().map(|one| (one.name().to_owned(), one.at("/metadata/labels").clone())).collect();
    match selection {
        Selection::Named(names) => {
            if let Some(name) = names.iter().find(|name| !source.labels.contains_key(*name)) {
                let suggestion = names::suggestion(name, source.labels.keys().map(String::as_str));
                return Err(SurveyError::Missing { name: name.clone(), suggestion });
            }
            (source.surveyed, source.named) = (names.clone(), names);
        }
        Selection::Labelled(selector) if selector.is_empty() => {
            source.surveyed.extend(source.labels.keys().cloned())
        }
        Selection::Labelled(selector) => {
            let name = |one: Object| Some(one.name().to_owned());
            source.surveyed.extend(cluster.skim_metadata(&every.labelled(&selector), name).await?);
            if source.surveyed.is_empty() {
                return Err(SurveyError::NoneSelected(selector));
            }
        }
    }
    source.holdings.extend(source.surveyed.iter().map(|name| (name.clone(), Default::default())));
    for namespace in &all {
        if let Some(holdings) = source.holdings.get_mut(namespace.name()) {
            holdings.ended = apart::end_shown_by(&Kind::NAMESPACE, namespace);
        }
    }
    Ok(source)
}

/// A tenant may not be allowed to see even its own, which is then taken to exist.
async fn read_each(cluster: &Cluster, names: &BTreeSet<String>) -> Result<Vec<Object>, ClusterError> {
    let read = async |name: &String| match cluster.get(&Kind::NAMESPACE.named(name)).await {
        Err(error) if error.is_forbidden() => {
            Ok(Some(Object::new(&Kind::NAMESPACE.named(name), Value::Null)))
        }
        found => found,
    };
    let found: Vec<_> = stream::iter(names).map(read).buffered(LISTS_AT_ONCE).try_collect().await?;
    Ok(found.into_iter().flatten().collect())
}

impl Reader<'_> {
    /// Whoever may not list the whole cluster may yet list each namespace.
    async fn read(&self, kind: &Kind) -> Result<(Sightings, Option<Gap>), ClusterError> {
        let (surveyed, mut missed) = (self.observer.surveyed, None);
        let (is_unscoped, has_outsiders) = (CLUSTER_KINDS.contains(kind), sight::matters_everywhere(kind));
        if is_unscoped || has_outsiders || surveyed.len() > FEW {
            match self.list(kind, None).await? {
                Ok(sightings) => return Ok((sightings, None)),
                Err(error) if is_unscoped => return Ok((Vec::new(), Some(gap(kind, Vec::new(), &error)))),
                Err(error) if error.is_forbidden() => {
                    missed = has_outsiders.then(|| gap(kind, Vec::new(), &error))
                }
                Err(error) => {
                    return Ok((Vec::new(), Some(gap(kind, surveyed.iter().cloned().collect(), &error))));
                }
            }
        }
        let mut sightings = Vec::new();
        for namespace in surveyed {
            match self.list(kind, Some(namespace)).await? {
                Ok(more) => sightings.extend(more),
                Err(error) => missed
                    .get_or_insert_with(|| gap(kind, Vec::new(), &error))
                    .namespaces
                    .push(namespace.clone()),
            }
        }
        Ok((sightings, missed))
    }

    /// The inner error is about this kind alone. The outer one is that the whole server has gone.
    async fn list(
        &self,
        kind: &Kind,
        namespace: Option<&str>,
    ) -> Result<Result<Sightings, ClusterError>, ClusterError> {
        let sight = |object: Object| {
            let namespace = object.namespace().unwrap_or_default().to_owned();
            Some((namespace, self.observer.sight(kind, object).into_boxed_slice()))
                .filter(|(_, facts)| !facts.is_empty())
        };
        let query = Query::of(kind, namespace);
        let listing = if sight::needs_only_metadata(kind) {
            self.cluster.skim_metadata(&query, sight).await
        } else {
            self.cluster.skim(&query, sight).await
        };
        match listing {
            // Its CRD was deleted a moment ago.
            Err(error) if error.is_not_found() => Ok(Ok(Vec::new())),
            Err(error) if !error.is_forbidden() => self.cluster.ping().await.map(|()| Err(error)),
            listing => Ok(listing),
        }
    }
}

fn gap(kind: &Kind, namespaces: Vec<String>, error: &ClusterError) -> Gap {
    let reason = if error.is_forbidden() {
        "these credentials may not list them".to_owned()
    } else {
        error.to_string()
    };
    Gap { what: kind.resource(), namespaces, reason }
}
