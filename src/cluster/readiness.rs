//! Waiting until something that has been created can be used.

use std::time::Duration;

use super::{Cluster, Query};
use crate::api::{Kind, Object};
use crate::supervision::{Failure, Result};

impl Cluster {
    pub async fn await_established(&self, crd: &str) -> Result<()> {
        let is = |crd: &Object, condition, status| crd.condition(condition)["status"] == status;
        let is_decided = |crd: &Object| is(crd, "Established", "True") || is(crd, "NamesAccepted", "False");
        let reference = Kind::CRD.named(crd);
        let found = self.wait_until(&reference, self.deadline(), |crd| crd.is_some_and(is_decided)).await?;
        let found = found.unwrap_or_default();
        if is(&found, "Established", "True") {
            return Ok(());
        }
        let cause =
            found.condition("NamesAccepted")["message"].as_str().unwrap_or("it was not established in time");
        Err(Failure::permanent(format!("{} does not serve {reference}: {cause}", self.name)))
    }

    /// Waits for a Service to have a ready endpoint.
    pub async fn await_backend(&self, namespace: &str, service: &str, patience: Duration) -> Result<()> {
        let serves = |slice: &Object| {
            slice.label("kubernetes.io/service-name") == Some(service)
                && slice.items("/endpoints").iter().any(|endpoint| endpoint["conditions"]["ready"] != false)
        };
        let query = Query::within(&Kind::ENDPOINT_SLICE, namespace);
        if self.wait_until_all(&query, patience, |slices| slices.iter().any(serves)).await?.iter().any(serves)
        {
            return Ok(());
        }
        Err(Failure::permanent(format!("its backend, Service {namespace}/{service}, has no ready pod")))
    }
}
