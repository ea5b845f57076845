//! `drover dashboard`: forwards a local port to the daemon's page.

use std::cell::RefCell;
use std::net::Ipv4Addr;
use std::time::Duration;

use anyhow::Context;
use futures::{StreamExt, stream};
use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::net::{TcpListener, TcpStream};

use super::connection::Flags;
use super::output::{remark, say};
use crate::api::{Kind, Object, ObjectRef};
use crate::cluster::{Cluster, Query};

const DAEMONS: &str = "app.kubernetes.io/name=drover,app.kubernetes.io/component=daemon";
const USUAL_NAMESPACE: &str = "drover-system";
const USUAL_PORT: u16 = 8099;
const PATIENCE: Duration = Duration::from_secs(10);
const LARGEST_SCRAPE: u64 = 1 << 20;

#[derive(clap::Args)]
#[command(
    after_help = "It looks for the daemon in drover-system, unless -n says otherwise.\n\nExample:\n  drover dashboard"
)]
pub struct Args {
    /// The port to listen on, at 127.0.0.1; 0 takes any
    #[arg(long, default_value_t = USUAL_PORT)]
    port: u16,
}

#[derive(Clone)]
struct Daemon {
    pod: ObjectRef,
    port: u16,
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let cluster = connection.connect().await?;
    let namespace = connection.namespace.as_deref().unwrap_or(USUAL_NAMESPACE);
    let daemon = RefCell::new(Daemon::find(&cluster, namespace).await?);
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, args.port)).await;
    let listener = listener
        .with_context(|| format!("cannot listen on port {}; choose another with --port", args.port))?;
    say(format_args!(
        "The page of {} is at http://{}/ until Ctrl-C",
        daemon.borrow().pod,
        listener.local_addr()?
    ));

    let relay = async |mut browser: TcpStream| {
        let known = daemon.borrow().clone();
        let mut page = match cluster.once().connect_to_port(&known.pod, known.port).await {
            Ok(page) => page,
            // Its pod may have been replaced.
            Err(_) => {
                let found = Daemon::find(&cluster, namespace).await?;
                daemon.replace(found.clone());
                cluster.connect_to_port(&found.pod, found.port).await?
            }
        };
        // A browser drops connections as it pleases.
        let _ = copy_bidirectional(&mut browser, &mut page).await;
        anyhow::Ok(())
    };
    let browsers = stream::repeat(()).then(|()| listener.accept()).filter_map(async |accepted| accepted.ok());
    let serve = browsers.for_each_concurrent(64, async |(browser, _)| {
        relay(browser).await.unwrap_or_else(|error| remark!("warning: {error:#}"));
    });
    tokio::select! {
        () = serve => Ok(()),
        outcome = tokio::signal::ctrl_c() => Ok(outcome?),
    }
}

impl Daemon {
    /// Any replica shows the objects. The one that leads the Migrations has their actors too.
    async fn find(cluster: &Cluster, namespace: &str) -> anyhow::Result<Self> {
        let pods = cluster.list(&Query::within(&Kind::POD, namespace).labelled(DAEMONS)).await?;
        let is_ready = |pod: &&Object| pod.condition("Ready")["status"] == "True" && !pod.is_terminating();
        let ready: Vec<_> = pods.iter().filter(is_ready).map(Self::in_pod).collect();
        for daemon in &ready {
            if let Ok(Ok(true)) = tokio::time::timeout(PATIENCE, daemon.leads(cluster)).await {
                return Ok(daemon.clone());
            }
        }
        let first = ready.into_iter().next();
        let first = first.with_context(|| {
            format!(
                "no daemon is ready in namespace {namespace} on {}; check -n, and its pods",
                cluster.name()
            )
        })?;
        // Says now if the user may not.
        cluster.connect_to_port(&first.pod, first.port).await?;
        Ok(first)
    }

    fn in_pod(pod: &Object) -> Self {
        let ports = pod
            .items("/spec/containers")
            .iter()
            .filter_map(|container| container["ports"].as_array())
            .flatten();
        let port = ports
            .filter(|port| port["name"] == "http")
            .find_map(|port| port["containerPort"].as_u64()?.try_into().ok());
        Self { pod: pod.reference(&Kind::POD), port: port.unwrap_or(USUAL_PORT) }
    }

    async fn leads(&self, cluster: &Cluster) -> anyhow::Result<bool> {
        let (mut stream, mut metrics) = (cluster.connect_to_port(&self.pod, self.port).await?, Vec::new());
        stream.write_all(b"GET /metrics HTTP/1.0\r\n\r\n").await?;
        stream.take(LARGEST_SCRAPE).read_to_end(&mut metrics).await?;
        let is_the_sign =
            |line: &str| line.starts_with("drover_leader{lease=\"drover-migrations-") && line.ends_with(" 1");
        Ok(String::from_utf8_lossy(&metrics).lines().any(is_the_sign))
    }
}
