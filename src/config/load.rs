//! Layers the defaults, a file and the environment, and refuses by name whatever cannot work.

use std::collections::{BTreeMap, HashMap};
use std::path::{Path, PathBuf};
use std::time::Duration;

use toml::{Table, Value};

use super::{Config, is_socket_or_empty};
use crate::api::names;
use crate::capacity::quantity;

const DEFAULTS: &str = include_str!("../../config/drover.toml");
const ENV_PREFIX: &str = "DROVER_";
const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);
const HIGHEST_LIMIT: usize = 10_000;

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the config file {path}: {cause}")]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("{origin} is not valid TOML: {cause}")]
    Syntax { origin: String, cause: Box<toml::de::Error> },
    #[error("{origin}: unknown key {key:?}{suggestion}")]
    UnknownKey { origin: String, key: String, suggestion: String },
    #[error("{origin}: {key}: {problem}")]
    BadValue { origin: String, key: String, problem: String },
}

/// Settings so far, and where each override came from.
struct Layers {
    values: Table,
    origins: HashMap<String, String>,
}

impl Config {
    pub fn load(file: Option<&Path>) -> Result<Self, ConfigError> {
        let mut layers = Layers::new();
        if let Some(path) = file {
            let unreadable = |cause| ConfigError::Unreadable { path: path.to_owned(), cause };
            layers
                .add_file(&path.display().to_string(), &std::fs::read_to_string(path).map_err(unreadable)?)?;
        }
        for (name, value) in std::env::vars_os() {
            layers.add_variable(&name.to_string_lossy(), &value.to_string_lossy())?;
        }
        layers.finish()
    }

