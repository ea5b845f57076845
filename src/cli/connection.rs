//! The flags that choose a cluster, as kubectl has them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures::FutureExt;
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::api::{names, text};
use crate::cluster::Cluster;
use crate::config::{Config, Settings};

/// Somebody is waiting at a terminal.
const PATIENCE: Duration = Duration::from_secs(3);

#[derive(Clone, clap::Args)]
#[command(next_help_heading = "Cluster")]
pub struct Flags {
    /// The kubeconfig to use, instead of $KUBECONFIG or ~/.kube/config
    #[arg(long, global = true, value_name = "FILE")]
    pub kubeconfig: Option<PathBuf>,

    /// The kubeconfig's context to use
    #[arg(long, global = true)]
    pub context: Option<String>,

    /// The namespace to work in, instead of the context's
    #[arg(short, long, global = true)]
    pub namespace: Option<String>,
}

impl Flags {
    pub fn with_context(&self, context: &str) -> Self {
        Self { context: Some(context.to_owned()), ..self.clone() }
    }

    pub async fn connect(&self) -> anyhow::Result<Cluster> {
        let name =
            self.context.as_ref().map_or("the cluster".to_owned(), |context| format!("context {context}"));
        Ok(self.connect_as(&name, &Config::default().into()).await?.impatient(PATIENCE))
    }

    /// For long enough that the kubeconfig may be given new credentials meanwhile.
    pub async fn connect_for_long(&self, name: &str, settings: &Settings) -> anyhow::Result<Cluster> {
        let flags = self.clone();
        let reread = move || {
            let flags = flags.clone();
            async move { flags.access().await.ok() }.boxed()
        };
        Ok(self.connect_as(name, settings).await?.renewing(reread))
    }

    async fn connect_as(&self, name: &str, settings: &Settings) -> anyhow::Result<Cluster> {
        Cluster::new(name, self.access().await?, settings).map_err(|error| match error {
            // It quotes the plugin's output, which may hold a token.
            kube::Error::Auth(_) => {
                anyhow!("cannot log in to {name}; `kubectl get --raw /version` will say why")
            }
            error => anyhow!("cannot use the credentials for {name}: {error}"),
        })
    }

    pub async fn access(&self) -> anyhow::Result<kube::Config> {
        self.check_encodings()?;
        let is_in_a_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let file = match &self.kubeconfig {
            Some(path) => Kubeconfig::read_from(path),
            None => Kubeconfig::read(),
        };
        let mut settings = match file {
            Err(_) if is_in_a_pod && self.kubeconfig.is_none() && self.context.is_none() => {
                kube::Config::incluster()?
            }
            Err(error) => return Err(unreadable(error)),
            Ok(file) => self.choose_context(file).await?,
        };
        if let Some(namespace) = &self.namespace {
            ensure!(names::is_label(namespace), "{namespace:?} is not a namespace's name");
            settings.default_namespace.clone_from(namespace);
        }
        Ok(settings)
    }

    /// kube panics at UTF-16 that has been cut short.
    fn check_encodings(&self) -> anyhow::Result<()> {
        let listed = std::env::var_os("KUBECONFIG").filter(|paths| !paths.is_empty());
        let paths = match (&self.kubeconfig, listed) {
            (Some(path), _) => vec![path.clone()],
            (None, Some(paths)) => std::env::split_paths(&paths).collect(),
            (None, None) => Vec::from_iter(std::env::home_dir().map(|home| home.join(".kube/config"))),
        };
        // Not a pipe, which can be read only once.
        for path in paths.iter().filter(|path| path.is_file()) {
            text::decode(&std::fs::read(path).unwrap_or_default())
                .with_context(|| format!("cannot read the kubeconfig {}", path.display()))?;
        }
        Ok(())
    }

    async fn choose_context(&self, file: Kubeconfig) -> anyhow::Result<kube::Config> {
        let known: Vec<_> = file.contexts.iter().map(|context| context.name.as_str()).collect();
        let chosen = self.context.as_ref().or(file.current_context.as_ref()).filter(|name| !name.is_empty());
        let chosen = chosen.context("the kubeconfig has no current-context; pass --context")?;
        ensure!(
            known.contains(&chosen.as_str()),
            "the kubeconfig has no context {chosen:?}; it has [{}]",
            known.join(", ")
        );
        let options = KubeConfigOptions { context: Some(chosen.clone()), ..Default::default() };
        kube::Config::from_custom_kubeconfig(file, &options)
            .await
            .map_err(|error| anyhow!("cannot use the kubeconfig: {error}"))
    }
}

/// The parser's own message quotes lines of the file, which hold credentials.
fn unreadable(error: KubeconfigError) -> anyhow::Error {
    match error {
        KubeconfigError::ReadConfig(cause, path) => {
            anyhow!("cannot read the kubeconfig {}: {cause}; pass --kubeconfig", path.display())
        }
        KubeconfigError::FindPath => anyhow!("there is no kubeconfig; pass --kubeconfig"),
        _ => anyhow!("the kubeconfig is not valid; `kubectl config view` will say where"),
    }
}
