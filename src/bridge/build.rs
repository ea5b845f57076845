//! Building a bridge, and proving that it carries calls. No Service of the user's leads to it yet.

use std::time::Duration;

use futures::future::{join_all, try_join_all};
use serde_json::json;
use tokio::time::{Instant, sleep};

use super::end::{End, OtherSide, Record};
use super::manifests::Image;
use super::network::read_network;
use super::service::{has_a_ready_pod, slices_of};
use crate::api::{DirectOptions, Direction, Kind, Listener, NetworkPath, Object, names};
use crate::cluster::Cluster;
use crate::config::Config;
use crate::plan::bridging::policies::{Network, Relays};
use crate::plan::bridging::{Crossing, is_headless};
use crate::relay::{Calls, KeyFiles, Link, Order, OwnPorts, Port, Request, Role, Settings};
use crate::supervision::{Failure, Result};

/// For nodes to learn of new endpoints and policies.
pub(super) const LINK_PATIENCE: Duration = Duration::from_secs(15);
const PAUSE: Duration = Duration::from_millis(250);

/// Where one end goes.
pub struct Site<'a> {
    pub cluster: &'a Cluster,
    pub namespace: &'a str,
    pub image: &'a Image,
    /// What is recorded there of the other.
    pub other_side: OtherSide,
}

pub struct Bridge<'a> {
    pub id: String,
    pub run: &'a str,
    pub crossing: &'a Crossing,
    pub source: Site<'a>,
    pub destination: Site<'a>,
    pub source_cluster: &'a str,
    /// The source's.
    pub network: &'a Network,
    /// For a bridge back: the destination namespaces that call it.
    pub callers: Vec<&'a str>,
    pub path: NetworkPath,
    pub direct: &'a DirectOptions,
    pub hold: Duration,
    pub config: &'a Config,
    /// Hears what keeps its relays from starting.
    pub on_delay: &'a dyn Fn(String),
}

/// The relays run, and cannot reach each other. Another path might do.
pub struct NoLink(pub String);

