//! Kubeconfigs that somebody else supplied.
//!
//! Building a client runs a kubeconfig's plugins and reads the files that it names, so one from
//! a ClusterPair could run code as the daemon or send the daemon's own token elsewhere. Only the
//! fields listed here ever reach kube; no error quotes a value.

use std::collections::BTreeMap;

use kube::config::KubeConfigOptions;
use serde_json::{Map, Value, json};

use super::Cluster;
use crate::api::text::{self, TextError};
use crate::config::{Pairs, Settings};

/// A page of a hundred Secrets of the largest size. A tenant's server may be anybody's.
const TENANTS_LARGEST_ANSWER: usize = 160 << 20;

const SERVER_FIELDS: [&str; 6] = [
    "server",
    "certificate-authority-data",
    "tls-server-name",
    "insecure-skip-tls-verify",
    "proxy-url",
    "disable-compression",
];
const CREDENTIAL_FIELDS: [&str; 5] =
    ["token", "client-certificate-data", "client-key-data", "username", "password"];
const IMPERSONATION_FIELDS: [&str; 4] = ["as", "as-uid", "as-groups", "as-user-extra"];
const PLUGIN_FIELDS: [&str; 5] = ["apiVersion", "command", "args", "env", "provideClusterInfo"];

/// Whose word a kubeconfig is.
#[derive(Clone, Copy, PartialEq)]
pub enum Trust {
    Administrator,
    Tenant,
}

/// The server and user of a kubeconfig's current context.
pub struct Kubeconfig {
    server: Map<String, Value>,
    user: Map<String, Value>,
}

