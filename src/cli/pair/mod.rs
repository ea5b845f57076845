//! `drover pair`: makes an account on the destination, and hands its token to the source.
//!
//! The user's own credentials, and any login plugin, are used here and never reach the daemon.

mod account;

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use base64::prelude::{BASE64_STANDARD, Engine};
use jiff::Timestamp;
use serde_json::{Value, json};

use self::account::{Account, upsert};
use super::connection::Flags;
use super::output::{plain, say};
use crate::api::{ClusterPairStatus, Kind, Object, PairState, Transport, keys, names};
use crate::cluster::{Cluster, wording};
use crate::supervision::Cause;

pub const NO_DAEMON: &str = "this cluster does not serve Drover's API; deploy the daemon there first";
const NEW_TOKEN_REFUSED: &str = ". A proxy may not take account tokens: Rancher's needs JWT Authentication on for the \
    cluster, and GKE's DNS endpoint needs Kubernetes tokens enabled. Or give the API server's own address, with --server";
/// Long enough for a daemon to be elected, and then to find a destination unreachable.
const PROBE_PATIENCE: Duration = Duration::from_secs(60);

#[derive(Clone, clap::Args)]
#[command(after_help = "Example:\n  drover pair new --to new -n shop")]
pub struct Args {
    /// The ClusterPair's name
    name: String,

    /// The destination's context
    #[arg(long, value_name = "CONTEXT")]
    to: String,

    /// The kubeconfig that has that context, if it is another
    #[arg(long, value_name = "FILE")]
    to_kubeconfig: Option<PathBuf>,

    /// The namespace to give the pair rights in, if it is not the pair's own
    #[arg(long, value_name = "NAMESPACE")]
    to_namespace: Option<String>,

    /// The destination's address as the daemon reaches it, if that differs from the context's
    #[arg(long, value_name = "URL")]
    server: Option<String>,

    /// The name to expect in the destination's certificate, if it is not the address's
    #[arg(long, value_name = "NAME")]
    tls_server_name: Option<String>,

    /// Also make a pair of the same name on the destination, back to this cluster, as failovers need
    #[arg(long)]
    both_ways: bool,

    /// This cluster's address as the destination's daemon reaches it, if that differs from the context's
    #[arg(long, requires = "both_ways", value_name = "URL")]
    source_server: Option<String>,

    /// How volume data travels
    #[arg(long, ignore_case = true)]
    transport: Option<Transport>,

    /// Declare that both clusters reach the same volumes
    #[arg(long)]
    shared_storage: bool,

    /// The movers' image on the destination, if it differs from the daemon's
    #[arg(long, value_name = "IMAGE")]
    mover_image: Option<String>,

    /// The daemon's admin_namespace; a pair there gets rights in the whole destination
    #[arg(long, value_name = "NAMESPACE", default_value = "kube-system")]
    admin_namespace: String,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    ensure!(names::is_subdomain(&args.name), "{:?} is not a valid name for a ClusterPair", args.name);
    let source = connection.connect().await?;
    let namespace = source.default_namespace();
    let far = Flags {
        kubeconfig: args.to_kubeconfig.clone().or(connection.kubeconfig.clone()),
        context: Some(args.to.clone()),
        namespace: Some(args.to_namespace.clone().unwrap_or(namespace.to_owned())),
    };
    if !args.both_ways {
        return pair(&args, &source, &far).await;
    }
    let destination = far.connect().await?;
    check_daemon(&destination).await?;
    let existing = destination
        .get(&Kind::CLUSTER_PAIR.at(destination.default_namespace(), &args.name))
        .await?
        .unwrap_or_default();
    let leads_to = existing.text("/status/remoteStorageId");
    ensure!(
        leads_to.is_empty() || source.identity().await?.is_none_or(|identity| identity == leads_to),
        "{} has a pair {} that leads to another cluster; choose another name, or delete that",
        args.to,
        args.name
    );
    pair(&args, &source, &far).await?;
    let back = Args {
        to: connection.context.clone().unwrap_or("source".to_owned()),
        server: args.source_server.clone(),
        tls_server_name: None,
        mover_image: None,
        ..args
    };
    pair(&back, &destination, connection)
        .await
        .context("the way there is ready, but not the way back, whose address is --source-server")
}

async fn pair(args: &Args, source: &Cluster, far: &Flags) -> anyhow::Result<()> {
    let namespace = source.default_namespace();
    let (destination, server) = (far.connect().await?, args.server_entry(&far.access().await?)?);
    check_source(source).await?;

    let is_admin = namespace == args.admin_namespace;
    let account = Account::new(source, &destination, &args.name).await?;
    let token = account.create(is_admin).await?;
    let scope =
        if is_admin { "every namespace".to_owned() } else { format!("namespace {}", account.namespace()) };
    say(format_args!("Made {} on {}, with rights in {scope}", account.reference, args.to));

    let pair = args.store(source, account.namespace(), server, &token).await?;
    let status = await_probe(source, &pair).await?;
    let is_ready = [status.scheduler_status, status.storage_status] == [PairState::Ready; 2];
    let hint = wording::causes_in(&status.reason).find_map(|cause| match cause {
        Cause::Unreachable => Some("; --server gives the daemon another address"),
        Cause::Unauthorised => Some(NEW_TOKEN_REFUSED),
        _ => None,
    });
    let hint = hint.unwrap_or_default();
    ensure!(is_ready, "the daemon cannot use the destination: {}{hint}", plain(&status.reason));
    say(format_args!("{} is ready", pair.reference(&Kind::CLUSTER_PAIR)));
    Ok(())
}

