//! Listing in pages. A list is whole or it is an error.

use std::fmt;
use std::ops::RangeInclusive;

use http::header::ACCEPT;
use http::{HeaderValue, Method};
use serde::Deserialize;
use serde_json::value::RawValue;

use super::error::{Problem, Result};
use super::transport::{Call, collection_url};
use super::{Cluster, ClusterError, skim};
use crate::api::{Kind, Object, overflow};

/// How often a list may start over because its continue token expired.
const RESTARTS: usize = 5;
/// Room for half a million Secrets in a namespace. A list that goes on longer will never end.
const MOST_PAGES: usize = 5000;
const LONGEST_PAGE: usize = 1000;
/// What a page may grow to, if all its objects were as large as the largest so far.
const PAGE_BYTES: usize = 4 << 20;

const WHOLE: &str = "application/json";
/// An aggregated server may not offer the first.
const METADATA: &str = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1, application/json";

/// Some objects of one kind.
#[derive(Clone)]
pub struct Query {
    pub(super) kind: Kind,
    pub(super) namespace: Option<String>,
    pub(super) labels: String,
    pub(super) fields: String,
    pub(super) most: usize,
}

#[derive(Deserialize)]
struct Page {
    #[serde(default)]
    metadata: Cursor,
    /// Unparsed, so that only one object at a time takes up a tree's worth of memory.
    items: Option<Vec<Box<RawValue>>>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Cursor {
    r#continue: String,
}

#[derive(Deserialize)]
struct Versioned {
    metadata: Version,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    name: String,
    #[serde(default)]
    resource_version: String,
}

impl Query {
    pub fn all(kind: &Kind) -> Self {
        let (labels, fields) = Default::default();
        Self { kind: kind.clone(), namespace: None, labels, fields, most: usize::MAX }
    }

    pub fn within(kind: &Kind, namespace: &str) -> Self {
        Self { namespace: Some(namespace.to_owned()), ..Self::all(kind) }
    }

    /// Within a namespace, or else everywhere.
    pub fn of(kind: &Kind, namespace: Option<&str>) -> Self {
        Self { namespace: namespace.map(str::to_owned), ..Self::all(kind) }
    }

    pub fn labelled(self, selector: impl Into<String>) -> Self {
        Self { labels: selector.into(), ..self }
    }

    pub fn with_field(self, field: &str, value: &str) -> Self {
        let value = value.replace('\\', "\\\\").replace(',', "\\,").replace('=', "\\=");
        Self { fields: format!("{field}={value}"), ..self }
    }

    /// A listing stops, as an error, at the page that takes it past so many.
    pub fn at_most(self, most: usize) -> Self {
        Self { most, ..self }
    }

    fn page_size(&self) -> usize {
        // These can be a mebibyte each.
        if [Kind::SECRET, Kind::CONFIG_MAP, Kind::CRD].iter().any(|kind| self.kind.is(kind)) {
            100
        } else {
            500
        }
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.namespace {
            Some(namespace) => write!(f, "{} in {namespace}", self.kind.resource()),
            None => f.write_str(&self.kind.resource()),
        }
    }
}

impl Cluster {
    pub async fn list(&self, query: &Query) -> Result<Vec<Object>> {
        self.list_as(query, Some).await
    }

    /// Keeps only what `digest` makes of each object. It may see an object more than once.
    pub async fn list_as<T>(&self, query: &Query, digest: impl Fn(Object) -> Option<T>) -> Result<Vec<T>> {
        let parse = |json: &str| {
            let mut object = serde_json::from_str::<Object>(json)?;
            object.set_kind(&query.kind);
            overflow::gather(&mut object);
            Ok(digest(object))
        };
        self.page_through(query, WHOLE, query.page_size()..=query.page_size(), parse).await
    }