/// A kubeconfig that holds only what is allowed. No other can connect.
pub struct Vetted {
    document: Value,
    trust: Trust,
}

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum KubeconfigError {
    #[error("the kubeconfig cannot be read: {0}")]
    Syntax(#[from] TextError),
    #[error("the kubeconfig has no current-context, and not exactly one context; set current-context")]
    NoContext,
    #[error("the kubeconfig refers to {0} {1:?}, which it does not define")]
    Undefined(&'static str, String),
    #[error("the kubeconfig's {0} names a file, and only inline credentials are allowed; use `drover pair`")]
    File(&'static str),
    #[error(
        "the kubeconfig's {0} would run a login plugin in the daemon, and only inline credentials are allowed; \
         use `drover pair`, which makes a token"
    )]
    Plugin(&'static str),
    #[error("the kubeconfig sets {field}, which an administrator must first allow with {setting}")]
    NotAllowed { field: &'static str, setting: &'static str },
    #[error("the kubeconfig's server must be an https:// address with no user name in it")]
    NotHttps,
    #[error("the server {0} is not among the daemon's pairs.allowed_servers")]
    ServerNotAllowed(String),
    #[error(
        "the kubeconfig's user has no token or client certificate; use `drover pair`, which makes a token"
    )]
    NoCredentials,
    #[error("the kubeconfig's {0} cannot be used; make it again with `drover pair`")]
    Unusable(&'static str),
}

impl Kubeconfig {
    /// The ordinary file format. Of several documents the first to set a thing wins, as among kubectl's files.
    pub fn from_file(bytes: &[u8]) -> Result<Self, KubeconfigError> {
        let documents = text::documents(bytes)?;
        let by_name = |section: &str, inner: &str| -> Map<String, Value> {
            let entries =
                documents.iter().rev().filter_map(|document| document[section].as_array()).flatten();
            entries
                .filter_map(|entry| Some((entry["name"].as_str()?.to_owned(), entry[inner].clone())))
                .collect()
        };
        let mut current = documents.iter().filter_map(|document| document["current-context"].as_str());
        Self::resolve(&json!({
            "clusters": by_name("clusters", "cluster"),
            "users": by_name("users", "user"),
            "contexts": by_name("contexts", "context"),
            "current-context": current.find(|name| !name.is_empty()),
        }))
    }

    /// A ClusterPair's `spec.config`: maps keyed by name, and `act-as` for `as`.
    pub fn from_pair(config: &BTreeMap<String, Value>) -> Result<Self, KubeconfigError> {
        let config = json!(config);
        if config["clusters"].is_array() {
            return Self::from_file(config.to_string().as_bytes());
        }
        let mut resolved = Self::resolve(&config)?;
        for field in IMPERSONATION_FIELDS {
            if let Some(value) = resolved.user.remove(&format!("act-{field}")) {
                resolved.user.insert(field.to_owned(), value);
            }
        }
        Ok(resolved)
    }

    fn resolve(config: &Value) -> Result<Self, KubeconfigError> {
        let entry = |what: &'static str, name: &str| {
            let found = config[format!("{what}s")][name].as_object();
            let fields = found.ok_or_else(|| KubeconfigError::Undefined(what, name.to_owned()))?.iter();
            let set = fields.filter(|(_, value)| !value.is_null() && *value != "" && *value != false);
            Ok::<_, KubeconfigError>(
                set.map(|(key, value)| (key.clone(), value.clone())).collect::<Map<_, _>>(),
            )
        };
        let only =
            config["contexts"].as_object().filter(|all| all.len() == 1).and_then(|all| all.keys().next());
        let current = config["current-context"].as_str().filter(|name| !name.is_empty());
        let context =
            entry("context", current.or(only.map(String::as_str)).ok_or(KubeconfigError::NoContext)?)?;
        let named = |what| entry(what, context.get(what).and_then(Value::as_str).unwrap_or_default());
        Ok(Self { server: named("cluster")?, user: named("user")? })
    }

    pub fn vet(&self, trust: Trust, allowed: &Pairs) -> Result<Vetted, KubeconfigError> {
        self.vet_server(allowed)?;
        for (section, file, inline) in [
            (&self.server, "certificate-authority", "certificate-authority-data"),
            (&self.user, "client-certificate", "client-certificate-data"),
            (&self.user, "client-key", "client-key-data"),
            (&self.user, "tokenFile", "token"),
        ] {
            if section.contains_key(file) && !section.contains_key(inline) {
                return Err(KubeconfigError::File(file));
            }
        }
        if self.user.contains_key("auth-provider") {
            return Err(KubeconfigError::Plugin("auth-provider"));
        }
        let mut user = pick(&self.user, &CREDENTIAL_FIELDS);
        if let Some(plugin) = self.user.get("exec") {
            // A plugin's arguments and environment are as good as code, so no tenant may give them.
            let is_listed = allowed.allowed_plugins.iter().any(|command| plugin["command"] == *command);
            let fields = plugin.as_object().filter(|_| is_listed && trust == Trust::Administrator);
            let mut fields = pick(fields.ok_or(KubeconfigError::Plugin("exec"))?, &PLUGIN_FIELDS);
            fields.insert("interactiveMode".into(), "Never".into());
            user.insert("exec".into(), fields.into());
        }
        if user.is_empty() {
            return Err(KubeconfigError::NoCredentials);
        }
        user.extend(pick(&self.user, &IMPERSONATION_FIELDS));
        let document = json!({
            "clusters": [{"name": "pair", "cluster": pick(&self.server, &SERVER_FIELDS)}],
            "users": [{"name": "pair", "user": user}],
            "contexts": [{"name": "pair", "context": {"cluster": "pair", "user": "pair"}}],
            "current-context": "pair",
        });
        Ok(Vetted { document, trust })
    }

    fn vet_server(&self, allowed: &Pairs) -> Result<(), KubeconfigError> {
        for (field, is_allowed, setting) in [
            ("proxy-url", allowed.allow_proxy, "pairs.allow_proxy"),
            ("insecure-skip-tls-verify", allowed.allow_insecure_tls, "pairs.allow_insecure_tls"),
        ] {
            if self.server.contains_key(field) && !is_allowed {
                return Err(KubeconfigError::NotAllowed { field, setting });
            }
        }
        let url = self.server.get("server").and_then(|url| url.as_str()?.parse::<http::Uri>().ok());
        let address =
            url.filter(|url| url.scheme_str() == Some("https")).and_then(|url| url.authority().cloned());
        let address =
            address.filter(|address| !address.as_str().contains('@')).ok_or(KubeconfigError::NotHttps)?;
        let admits = |pattern: &String| match pattern.strip_prefix('*') {
            Some(domain) => domain.starts_with('.') && address.host().ends_with(domain),
            None => pattern == address.host() || pattern == address.as_str(),
        };
        if allowed.allowed_servers.is_empty() || allowed.allowed_servers.iter().any(admits) {
            Ok(())
        } else {
            Err(KubeconfigError::ServerNotAllowed(address.to_string()))
        }
    }
}

impl Vetted {
    /// The same for any two that would give the same connection.
    pub fn fingerprint(&self) -> blake3::Hash {
        blake3::hash(json!([self.document, self.trust == Trust::Tenant]).to_string().as_bytes())
    }

    pub async fn connect(self, settings: &Settings) -> Result<Cluster, KubeconfigError> {
        let vetted =
            serde_json::from_value(self.document).map_err(|_| KubeconfigError::Unusable("fields"))?;
        let access = kube::Config::from_custom_kubeconfig(vetted, &KubeConfigOptions::default()).await;
        let access = access.map_err(|_| KubeconfigError::Unusable("certificate-authority-data or proxy"))?;
        let (deadline, settings) = (settings.now().timeouts.request, settings.clone());
        // An allowed plugin runs synchronously, with no deadline of its own.
        let building =
            tokio::task::spawn_blocking(move || Cluster::new("the destination", access, &settings).ok());
        match tokio::time::timeout(deadline, building).await {
            Ok(Ok(Some(cluster))) if self.trust == Trust::Tenant => {
                Ok(Cluster { largest_answer: TENANTS_LARGEST_ANSWER, ..cluster.into_destination() })
            }
            Ok(Ok(Some(cluster))) => Ok(cluster.into_destination()),
            _ => Err(KubeconfigError::Unusable("certificates or credentials")),
        }
    }
}

