//! Layers the defaults, a file and the environment, and refuses by name whatever cannot work.

use std::collections::BTreeMap;
use std::fmt;
use std::path::{Path, PathBuf};

use toml::de::DeTable;
use toml::{Table, Value};

use super::Config;
use crate::api::text::{self, TextError};

const DEFAULTS: &str = include_str!("../../config/drover.toml");
const ENV_PREFIX: &str = "DROVER_";
/// Keys, and sections, that say what a daemon is and not how it works.
const READ_AT_START: [&str; 12] = [
    "admin_namespace",
    "watch_selector",
    "cluster_domain",
    "http.listen",
    "leader_election.",
    "log.format",
    "migration.enabled",
    "standby.enabled",
    "appwrappers.enabled",
    "appwrappers.selector",
    "resizer.",
    "stork.",
];

#[derive(Debug, thiserror::Error)]
pub enum ConfigError {
    #[error("cannot read the config file {path}: {cause}")]
    Unreadable { path: PathBuf, cause: std::io::Error },
    #[error("cannot read the config file {path}: {cause}")]
    Encoding { path: PathBuf, cause: TextError },
    #[error("{origin}: this is not valid TOML: {cause}")]
    Syntax { origin: String, cause: String },
    #[error("{origin}: unknown key {key:?}; the nearest valid key is {nearest:?}")]
    UnknownKey { origin: String, key: String, nearest: String },
    #[error("{origin}: {key}: {problem}")]
    BadValue { origin: String, key: String, problem: String },
}

/// Each setting by its dotted key, with where it came from unless it is the default.
#[derive(Clone)]
pub struct Layers(BTreeMap<String, (Value, Option<String>)>);

impl Default for Config {
    fn default() -> Self {
        Layers::defaults().config().expect("the built-in defaults are valid")
    }
}

impl Layers {
    fn defaults() -> Self {
        let defaults = flatten(DEFAULTS.parse().expect("the built-in defaults are TOML"));
        Self(defaults.map(|(key, value)| (key, (value, None))).collect())
    }

    pub fn load(file: Option<&Path>) -> Result<Self, ConfigError> {
        let mut layers = Self::defaults();
        if let Some(path) = file {
            let bytes = std::fs::read(path)
                .map_err(|cause| ConfigError::Unreadable { path: path.to_owned(), cause })?;
            let text = text::decode(&bytes)
                .map_err(|cause| ConfigError::Encoding { path: path.to_owned(), cause })?;
            layers.add_file(&path.display().to_string(), &text)?;
        }
        for (name, value) in std::env::vars_os() {
            layers.add_variable(&name.to_string_lossy(), &value.to_string_lossy())?;
        }
        Ok(layers)
    }

    /// Takes back the changes that a running daemon cannot follow, and gives their keys.
    pub fn keep_what_is_read_at_start(&mut self, running: &Self) -> Vec<String> {
        let is_fixed = |key: &str| READ_AT_START.iter().any(|start| key.starts_with(start));
        let keys: Vec<_> =
            self.changes_since(running).filter(|key| is_fixed(key)).map(str::to_owned).collect();
        self.0.extend(keys.iter().map(|key| (key.clone(), running.0[key].clone())));
        keys
    }

    pub fn changes_since<'a>(&'a self, earlier: &'a Self) -> impl Iterator<Item = &'a str> {
        self.0.iter().filter(|(key, (value, _))| earlier.0[*key].0 != *value).map(|(key, _)| key.as_str())
    }

    pub fn config(&self) -> Result<Config, ConfigError> {
        let bad_value = |key: &str, problem: String| {
            // The key may lead into a setting's own list or table.
            let setting = self.0.iter().rfind(|(setting, _)| key.starts_with(*setting));
            let origin =
                setting.and_then(|(_, (_, origin))| origin.clone()).unwrap_or("the defaults".to_owned());
            ConfigError::BadValue { origin, key: key.to_owned(), problem }
        };
        let config: Config = serde_path_to_error::deserialize(self.table())
            .map_err(|error| bad_value(&error.path().to_string(), error.inner().message().to_owned()))?;
        match config.flaw() {
            Some((key, rule)) => Err(bad_value(key, rule)),
            None => Ok(config),
        }
    }