    /// As [`Self::list_as`], and faster, for a reader that does not ask who wrote which field.
    pub async fn skim<T>(&self, query: &Query, digest: impl Fn(Object) -> Option<T>) -> Result<Vec<T>> {
        let parse = |json: &str| skim::parse(json, &query.kind).map(&digest);
        self.page_through(query, WHOLE, query.page_size()..=LONGEST_PAGE, parse).await
    }

    /// The same, for a reader that needs nothing but `metadata`.
    pub async fn skim_metadata<T>(
        &self,
        query: &Query,
        digest: impl Fn(Object) -> Option<T>,
    ) -> Result<Vec<T>> {
        self.page_through(query, METADATA, LONGEST_PAGE..=LONGEST_PAGE, |json| {
            skim::parse(json, &query.kind).map(&digest)
        })
        .await
    }

    /// The name and the `resourceVersion` of each.
    pub async fn list_versions(&self, query: &Query) -> Result<Vec<(String, String)>> {
        let parse = |json: &str| {
            let Versioned { metadata } = serde_json::from_str(json)?;
            Ok(Some((metadata.name, metadata.resource_version)))
        };
        self.page_through(query, METADATA, LONGEST_PAGE..=LONGEST_PAGE, parse).await
    }

    /// Pages grow while the objects are small, since each costs the server as much as a few hundred of those.
    async fn page_through<T>(
        &self,
        query: &Query,
        form: &'static str,
        sizes: RangeInclusive<usize>,
        parse: impl Fn(&str) -> serde_json::Result<Option<T>>,
    ) -> Result<Vec<T>> {
        let action = format!("list {query}");
        let (mut kept, mut cursor, mut restarts) = (Vec::new(), String::new(), 0);
        let (mut page_size, mut largest) = (*sizes.start(), 1);
        for _ in 0..MOST_PAGES {
            let call = Call::new(Method::GET, collection_url(&query.kind, query.namespace.as_deref()))
                .with_header(ACCEPT, HeaderValue::from_static(form))
                .with("limit", &page_size.to_string())
                .with("continue", &cursor)
                .with("labelSelector", &query.labels)
                .with("fieldSelector", &query.fields);
            let page: Page = match self.call(&action, call).await {
                Err(error) if error.code() == Some(410) && restarts < RESTARTS => {
                    (kept, cursor, restarts) = (Vec::new(), String::new(), restarts + 1);
                    continue;
                }
                other => other?,
            };
            for item in page.items.into_iter().flatten() {
                let Ok(parsed) = parse(item.get()) else {
                    return Err(ClusterError { action, cause: Problem::Garbled, given_up: None });
                };
                kept.extend(parsed);
                largest = largest.max(item.get().len());
            }
            page_size = (PAGE_BYTES / largest).clamp(*sizes.start(), *sizes.end());
            if kept.len() > query.most {
                break;
            }
            cursor = page.metadata.r#continue;
            if cursor.is_empty() {
                return Ok(kept);
            }
        }
        let cause = Problem::TooLong(query.most.min(MOST_PAGES * page_size));
        Err(ClusterError { action, cause, given_up: None })
    }

    /// As [`Self::list`], but a kind that this cluster does not serve has no objects.
    pub async fn list_if_served(&self, query: &Query) -> Result<Vec<Object>> {
        self.list_as_if_served(query, Some).await
    }

    /// As [`Self::list_if_served`], for kinds that a tenant may not list and can do without.
    pub async fn list_if_allowed(&self, query: &Query) -> Result<Vec<Object>> {
        match self.list_if_served(query).await {
            Err(error) if error.is_forbidden() => Ok(Vec::new()),
            other => other,
        }
    }

    /// Also for a kind that discovery has shown, whose CRD may since have been deleted.
    pub async fn list_as_if_served<T>(
        &self,
        query: &Query,
        keep: impl Fn(Object) -> Option<T>,
    ) -> Result<Vec<T>> {
        match self.list_as(query, keep).await {
            Err(error) if error.is_not_found() => Ok(Vec::new()),
            other => other,
        }
    }
}
