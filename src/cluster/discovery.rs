//! Which kinds a cluster serves.
//!
//! A server that can describe all its groups in one answer is asked for that, and then only whether
//! it has changed, so a catalog is never stale. The old clusters that people migrate away from are
//! asked group by group. So is a group that the server could not reach: a broken aggregated API
//! must show up as a named gap, and not as an empty group.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::header::{ACCEPT, ETAG, IF_NONE_MATCH};
use http::{HeaderValue, Method};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroup, APIResource, APIResourceList, ObjectMeta};
use serde::Deserialize;
use serde_json::Value;

use super::Cluster;
use super::error::{Problem, Result};
use super::index::GroupVersion;
use super::transport::{Call, version_url};
use crate::api::Kind;

const AT_ONCE: usize = 16;
/// A broken aggregated API can stay so for months, and must not hold up every run.
const PATIENCE: Duration = Duration::from_secs(3);
const ALL_AT_ONCE: &str =
    "application/json;g=apidiscovery.k8s.io;v=v2;as=APIGroupDiscoveryList,application/json";

#[derive(Default)]
pub struct Catalog {
    /// By group and name.
    kinds: BTreeMap<(String, String), Served>,
    /// Groups that did not answer, and why. Their kinds are unknown, which is not empty.
    pub gaps: BTreeMap<String, String>,
}

pub struct Served {
    /// The server's preferred version first. Never empty.
    pub versions: Vec<Kind>,
    pub namespaced: bool,
    pub categories: Vec<String>,
}

/// An answer in either form.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Index {
    groups: Vec<APIGroup>,
    items: Vec<IndexedGroup>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IndexedGroup {
    metadata: ObjectMeta,
    versions: Vec<IndexedVersion>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct IndexedVersion {
    version: String,
    freshness: String,
    resources: Vec<IndexedResource>,
}

#[derive(Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct IndexedResource {
    resource: String,
    response_kind: Option<BTreeMap<String, String>>,
    scope: String,
    verbs: Option<Vec<String>>,
    categories: Option<Vec<String>>,
}

impl Cluster {
    /// Finds the kinds that can be listed and created, in the groups that `wanted` accepts.
    pub async fn discover(&self, wanted: impl Fn(&str) -> bool) -> Result<Catalog> {
        let index = self.retrying("list the API groups", async || self.index().await).await?;
        let core = GroupVersion { group: String::new(), version: "v1".to_owned(), resources: None };
        let versions = index.iter().filter(|one| wanted(&one.group)).chain([&core]);
        let answers = stream::iter(versions).map(async |one| (one, self.resources(one).await));

        let mut catalog = Catalog::default();
        for (GroupVersion { group, version, .. }, answer) in
            answers.buffered(AT_ONCE).collect::<Vec<_>>().await
        {
            match answer {
                Ok(resources) => {
                    resources.into_iter().for_each(|resource| catalog.add(group, version, resource))
                }
                // Its last CRD was deleted a moment ago.
                Err(error) if error.is_not_found() => {}
                Err(error) if is_built_in(group) => return Err(error),
                Err(error) => drop(catalog.gaps.insert(group.clone(), error.to_string())),
            }
        }
        Ok(catalog)
    }

    /// The 34 of Kubernetes 1.34, unless it will not say.
    pub async fn minor_version(&self) -> Result<Option<u32>> {
        match self.call::<Value>("read the version", Call::new(Method::GET, "/version".into())).await {
            // Some providers append a plus.
            Ok(version) => {
                Ok(version["minor"].as_str().and_then(|minor| minor.trim_end_matches('+').parse().ok()))
            }
            Err(error) if error.is_verdict() => Ok(None),
            Err(error) => Err(error),
        }
    }

    async fn index(&self) -> Result<Arc<[GroupVersion]>, Problem> {
        let known = self.catalog.lock().clone();
        let call =
            Call::new(Method::GET, "/apis".into()).with_header(ACCEPT, HeaderValue::from_static(ALL_AT_ONCE));
        let call = known.iter().fold(call, |call, (tag, _)| call.with_header(IF_NONE_MATCH, tag.clone()));
        let answer = match (self.exchange(&call).await, known) {
            (Err(Problem::Refused { status, .. }), Some((_, index))) if status.code == 304 => {
                return Ok(index);
            }
            (answer, _) => answer?,
        };
        let index: Index = serde_json::from_slice(answer.body()).map_err(|_| Problem::Garbled)?;
        let index: Arc<[_]> = index.into_versions().collect();
        // Every cluster has some.
        if index.is_empty() {
            return Err(Problem::Garbled);
        }
        *self.catalog.lock() = answer.headers().get(ETAG).map(|tag| (tag.clone(), index.clone()));
        Ok(index)
    }