    fn table(&self) -> Table {
        let mut table = Table::new();
        for (key, (value, _)) in &self.0 {
            let (within, name) = match key.split_once('.') {
                Some((section, name)) => {
                    (table.entry(section).or_insert(Table::new().into()).as_table_mut(), name)
                }
                None => (Some(&mut table), key.as_str()),
            };
            within.into_iter().for_each(|table| drop(table.insert(name.to_owned(), value.clone())));
        }
        table
    }

    fn add_file(&mut self, file: &str, text: &str) -> Result<(), ConfigError> {
        let origin = |offset: Option<usize>| match offset.and_then(|offset| text.get(..offset)) {
            Some(before) => format!("{file}, line {}", before.matches('\n').count() + 1),
            None => file.to_owned(),
        };
        let syntax = |error: toml::de::Error| ConfigError::Syntax {
            origin: origin(error.span().map(|span| span.start)),
            cause: error.message().to_owned(),
        };
        let positions = DeTable::parse(text).map_err(syntax)?;
        for (key, value) in flatten(text.parse().map_err(syntax)?) {
            *self.slot(origin(position(positions.get_ref(), &key)), &key)? = value;
        }
        Ok(())
    }

    /// Whether a variable is an attempt at a setting. `DROVER_VERSION` is somebody's own.
    fn is_meant(&self, key: &str) -> bool {
        let first_word = key.split('_').next().unwrap_or_default().to_lowercase();
        key.contains("__")
            || (self.0.keys().any(|known| known.starts_with(&first_word)) && !is_service_link(key))
    }

    fn add_variable(&mut self, name: &str, text: &str) -> Result<(), ConfigError> {
        let Some(key) = name.strip_prefix(ENV_PREFIX).filter(|key| self.is_meant(key)) else {
            return Ok(());
        };
        let slot = self.slot(name.to_owned(), &key.to_lowercase().replace("__", "."))?;
        *slot = match slot {
            Value::String(_) => text.into(),
            Value::Array(_) if !text.starts_with('[') => {
                text.split(',').map(str::trim).filter(|item| !item.is_empty()).collect::<Vec<_>>().into()
            }
            _ => text.trim().parse().unwrap_or_else(|_| text.into()),
        };
        Ok(())
    }

    fn slot(&mut self, origin: String, key: &str) -> Result<&mut Value, ConfigError> {
        let nearest = self.nearest(key);
        let Some((value, source)) = self.0.get_mut(key) else {
            return Err(ConfigError::UnknownKey { origin, key: key.to_owned(), nearest });
        };
        *source = Some(origin);
        Ok(value)
    }

    /// The name counts for most, since a key is as often in the wrong section as it is misspelt.
    fn nearest(&self, typed: &str) -> String {
        let name = |key: &str| key.rsplit('.').next().unwrap_or(key).to_lowercase();
        let likeness = |key: &str| {
            2.0 * strsim::normalized_damerau_levenshtein(&name(typed), &name(key))
                + strsim::jaro_winkler(typed, key)
        };
        self.0
            .keys()
            .max_by(|one, other| likeness(one).total_cmp(&likeness(other)))
            .cloned()
            .unwrap_or_default()
    }
}

/// A config file with every key, in which a comment gives the origin of each that is no default.
impl fmt::Display for Layers {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut settings: Vec<_> =
            self.0.iter().map(|(key, setting)| (key.split_once('.').unwrap_or(("", key)), setting)).collect();
        settings.sort_by_key(|(key, _)| *key);
        let mut heading = "";
        for ((section, name), (value, origin)) in settings {
            if std::mem::replace(&mut heading, section) != section {
                writeln!(f, "\n[{section}]")?;
            }
            let comment = origin.as_ref().map(|origin| format!("  # {origin}")).unwrap_or_default();
            writeln!(f, "{name} = {value}{comment}")?;
        }
        Ok(())
    }
}

/// Values by dotted key. An empty section sets nothing.
fn flatten(table: Table) -> impl Iterator<Item = (String, Value)> {
    table.into_iter().flat_map(|(key, value)| match value {
        Value::Table(section) => {
            section.into_iter().map(|(name, value)| (format!("{key}.{name}"), value)).collect()
        }
        value => vec![(key, value)],
    })
}

