//! A server's list of its API groups, as a connection remembers it.

use std::sync::Arc;

use http::HeaderValue;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::APIResource;
use parking_lot::Mutex;

/// The last index that a server gave, and its tag.
pub(super) type Remembered = Mutex<Option<(HeaderValue, Arc<[GroupVersion]>)>>;

/// In the server's order of preference.
pub(super) struct GroupVersion {
    pub group: String,
    pub version: String,
    /// `None` if they must be asked for.
    pub resources: Option<Vec<APIResource>>,
}
