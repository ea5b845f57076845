//! Values that have the right type, and still cannot work.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Config, is_socket_or_empty};
use crate::api::names;
use crate::capacity::quantity;

const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);
const SELECTOR: &str = "must be a label selector, such as \"shard=a\" or \"shard in (a, b), !paused\"";
const HIGHEST_LIMIT: usize = 10_000;

impl Config {
    /// The first key with an impossible value, and the rule that it breaks.
    pub(super) fn flaw(&self) -> Option<(&'static str, String)> {
        let limit = |key, value| {
            (key, (1..=HIGHEST_LIMIT).contains(&value), format!("must be from 1 to {HIGHEST_LIMIT}"))
        };
        let wait = |key, value| {
            let possible = (Duration::from_millis(1)..=LONGEST_WAIT).contains(&value);
            (key, possible, "must be from 1ms to 7days".to_owned())
        };
        let rule = |key, holds, rule: &str| (key, holds, rule.to_owned());
        let namespace = |key, name: &str| rule(key, names::is_label(name), "must be a namespace's name");
        let name_of = |key, name: &str, kind| {
            (key, name.is_empty() || names::is_subdomain(name), format!("must be a {kind}'s name"))
        };
        let at_least =
            |key, value: Duration, other, least| (key, value >= least, format!("must be at least {other}"));
        let Self { leader_election: election, limits, retry, timeouts, mover, appwrappers, resizer, .. } =
            self;
        let is_image = !mover.image.is_empty() && !mover.image.contains(char::is_whitespace);
        let are_names = |all: &[String]| all.iter().all(|name| names::is_subdomain(name));

        let are_quantities =
            |all: &BTreeMap<_, String>| all.values().all(|text| quantity::parse(text).is_some());
        let is_label =
            |(key, value): (&String, &String)| names::is_label_key(key) && names::is_label_value(value);
        let is_within_limit = |(resource, request): (&String, &String)| {
            let amount = quantity::parse_thousandths;
            mover.limits.get(resource).is_none_or(|limit| amount(request) <= amount(limit))
        };
        let is_host = |host: &String| !host.is_empty() && !host.contains(['/', ' ']);
        let rules = [
            namespace("admin_namespace", &self.admin_namespace),
            wait("leader_election.lease_duration", election.lease_duration),
            wait("leader_election.retry_period", election.retry_period),
            rule(
                "leader_election.renew_deadline",
                election.retry_period < election.renew_deadline
                    && election.renew_deadline < election.lease_duration,
                "must be above retry_period, and below lease_duration",
            ),
            limit("limits.migrations", limits.migrations),
            limit("limits.volumes", limits.volumes),
            limit("limits.applies", limits.applies),
            rule(
                "limits.volume_bandwidth",
                limits.volume_bandwidth.is_empty() || limits.volume_bytes_per_second().is_some(),
                "must be empty, or a quantity of 1Ki or more, such as \"50Mi\"",
            ),
            limit("migration.max_namespaces", self.migration.max_namespaces),
            rule("migration.max_objects", self.migration.max_objects > 0, "must be 1 or more"),
            limit("migration.max_passes", self.migration.max_passes),
            limit("mover.per_node", mover.per_node),
            rule(
                "mover.journals_per_node",
                mover.journals_per_node <= 6,
                "must be 6 or less, to leave the kubelet its watches",
            ),
            wait("mover.sweep_interval", mover.sweep_interval),
            wait("timeouts.snapshot", timeouts.snapshot),
            wait("timeouts.snapshot_ready", timeouts.snapshot_ready),
            rule("watch_selector", names::is_selector(&self.watch_selector), SELECTOR),
            rule("appwrappers.selector", names::is_selector(&appwrappers.selector), SELECTOR),
            wait("retry.first_delay", retry.first_delay),
            wait("retry.max_delay", retry.max_delay),
            wait("retry.give_up_after", retry.give_up_after),
            at_least("retry.max_delay", retry.max_delay, "retry.first_delay", retry.first_delay),
            wait("timeouts.request", timeouts.request),
            wait("timeouts.reference", timeouts.reference),
            wait("timeouts.mover_start", timeouts.mover_start),
            wait("timeouts.volume_change", timeouts.volume_change),
            wait("cutover.downtime_limit", self.cutover.downtime_limit),
            wait("cutover.ready_timeout", self.cutover.ready_timeout),
            wait("cutover.job_timeout", self.cutover.job_timeout),
            wait("cutover.warm_interval", self.cutover.warm_interval),
            rule("bridge.replicas", (1..=20).contains(&self.bridge.replicas), "must be from 1 to 20"),
            wait("bridge.settle", self.bridge.settle),
            wait("bridge.drain", self.bridge.drain),
            wait("bridge.certificate_lifetime", self.bridge.certificate_lifetime),
            at_least(
                "bridge.certificate_lifetime",
                self.bridge.certificate_lifetime,
                "3s",
                Duration::from_secs(3),
            ),
            rule(
                "bridge.requests",
                are_quantities(&self.bridge.requests),
                "must be quantities, such as \"16Mi\"",
            ),
            rule(
                "bridge.limits",
                are_quantities(&self.bridge.limits),
                "must be quantities, such as \"256Mi\"",
            ),
            wait("rules.command_timeout", self.rules.command_timeout),
            wait("rules.max_hold", self.rules.max_hold),
            wait("pairs.probe_interval", self.pairs.probe_interval),
            namespace("stork.lock_namespace", &self.stork.lock_namespace),
            rule("stork.lock_name", names::is_subdomain(&self.stork.lock_name), "must be an object's name"),
            wait("appwrappers.backoff", appwrappers.backoff),
            rule(
                "appwrappers.head_of_line_hold",
                appwrappers.head_of_line_hold <= LONGEST_WAIT,
                "must be at most 7days",
            ),
            name_of("appwrappers.service_account", &appwrappers.service_account, "ServiceAccount"),
            rule(
                "appwrappers.extra_kinds",
                are_names(&appwrappers.extra_kinds),
                "must be plurals with their groups, such as \"rayjobs.ray.io\"",
            ),
            rule(
                "resizer.csi_address",
                is_socket_or_empty(&resizer.csi_address),
                "must be a Unix socket's path",
            ),
            rule(
                "resizer.lease_namespace",
                resizer.lease_namespace.is_empty() || names::is_label(&resizer.lease_namespace),
                "must be a namespace's name",
            ),
            limit("resizer.workers", resizer.workers),
            wait("resizer.timeout", resizer.timeout),
            wait("resizer.resync_period", resizer.resync_period),
            wait("resizer.retry_interval_start", resizer.retry_interval_start),
            wait("resizer.retry_interval_max", resizer.retry_interval_max),
            at_least(
                "resizer.retry_interval_max",
                resizer.retry_interval_max,
                "resizer.retry_interval_start",
                resizer.retry_interval_start,
            ),
            rule("mover.image", is_image, "must be an image reference"),
            name_of("mover.priority_class", &mover.priority_class, "PriorityClass"),
            rule("mover.requests", are_quantities(&mover.requests), "must hold quantities, such as \"64Mi\""),
            rule("mover.limits", are_quantities(&mover.limits), "must hold quantities, such as \"1Gi\""),
            rule(
                "mover.requests",
                mover.requests.iter().all(is_within_limit),
                "must not be above mover.limits",
            ),
            rule("mover.labels", mover.labels.iter().all(is_label), "must be valid Kubernetes labels"),
            rule(
                "pairs.allowed_servers",
                self.pairs.allowed_servers.iter().all(is_host),
                "must be hosts, such as \"api.example.com:6443\", and not URLs",
            ),
            rule(
                "mover.image_pull_secrets",
                are_names(&mover.image_pull_secrets),
                "must be names of Secrets",
            ),
        ];
        rules.into_iter().find(|(_, holds, _)| !holds).map(|(key, _, rule)| (key, rule))
    }
}