/// Before anything is made on the destination.
async fn check_source(source: &Cluster) -> anyhow::Result<()> {
    let (namespace, kind) = (source.default_namespace(), Kind::CLUSTER_PAIR);
    check_daemon(source).await?;
    if let Ok(None) = source.get(&Kind::NAMESPACE.named(namespace)).await {
        bail!("namespace {namespace} does not exist on {}; check -n", source.name());
    }
    let is_allowed = source.may_create(&kind.group, &kind.plural, Some(namespace)).await?;
    ensure!(is_allowed, "you may not create ClusterPairs in {namespace}; ask an administrator");
    Ok(())
}

async fn check_daemon(cluster: &Cluster) -> anyhow::Result<()> {
    let kind = Kind::CLUSTER_PAIR;
    let served = cluster.discover(|group| group == kind.group).await?;
    ensure!(served.find(kind.id()).is_some(), "{}: {NO_DAEMON}", cluster.name());
    Ok(())
}

impl Args {
    fn server_entry(&self, settings: &kube::Config) -> anyhow::Result<Value> {
        let own = || settings.cluster_url.to_string().trim_end_matches('/').to_owned();
        let server = self.server.clone().unwrap_or_else(own);
        ensure!(
            server.starts_with("https://"),
            "the destination's address must start with https://; pass --server"
        );
        let pem = |der: &Vec<u8>| {
            format!(
                "-----BEGIN CERTIFICATE-----\n{}\n-----END CERTIFICATE-----\n",
                BASE64_STANDARD.encode(der)
            )
        };
        let authorities = settings.root_cert.as_ref().map(|chain| chain.iter().map(pem).collect::<String>());
        Ok(json!({
            "server": server,
            "certificate-authority-data": authorities.map(|pem| BASE64_STANDARD.encode(pem)),
            "tls-server-name": self.tls_server_name.as_ref().or(settings.tls_server_name.as_ref()),
            "insecure-skip-tls-verify": settings.accept_invalid_certs,
        }))
    }

    async fn store(
        &self,
        source: &Cluster,
        granted: &str,
        server: Value,
        token: &str,
    ) -> anyhow::Result<Object> {
        let namespace = source.default_namespace();
        let kubeconfig = json!({
            "apiVersion": "v1",
            "kind": "Config",
            "clusters": [{"name": self.to, "cluster": server}],
            "users": [{"name": "drover", "user": {"token": token}}],
            "contexts": [{"name": self.to, "context": {"cluster": self.to, "user": "drover"}}],
            "current-context": self.to,
        });
        let secret = Kind::SECRET.at(namespace, &names::prefixed("drover-pair", &self.name, 253));
        upsert(source, &secret.kind, &Object::new(&secret, json!({})), |secret| {
            secret.set_label(keys::COMPONENT, "pair");
            secret.set("/data/kubeconfig", BASE64_STANDARD.encode(kubeconfig.to_string()));
        })
        .await?;
        let probe = Timestamp::now().to_string();
        let pair = Object::new(&Kind::CLUSTER_PAIR.at(namespace, &self.name), json!({}));
        upsert(source, &Kind::CLUSTER_PAIR, &pair, |pair| {
            pair.annotate(keys::PROBE, &probe);
            pair.annotate(keys::DESTINATION_NAMESPACE, granted);
            pair.remove("/spec/config");
            pair.set("/spec/kubeconfigSecretRef", json!({"name": secret.name, "key": "kubeconfig"}));
            // storkctl turns volumes off for schedules on a pair with no options.
            pair.set("/spec/options/mode", "drover");
            let given = [
                ("/spec/transport", json!(self.transport)),
                ("/spec/sharedStorage", json!(self.shared_storage.then_some(true))),
                ("/spec/moverImage", json!(self.mover_image)),
            ];
            given
                .into_iter()
                .filter(|(_, value)| !value.is_null())
                .for_each(|(field, value)| pair.set(field, value));
        })
        .await
    }
}

async fn await_probe(source: &Cluster, pair: &Object) -> anyhow::Result<ClusterPairStatus> {
    let is_answered = |now: &Object| Some(now.text("/status/observedProbe")) == pair.annotation(keys::PROBE);
    let reference = pair.reference(&Kind::CLUSTER_PAIR);
    let found = source.wait_until(&reference, PROBE_PATIENCE, |now| now.is_none_or(is_answered)).await?;
    let answered = found.filter(is_answered).with_context(|| {
        format!(
            "{reference} was saved, but no daemon has checked it; see that one is running, and read its log"
        )
    })?;
    Ok(answered.parse("status")?)
}
