//! The flags that choose a cluster, as kubectl has them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use kube::config::{KubeConfigOptions, Kubeconfig, KubeconfigError};

use crate::api::names;
use crate::cluster::Cluster;
use crate::config::Config;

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
        Ok(self.connect_as(&name, &Config::default()).await?.impatient(PATIENCE))
    }

    pub async fn connect_as(&self, name: &str, config: &Config) -> anyhow::Result<Cluster> {
        Cluster::new(name, self.settings().await?, config)
            .with_context(|| format!("cannot use the credentials for {name}"))
    }

    pub async fn settings(&self) -> anyhow::Result<kube::Config> {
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