fn pick(section: &Map<String, Value>, fields: &[&str]) -> Map<String, Value> {
    let present = fields.iter().filter_map(|field| section.get_key_value(*field));
    present.filter(|(_, value)| !value.is_null()).map(|(key, value)| (key.clone(), value.clone())).collect()
}

#[cfg(test)]
mod tests {
    use super::KubeconfigError::*;
    use super::*;
    use crate::config::Config;

    const FILE: &str = "clusters:\n- name: b\n  cluster: {server: 'https://b.test'}\n\
        users:\n- name: b\n  user: {token: hunter2}\ncontexts:\n- name: b\n  context: {cluster: b, user: b}\n";

    fn vet(server: Value, user: Value, trust: Trust, allowed: &Pairs) -> Result<Value, KubeconfigError> {
        let config = json!({
            "clusters": {"b": server}, "users": {"b": user}, "current-context": "b",
            "contexts": {"b": {"cluster": "b", "user": "b", "LocationOfOrigin": "config"}},
        });
        Kubeconfig::from_pair(&serde_json::from_value(config).unwrap())?
            .vet(trust, allowed)
            .map(|vetted| vetted.document)
    }

    #[test]
    fn only_inline_credentials_pass() {
        let allowed = Config::default().pairs;
        let refusal = |user| {
            vet(json!({"server": "https://b.test"}), user, Trust::Administrator, &allowed).unwrap_err()
        };
        assert_eq!(refusal(json!({"tokenFile": "/token"})), File("tokenFile"));
        assert_eq!(refusal(json!({"client-key": "/key"})), File("client-key"));
        assert_eq!(refusal(json!({"exec": {"command": "login"}})), Plugin("exec"));
        assert_eq!(refusal(json!({"auth-provider": {"name": "gcp"}})), Plugin("auth-provider"));
        assert_eq!(refusal(json!({"act-as": "root", "token": ""})), NoCredentials);

        let user = json!({"token": "t", "tokenFile": "/token", "act-as": "ann", "exec": null});
        let vetted = vet(json!({"server": "https://b.test"}), user, Trust::Tenant, &allowed).unwrap();
        assert_eq!(vetted["users"][0]["user"], json!({"token": "t", "as": "ann"}));
    }

    #[test]
    fn a_listed_plugin_is_for_administrators_alone() {
        let allowed = Pairs { allowed_plugins: vec!["login".into()], ..Config::default().pairs };
        let with = |trust| {
            vet(json!({"server": "https://b.test"}), json!({"exec": {"command": "login"}}), trust, &allowed)
        };
        assert!(with(Trust::Administrator).is_ok());
        assert_eq!(with(Trust::Tenant), Err(Plugin("exec")));
    }

    #[test]
    fn servers_must_be_verified_and_allowed() {
        let allowed = Pairs {
            allowed_servers: vec!["*.corp.test".into(), "b.test:6443".into()],
            ..Config::default().pairs
        };
        let with = |server| vet(server, json!({"token": "t"}), Trust::Tenant, &allowed).map(drop);
        assert_eq!(with(json!({"server": "https://a.corp.test:443"})), Ok(()));
        assert_eq!(with(json!({"server": "https://b.test:6443", "insecure-skip-tls-verify": false})), Ok(()));
        assert_eq!(
            with(json!({"server": "https://notcorp.test"})),
            Err(ServerNotAllowed("notcorp.test".into()))
        );
        assert_eq!(with(json!({"server": "https://b.test:22"})), Err(ServerNotAllowed("b.test:22".into())));
        assert_eq!(with(json!({"server": "http://a.corp.test"})), Err(NotHttps));
        assert_eq!(with(json!({"server": "https://a.corp.test@c.test"})), Err(NotHttps));
        for (field, value) in
            [("proxy-url", json!("http://c.test")), ("insecure-skip-tls-verify", json!(true))]
        {
            assert!(matches!(
                with(json!({"server": "https://a.corp.test", field: value})),
                Err(NotAllowed { .. })
            ));
        }
    }

    #[test]
    fn files_load_as_editors_save_them() {
        let utf16 = format!("\u{feff}{FILE}").encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [FILE.into(), format!("\u{feff}{}", FILE.replace('\n', "\r\n")).into_bytes(), utf16] {
            assert_eq!(Kubeconfig::from_file(&bytes).unwrap().user["token"], "hunter2");
        }
    }

    #[test]
    fn a_syntax_error_quotes_nothing() {
        let error = Kubeconfig::from_file(FILE.replace("hunter2}", "hunter2}}: [").as_bytes()).err().unwrap();
        assert_eq!(
            error.to_string(),
            "the kubeconfig cannot be read: it is not valid YAML or JSON (line 6); correct it, and save it as UTF-8"
        );
    }
}