/// The offset at which a dotted key's last part is written.
fn position(table: &DeTable, key: &str) -> Option<usize> {
    let (first, rest) = key.split_once('.').unwrap_or((key, ""));
    let (name, value) = table.iter().find(|(name, _)| name.get_ref() == first)?;
    value.get_ref().as_table().and_then(|section| position(section, rest)).or(Some(name.span().start))
}

/// Kubernetes gives pods variables such as `DROVER_SERVICE_HOST` for a Service named `drover`.
fn is_service_link(key: &str) -> bool {
    key.ends_with("SERVICE_HOST") || key.split('_').any(|word| word == "PORT")
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(file: &str, variables: &[(&str, &str)]) -> Result<Config, String> {
        let layered = || {
            let mut layers = Layers::defaults();
            layers.add_file("drover.toml", file)?;
            variables.iter().try_for_each(|(name, value)| layers.add_variable(name, value))?;
            layers.config()
        };
        layered().map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_of_format_version_1_opens() {
        let file = include_str!("../../tests/fixtures/v1/drover.toml").replace("applies = 32", "applies = 5");
        assert_eq!(load(&file, &[]).unwrap().limits.applies, 5);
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
            ("DROVER_HTTP_SERVICE_HOST", "10.0.0.1"),
            ("DROVER_VERSION", "0.1.0"),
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
                "drover.toml, line 2: unknown key \"limits.aplies\"; the nearest valid key is \"limits.applies\"",
            ),
            (
                "\r\n[retry]\r\n# Hm\r\nvolumes = 2",
                "drover.toml, line 4: unknown key \"retry.volumes\"; the nearest valid key is \"limits.volumes\"",
            ),
            ("[mover]\nlabels = {a = 1}", "drover.toml, line 2: mover.labels.a: invalid type"),
            ("watch_selector = 'a in b'", "drover.toml, line 1: watch_selector: must be a label selector"),
            (
                "limits.volume_bandwidth = '10m'",
                "drover.toml, line 1: limits.volume_bandwidth: must be empty, or",
            ),
            ("limits = 3", "drover.toml, line 1: unknown key \"limits\""),
            ("limits.volumes = 0", "drover.toml, line 1: limits.volumes: must be from 1 to 10000"),
            ("limits.volumes = -1", "drover.toml, line 1: limits.volumes: invalid value"),
            ("retry.max_delay = 'soon'", "drover.toml, line 1: retry.max_delay: invalid value"),
            ("timeouts.request = '0s'", "drover.toml, line 1: timeouts.request: must be from"),
            ("log.format = 'xml'", "drover.toml, line 1: log.format: unknown variant `xml`"),
            ("mover.requests = {memory = '9Gi'}", "drover.toml, line 1: mover.requests: must not be above"),
            ("mover.labels = {'a b' = 'c'}", "drover.toml, line 1: mover.labels: must be valid"),
            (
                "pairs.allowed_servers = ['https://a.test']",
                "drover.toml, line 1: pairs.allowed_servers: must be hosts",
            ),
            ("[limits", "drover.toml, line 1: this is not valid TOML"),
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

    #[test]
    fn selectors_of_every_form_are_taken() {
        for selector in ["a", "!a", "a=", "x.io/a == b,c!=d", "a in (b, c), d notin (e),f", "a>1"] {
            load("", &[("DROVER_WATCH_SELECTOR", selector)]).unwrap();
        }
    }

    #[test]
    fn what_is_shown_loads_again_and_a_reload_keeps_what_it_cannot_follow() {
        let (defaults, mut changed, mut again) = (Layers::defaults(), Layers::defaults(), Layers::defaults());
        changed
            .add_file("a", "limits.volumes = 2\nstork.lock_name = 'x'\nmover.labels = {'a.io/b' = 'c'}")
            .unwrap();
        assert!(changed.to_string().contains("volumes = 2  # a, line 1\n"));
        again.add_file("b", &changed.to_string()).unwrap();
        assert_eq!(again.changes_since(&changed).count(), 0);
        assert_eq!(changed.keep_what_is_read_at_start(&defaults), ["stork.lock_name"]);
        assert_eq!(changed.changes_since(&defaults).collect::<Vec<_>>(), ["limits.volumes", "mover.labels"]);
    }
}