    async fn resources(
        &self,
        GroupVersion { group, version, resources }: &GroupVersion,
    ) -> Result<Vec<APIResource>> {
        if let Some(resources) = resources {
            return Ok(resources.clone());
        }
        let cluster = if is_built_in(group) { self } else { &self.impatient(PATIENCE) };
        let call = Call::new(Method::GET, version_url(group, version));
        Ok(cluster.call::<APIResourceList>(&format!("discover {group}/{version}"), call).await?.resources)
    }
}

impl Index {
    fn into_versions(self) -> impl Iterator<Item = GroupVersion> {
        let named =
            self.groups.into_iter().flat_map(|APIGroup { name, mut versions, preferred_version, .. }| {
                versions.sort_by_key(|version| Some(version) != preferred_version.as_ref());
                versions.into_iter().map(move |one| GroupVersion {
                    group: name.clone(),
                    version: one.version,
                    resources: None,
                })
            });
        let described = self.items.into_iter().flat_map(|IndexedGroup { metadata, versions }| {
            versions.into_iter().map(move |IndexedVersion { version, freshness, resources }| GroupVersion {
                group: metadata.name.clone().unwrap_or_default(),
                version,
                resources: (freshness == "Current").then(|| resources.into_iter().map(Into::into).collect()),
            })
        });
        named.chain(described)
    }
}

impl From<IndexedResource> for APIResource {
    fn from(indexed: IndexedResource) -> Self {
        Self {
            name: indexed.resource,
            kind: indexed.response_kind.and_then(|mut kind| kind.remove("kind")).unwrap_or_default(),
            namespaced: indexed.scope == "Namespaced",
            verbs: indexed.verbs.unwrap_or_default(),
            categories: indexed.categories,
            ..Self::default()
        }
    }
}

/// Other people's groups must have a dot in their name.
fn is_built_in(group: &str) -> bool {
    !group.contains('.') || matches!(group, "rbac.authorization.k8s.io" | "networking.k8s.io")
}

impl Catalog {
    fn add(&mut self, group: &str, version: &str, resource: APIResource) {
        let offers = |verb: &str| resource.verbs.iter().any(|offered| offered == verb);
        if resource.name.contains('/') || !offers("list") || !offers("create") {
            return;
        }
        let served = self.kinds.entry((group.to_owned(), resource.kind.clone())).or_insert_with(|| Served {
            versions: Vec::new(),
            namespaced: resource.namespaced,
            categories: resource.categories.unwrap_or_default(),
        });
        served.versions.push(Kind::discovered(group, version, &resource.kind, &resource.name));
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Served> {
        self.kinds.values()
    }

    pub fn versions(&self) -> impl Iterator<Item = &Kind> {
        self.kinds().flat_map(|served| &served.versions)
    }

    /// The kind in the version that this cluster prefers, if it serves it at all.
    pub fn preferred(&self, id: (&str, &str)) -> Option<&Kind> {
        self.find(id).map(Served::preferred)
    }

    pub fn find(&self, (group, name): (&str, &str)) -> Option<&Served> {
        self.kinds.get(&(group.to_owned(), name.to_owned()))
    }

    /// Why a destination could not take objects of this version. `defined` names the CRDs that it is to be given.
    pub fn reason_unserved(&self, kind: &Kind, defined: &[String]) -> Option<String> {
        match (self.find(kind.id()), self.gaps.get(&*kind.group)) {
            (Some(served), _) if served.versions.contains(kind) => None,
            (Some(served), _) => Some(format!(
                "the clusters serve no version of this kind in common: {} at the source, {} on the destination; \
                 upgrade one of them",
                kind.version,
                served.preferred().version,
            )),
            (None, Some(cause)) => Some(format!("its API group does not answer on the destination: {cause}")),
            (None, None) if defined.contains(&kind.resource()) => None,
            (None, None) => Some(format!(
                "the destination does not serve {}; install it there, or list {kind} in spec.excludeResourceTypes",
                kind.resource()
            )),
        }
    }
}

impl Served {
    pub fn preferred(&self) -> &Kind {
        &self.versions[0]
    }

    /// A version that another cluster serves too, if there is one.
    pub fn version_for(&self, other: &Catalog) -> &Kind {
        let theirs = other.find(self.preferred().id());
        let is_common = |version: &&Kind| theirs.is_some_and(|served| served.versions.contains(version));
        self.versions.iter().find(is_common).unwrap_or(self.preferred())
    }
}
