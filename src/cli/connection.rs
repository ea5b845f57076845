//! The flags that choose a cluster, as kubectl has them.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, anyhow, bail, ensure};
use futures::FutureExt;
use kube::config::{KubeConfigOptions, Kubeconfig};

use super::kubeconfig;
use crate::api::names;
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
        let is_in_a_pod = std::env::var_os("KUBERNETES_SERVICE_HOST").is_some();
        let mut settings = match kubeconfig::load(self.kubeconfig.as_deref())? {
            Some(file) => self.choose_context(file).await?,
            None if is_in_a_pod && self.context.is_none() => kube::Config::incluster()?,
            None => bail!("there is no kubeconfig at {:?}; pass --kubeconfig", kubeconfig::usual_paths()),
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
