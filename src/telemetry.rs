//! What this process has done since it began, for Prometheus. No label here names a user's object,
//! so no series has to be removed.

use std::sync::LazyLock;

use prometheus_client::metrics::counter::Counter;
use prometheus_client::metrics::family::Family;
use prometheus_client::metrics::gauge::Gauge;
use prometheus_client::metrics::histogram::{Histogram, exponential_buckets};
use prometheus_client::registry::Registry;

pub static TOTALS: LazyLock<Totals> = LazyLock::new(Totals::new);

type Labels<const N: usize> = [(&'static str, &'static str); N];

pub struct Totals {
    pub request_seconds: Family<Labels<2>, Histogram>,
    pub request_failures: Family<Labels<2>, Counter>,
    pub request_retries: Family<Labels<1>, Counter>,
    pub actor_restarts: Family<Labels<2>, Counter>,
    pub objects: Family<Labels<1>, Counter>,
    pub bytes_sent: Counter,
    pub movers_swept: Counter,
    pub leader: Family<[(&'static str, String); 1], Gauge>,
    pub config_refused: Gauge,
}

impl Totals {
    fn new() -> Self {
        Self {
            request_seconds: Family::new_with_constructor(|| {
                Histogram::new(exponential_buckets(0.005, 2.0, 13))
            }),
            request_failures: Family::default(),
            request_retries: Family::default(),
            actor_restarts: Family::default(),
            objects: Family::default(),
            bytes_sent: Counter::default(),
            movers_swept: Counter::default(),
            leader: Family::default(),
            config_refused: Gauge::default(),
        }
    }

    pub fn registry(&self) -> Registry {
        let mut registry = Registry::default();
        let all = registry.sub_registry_with_prefix("drover");
        all.register(
            "api_request_duration_seconds",
            "How long API servers took to answer",
            self.request_seconds.clone(),
        );
        all.register(
            "api_failures",
            "Requests that were throttled, failed or went unanswered",
            self.request_failures.clone(),
        );
        all.register("api_retries", "Requests that were sent again", self.request_retries.clone());
        all.register(
            "actor_restarts",
            "Actors built again after a failure or a panic",
            self.actor_restarts.clone(),
        );
        all.register("objects", "Objects that runs have dealt with", self.objects.clone());
        all.register("volume_sent_bytes", "Volume data sent", self.bytes_sent.clone());
        all.register(
            "orphans_swept",
            "Objects of movers removed after their run had gone",
            self.movers_swept.clone(),
        );
        all.register("leader", "Whether this process holds a Lease", self.leader.clone());
        all.register(
            "config_refused",
            "Whether the config file was refused when it was last read",
            self.config_refused.clone(),
        );
        registry
    }
}