impl Bridge<'_> {
    /// Gives the entrance. For a bridge back, that may be one which another run has built.
    pub async fn build(&self) -> Result<Result<End, NoLink>> {
        let (near, far) = (self.site(Role::Entrance).cluster, self.site(Role::Exit).cluster);
        let entrance = self.record(Role::Entrance).await?;
        match (entrance.record.id == self.id, entrance.record.direction, self.crossing.direction) {
            (true, ..) => {}
            (false, Direction::Back, Direction::Back)
                if entrance.record.other_side.namespace == self.source.namespace =>
            {
                return self.extend(entrance).await.map(Ok);
            }
            (false, ..) => {
                return Err(Failure::permanent(format!(
                    "it has a bridge already; let the run that is building that end, or run `drover unbridge {} -n {}`",
                    entrance.record.service, entrance.namespace
                )));
            }
        }
        let exit = self.record(Role::Exit).await?;
        let [near_keys, far_keys] = KeyFiles::generate().map_err(Failure::permanent)?;
        tokio::try_join!(self.furnish(&entrance, &near_keys), self.furnish(&exit, &far_keys))?;
        let entrance = self.add_twin(entrance).await?;

        let [listener, dialler] = if matches!(entrance.settings.link, Link::Dial(_)) {
            [&exit, &entrance]
        } else {
            [&entrance, &exit]
        };
        self.start(listener).await?;
        if self.path == NetworkPath::Direct {
            let (cluster, patience) =
                (self.site(listener.settings.role).cluster, self.config.timeouts.mover_start);
            let link = Link::Dial(listener.addresses(cluster, self.direct, patience).await?);
            dialler
                .update(self.site(dialler.settings.role).cluster, |live| live.settings.link = link.clone())
                .await?;
        }
        self.start(dialler).await?;

        let patience =
            if self.path == NetworkPath::Tunnel { self.config.timeouts.mover_start } else { LINK_PATIENCE };
        if let Some(problem) = probe(&entrance, near, Request::ProbeLink, patience).await? {
            return Ok(Err(NoLink(problem)));
        }
        self.prove_target(&entrance, if self.crossing.direction == Direction::Back { far } else { near })
            .await?;
        Ok(Ok(entrance))
    }

    pub(super) fn site(&self, role: Role) -> &Site<'_> {
        if self.is_at_source(role) { &self.source } else { &self.destination }
    }

    fn is_at_source(&self, role: Role) -> bool {
        (role == Role::Entrance) == (self.crossing.direction == Direction::Forward)
    }

    pub(super) fn ports(&self) -> Vec<Port> {
        self.crossing.ports().iter().map(|port| Port { listen: port.listen, dial: port.dial }).collect()
    }

    /// The exit's.
    pub(super) fn targets(&self) -> Vec<String> {
        let service = self.crossing.service.name();
        let host =
            |name: &str| if name.is_empty() { service.to_owned() } else { format!("{name}.{service}") };
        self.crossing.hostnames().into_iter().map(host).collect()
    }

    pub(super) fn shape(&self) -> String {
        let listed = self.crossing.service.items("/spec/ports").iter().map(|port| &port["port"]);
        let ports = self.ports().into_iter().map(|port| [port.listen, port.dial]);
        names::digest(&[&json!([Vec::from_iter(listed), Vec::from_iter(ports), self.targets()]).to_string()])
    }

    async fn record(&self, role: Role) -> Result<End> {
        let Site { cluster, namespace, other_side, .. } = self.site(role);
        let (crossing, service) = (self.crossing, self.crossing.service.name().to_owned());
        let ports = self.ports();
        let settings = Settings {
            role,
            own_ports: OwnPorts::beside(&ports),
            ports,
            targets: if role == Role::Exit { self.targets() } else { Vec::new() },
            link: match self.path {
                NetworkPath::Tunnel => Link::Carried,
                _ if self.is_at_source(role) == (self.direct.listener == Listener::Source) => Link::Listen,
                _ => Link::Dial(Vec::new()),
            },
            entrances: crossing.hostnames().len() * self.config.bridge.replicas + crossing.nodes().len(),
            order: Order {
                number: 1,
                calls: if crossing.direction == Direction::Back { Calls::Forward } else { Calls::Local },
            },
            hold: self.hold,
            certificate_lifetime: self.config.bridge.certificate_lifetime,
        };
        let callers = self.callers.iter().filter(|_| role == Role::Entrance);
        let record = Record {
            id: self.id.clone(),
            service,
            direction: crossing.direction,
            run: self.run.to_owned(),
            other_side: other_side.clone(),
            shape: self.shape(),
            callers: callers.map(|caller| [*caller, self.run].map(str::to_owned)).collect(),
        };
        let end = End { record, settings, namespace: (*namespace).to_owned(), stored: Object::default() };
        let stored = cluster.create_if_absent(&Kind::CONFIG_MAP, &end.config_map()).await?;
        End::of(stored)
            .ok_or_else(|| Failure::permanent(format!("{} is no bridge's; delete it", end.place())))
    }

    async fn furnish(&self, end: &End, keys: &KeyFiles) -> Result<()> {
        let cluster = self.site(end.settings.role).cluster;
        let relays = Relays { namespace: &end.namespace, labels: &end.labels() };
        let policies = match (end.settings.role, self.crossing.direction) {
            (Role::Entrance, Direction::Forward) => self.network.beside(self.crossing, &relays),
            (Role::Entrance, Direction::Back) => Vec::new(),
            (Role::Exit, _) => {
                read_network(cluster, Some(&end.namespace)).await?.admitting(self.crossing, &relays)
            }
        };
        end.add_policies(cluster, policies.into_iter().chain([end.own_policy()]).collect(), None).await?;
        let link =
            (end.settings.link == Link::Listen).then(|| (Kind::SERVICE, end.link_service(self.direct)));
        let parts = [(Kind::SECRET, end.secret(keys)), (Kind::DISRUPTION_BUDGET, end.budget())]
            .into_iter()
            .chain(link);
        try_join_all(parts.map(async |(kind, part)| cluster.create_if_absent(&kind, &part).await)).await?;
        Ok(())
    }

    async fn add_twin(&self, entrance: End) -> Result<End> {
        if is_headless(&self.crossing.service) {
            return Ok(entrance);
        }
        let (cluster, twin) = (self.site(Role::Entrance).cluster, entrance.twin(self.crossing));
        let address =
            cluster.create_if_absent(&Kind::SERVICE, &twin).await?.text("/spec/clusterIP").to_owned();
        let live = entrance.update(cluster, |live| live.settings.targets = vec![address.clone()]).await?;
        live.ok_or_else(|| Failure::transient(format!("{} has been deleted", entrance.place())))
    }

    async fn start(&self, end: &End) -> Result<()> {
        let Site { cluster, image, .. } = self.site(end.settings.role);
        let (ports, hostnames) = if end.is_an_entrance() {
            (self.crossing.ports(), self.crossing.hostnames())
        } else {
            (Vec::new(), vec![""])
        };
        for target in hostnames.into_iter().enumerate() {
            cluster
                .create_if_absent(&Kind::DEPLOYMENT, &end.deployment(self.config, image, &ports, target))
                .await?;
        }
        if end.is_an_entrance() && !self.crossing.nodes().is_empty() {
            cluster
                .create_if_absent(&Kind::DEPLOYMENT, &end.on_nodes(self.config, image, self.crossing))
                .await?;
        }
        end.await_pods(cluster, self.config.timeouts.mover_start, self.on_delay).await
    }

    /// Only a Service that has a pod can be expected to answer. A headless one's pods may not all be there.
    async fn prove_target(&self, entrance: &End, source: &Cluster) -> Result<()> {
        let service = &self.crossing.service;
        if is_headless(service)
            || !has_a_ready_pod(&source.list(&slices_of(self.source.namespace, service.name())).await?)
        {
            return Ok(());
        }
        let problem =
            probe(entrance, self.site(Role::Entrance).cluster, Request::ProbeTarget, 4 * LINK_PATIENCE)
                .await?;
        problem.map_or(Ok(()), |problem| {
            Err(Failure::permanent(format!(
                "{problem}; see that its first port is served, that the cluster's DNS works, and that no policy of the \
                 network plugin's own keeps relays out"
            )))
        })
    }
}

/// Until it succeeds on every relay. Otherwise gives the last problem.
pub(super) async fn probe(
    entrance: &End,
    cluster: &Cluster,
    request: Request,
    patience: Duration,
) -> Result<Option<String>> {
    let deadline = Instant::now() + patience;
    loop {
        let mut pods = entrance.running_pods(cluster).await?;
        pods.retain(|pod| !pod.is_terminating());
        let reports = join_all(pods.iter().map(|pod| entrance.ask(cluster, pod, request))).await;
        let mut problems = reports
            .into_iter()
            .filter_map(|one| one.map_or_else(|failure| Some(failure.to_string()), |it| it.problem));
        match problems.next().or(pods.is_empty().then(|| "no relay runs".to_owned())) {
            Some(_) if Instant::now() < deadline => sleep(PAUSE).await,
            problem => return Ok(problem),
        }
    }
}