    /// The first key with an impossible value, and the rule that it breaks.
    fn flaw(&self) -> Option<(&'static str, String)> {
        let limit = |key, value| {
            (key, (1..=HIGHEST_LIMIT).contains(&value), format!("must be from 1 to {HIGHEST_LIMIT}"))
        };
        let wait = |key, value| {
            let possible = (Duration::from_millis(1)..=LONGEST_WAIT).contains(&value);
            (key, possible, "must be from 1ms to 7days".to_owned())
        };
        let rule = |key, holds, rule: &str| (key, holds, rule.to_owned());
        let Self { limits, retry, timeouts, mover, appwrappers, resizer, .. } = self;
        let is_image = !mover.image.is_empty() && !mover.image.contains(char::is_whitespace);
        let are_names = |all: &[String]| all.iter().all(|name| names::is_subdomain(name));
        let is_name_or_empty = |name: &str| name.is_empty() || names::is_subdomain(name);
        let are_quantities =
            |all: &BTreeMap<_, String>| all.values().all(|text| quantity::parse(text).is_some());
        let is_label = |(key, value): (&String, &String)| {
            let (prefix, name) = key.split_once('/').unwrap_or(("none", key));
            names::is_subdomain(prefix)
                && !name.is_empty()
                && [name, value].into_iter().all(names::is_label_value)
        };
        let is_within_limit = |(resource, request): (&String, &String)| {
            let amount = quantity::parse_thousandths;
            mover.limits.get(resource).is_none_or(|limit| amount(request) <= amount(limit))
        };
        let is_host = |host: &String| !host.is_empty() && !host.contains(['/', ' ']);
        let rules = [
            rule("admin_namespace", names::is_label(&self.admin_namespace), "must be a namespace's name"),
            limit("limits.migrations", limits.migrations),
            limit("limits.volumes", limits.volumes),
            limit("limits.applies", limits.applies),
            limit("mover.per_node", mover.per_node),
            wait("retry.first_delay", retry.first_delay),
            wait("retry.max_delay", retry.max_delay),
            wait("retry.give_up_after", retry.give_up_after),
            rule(
                "retry.max_delay",
                retry.max_delay >= retry.first_delay,
                "must be at least retry.first_delay",
            ),
            wait("timeouts.request", timeouts.request),
            wait("timeouts.reference", timeouts.reference),
            wait("timeouts.mover_start", timeouts.mover_start),
            wait("timeouts.volume_change", timeouts.volume_change),
            wait("cutover.downtime_limit", self.cutover.downtime_limit),
            wait("cutover.ready_timeout", self.cutover.ready_timeout),
            wait("cutover.warm_interval", self.cutover.warm_interval),
            wait("rules.command_timeout", self.rules.command_timeout),
            wait("rules.max_hold", self.rules.max_hold),
            wait("pairs.probe_interval", self.pairs.probe_interval),
            rule(
                "stork.lock_namespace",
                names::is_label(&self.stork.lock_namespace),
                "must be a namespace's name",
            ),
            rule("stork.lock_name", names::is_subdomain(&self.stork.lock_name), "must be an object's name"),
            wait("appwrappers.backoff", appwrappers.backoff),
            rule(
                "appwrappers.head_of_line_hold",
                appwrappers.head_of_line_hold <= LONGEST_WAIT,
                "must be at most 7days",
            ),
            rule(
                "appwrappers.service_account",
                is_name_or_empty(&appwrappers.service_account),
                "must be a ServiceAccount's name",
            ),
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
            rule(
                "resizer.retry_interval_max",
                resizer.retry_interval_max >= resizer.retry_interval_start,
                "must be at least resizer.retry_interval_start",
            ),
            rule("mover.image", is_image, "must be an image reference"),
            rule(
                "mover.priority_class",
                is_name_or_empty(&mover.priority_class),
                "must be a PriorityClass's name",
            ),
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

impl Default for Config {
    fn default() -> Self {
        Layers::new().finish().expect("the built-in defaults are valid")
    }
}

impl Layers {
    fn new() -> Self {
        Self { values: DEFAULTS.parse().expect("the built-in defaults are TOML"), origins: HashMap::new() }
    }

    fn add_file(&mut self, origin: &str, text: &str) -> Result<(), ConfigError> {
        let syntax = |cause| ConfigError::Syntax { origin: origin.to_owned(), cause: Box::new(cause) };
        for (key, value) in flatten(text.parse().map_err(syntax)?) {
            *self.slot(origin, &key)? = value;
        }
        Ok(())
    }

    fn add_variable(&mut self, name: &str, text: &str) -> Result<(), ConfigError> {
        let Some(key) = name.strip_prefix(ENV_PREFIX).filter(|key| !is_service_link(key)) else {
            return Ok(());
        };
        let slot = self.slot(name, &key.to_lowercase().replace("__", "."))?;
        *slot = match slot {
            Value::String(_) => text.into(),
            Value::Array(_) if !text.starts_with('[') => {
                text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>().into()
            }
            _ => text.trim().parse().unwrap_or_else(|_| text.into()),
        };
        Ok(())
    }

    fn slot(&mut self, origin: &str, key: &str) -> Result<&mut Value, ConfigError> {
        let known: Vec<String> = flatten(Self::new().values).into_iter().map(|(key, _)| key).collect();
        self.origins.insert(key.to_owned(), origin.to_owned());
        let slot = match key.split_once('.') {
            Some((section, name)) => self.values.get_mut(section).and_then(|section| section.get_mut(name)),
            None => self.values.get_mut(key),
        };
        slot.filter(|_| known.iter().any(|known| known == key)).ok_or_else(|| ConfigError::UnknownKey {
            origin: origin.to_owned(),
            key: key.to_owned(),
            suggestion: names::suggestion(key, known.iter().map(String::as_str)),
        })
    }

    fn finish(self) -> Result<Config, ConfigError> {
        let Self { values, origins } = self;
        let bad_value = |key: &str, problem: String| ConfigError::BadValue {
            origin: origins.get(key).map_or("the defaults", String::as_str).to_owned(),
            key: key.to_owned(),
            problem,
        };
        let config: Config = serde_path_to_error::deserialize(values)
            .map_err(|error| bad_value(&error.path().to_string(), error.inner().message().to_owned()))?;
        match config.flaw() {
            Some((key, rule)) => Err(bad_value(key, rule)),
            None => Ok(config),
        }
    }
}

/// Values by dotted key. An empty section sets nothing.
fn flatten(table: Table) -> Vec<(String, Value)> {
    let entries = |(key, value): (String, Value)| match value {
        Value::Table(section) => {
            section.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
        }
        value => vec![(key, value)],
    };
    table.into_iter().flat_map(entries).collect()
}

/// Kubernetes gives pods variables such as `DROVER_SERVICE_HOST` for a Service named `drover`.
fn is_service_link(key: &str) -> bool {
    !key.contains("__") && (key.ends_with("SERVICE_HOST") || key.split('_').any(|word| word == "PORT"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
        let layered = || {
            let mut layers = Layers::new();
            layers.add_file("drover.toml", file)?;
            variables.iter().try_for_each(|(name, value)| layers.add_variable(name, value))?;
            layers.finish()
        };
        layered().map_err(|error| error.to_string())
    }

    #[test]
    fn the_default_image_is_this_version() {
        assert_eq!(Config::default().mover.image, concat!("drover:", env!("CARGO_PKG_VERSION")));
    }

    #[test]
    fn the_environment_overrides_the_file_which_overrides_the_defaults() {
        let variables = [
            ("DROVER_LIMITS__APPLIES", "64"),
            ("DROVER_ADMIN_NAMESPACE", "123"),
            ("DROVER_MOVER__IMAGE_PULL_SECRETS", "one, two"),
            ("DROVER_SERVICE_HOST", "10.0.0.1"),
            ("DROVER_PORT_8099_TCP", "tcp://10.0.0.1:8099"),
        ];
        let config = load("\u{feff}[limits]\r\napplies = 2\r\nvolumes = 3\r\n", &variables).unwrap();
        assert_eq!((config.limits.applies, config.limits.volumes, config.limits.migrations), (64, 3, 16));
        assert_eq!(config.admin_namespace, "123");
        assert_eq!(config.mover.image_pull_secrets, ["one", "two"]);
    }

    #[test]
    fn mistakes_are_refused_by_name() {
        let files = [
            (
                "[limits]\naplies = 2",
                "drover.toml: unknown key \"limits.aplies\" (did you mean \"limits.applies\"?)",
            ),
            ("limits = 3", "drover.toml: unknown key \"limits\""),
            ("limits.volumes = 0", "drover.toml: limits.volumes: must be from 1 to 10000"),
            ("limits.volumes = -1", "drover.toml: limits.volumes: invalid value"),
            ("retry.max_delay = 'soon'", "drover.toml: retry.max_delay: invalid value"),
            ("timeouts.request = '0s'", "drover.toml: timeouts.request: must be from"),
            ("log.format = 'xml'", "drover.toml: log.format: unknown variant `xml`"),
            ("mover.requests = {memory = '9Gi'}", "drover.toml: mover.requests: must not be above"),
            ("mover.labels = {'a b' = 'c'}", "drover.toml: mover.labels: must be valid"),
            (
                "pairs.allowed_servers = ['https://a.test']",
                "drover.toml: pairs.allowed_servers: must be hosts",
            ),
            ("[limits", "drover.toml is not valid TOML"),
        ];
        for (file, expected) in files {
            let error = load(file, &[]).unwrap_err();
            assert!(error.starts_with(expected), "{error}");
        }
        let error = load("", &[("DROVER_LIMITS__APPLIES", "many")]).unwrap_err();
        assert!(error.starts_with("DROVER_LIMITS__APPLIES: limits.applies: invalid type"), "{error}");
        let error = load("", &[("DROVER_LIMITS_APPLIES", "1")]).unwrap_err();
        assert!(error.starts_with("DROVER_LIMITS_APPLIES: unknown key"), "{error}");
    }
}
