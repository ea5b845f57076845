//! Which kinds a cluster serves.
//!
//! Each group version is asked separately. That works on the old clusters that people migrate
//! away from, and a broken aggregated API shows up as a named gap instead of an empty group.

use std::collections::BTreeMap;
use std::time::Duration;

use futures::{StreamExt, stream};
use http::Method;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::{APIGroupList, APIResource, APIResourceList};

use super::transport::{Call, version_url};
use super::{Cluster, ClusterError};
use crate::api::Kind;

const AT_ONCE: usize = 16;
/// A broken aggregated API can stay so for months, and must not hold up every run.
const PATIENCE: Duration = Duration::from_secs(3);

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

impl Cluster {
    /// Finds the kinds that can be listed and created, in the groups that `wanted` accepts.
    pub async fn discover(&self, wanted: impl Fn(&str) -> bool) -> Result<Catalog, ClusterError> {
        let listing: APIGroupList =
            self.call("list the API groups", Call::new(Method::GET, "/apis".into())).await?;
        let mut versions = vec![(String::new(), "v1".to_owned())];
        for mut group in listing.groups.into_iter().filter(|group| wanted(&group.name)) {
            group.versions.sort_by_key(|version| Some(version) != group.preferred_version.as_ref());
            versions.extend(group.versions.into_iter().map(|version| (group.name.clone(), version.version)));
        }
        let brief = self.impatient(PATIENCE);
        let ask = async |(group, version): (String, String)| {
            let cluster = if is_built_in(&group) { self } else { &brief };
            let call = Call::new(Method::GET, version_url(&group, &version));
            let answer = cluster.call::<APIResourceList>(&format!("discover {group}/{version}"), call).await;
            (group, version, answer)
        };
        let mut catalog = Catalog::default();
        for (group, version, answer) in
            stream::iter(versions).map(ask).buffered(AT_ONCE).collect::<Vec<_>>().await
        {
            match answer {
                Ok(list) => {
                    list.resources.into_iter().for_each(|resource| catalog.add(&group, &version, resource))
                }
                // Its last CRD was deleted a moment ago.
                Err(error) if error.is_not_found() => {}
                Err(error) if is_built_in(&group) => return Err(error),
                Err(error) => drop(catalog.gaps.insert(group, error.to_string())),
            }
        }
        Ok(catalog)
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
        served.versions.push(Kind {
            group: group.to_owned().into(),
            version: version.to_owned().into(),
            name: resource.kind.into(),
            plural: resource.name.into(),
        });
    }

    pub fn kinds(&self) -> impl Iterator<Item = &Served> {
        self.kinds.values()
    }

    /// The kind in the version that this cluster prefers, if it serves it at all.
    pub fn preferred(&self, id: (&str, &str)) -> Option<&Kind> {
        self.find(id).map(Served::preferred)
    }

    pub fn find(&self, (group, name): (&str, &str)) -> Option<&Served> {
        self.kinds.get(&(group.to_owned(), name.to_owned()))
    }
}

impl Served {
    pub fn preferred(&self) -> &Kind {
        &self.versions[0]
    }
}
