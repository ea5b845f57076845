//! A bridge back that another run has built, for a Service that has gained ports or pods since.

use serde_json::Value;

use super::build::Bridge;
use super::end::End;
use super::network::read_network;
use crate::api::{Kind, Object, keys};
use crate::plan::bridging::CrossedPort;
use crate::plan::bridging::policies::Relays;
use crate::plan::diversion::{self, Diversion};
use crate::relay::Role;
use crate::supervision::{Failure, Result};

const PORTS: &str = "/spec/template/spec/containers/0/ports";

impl Bridge<'_> {
    /// It only adds, since others are calling. The shape is written last, so it is safe to repeat.
    pub(super) async fn extend(&self, entrance: End) -> Result<End> {
        if entrance.record.shape == self.shape() {
            return Ok(entrance);
        }
        let (near, far) = (self.destination.cluster, self.source.cluster);
        let gone = || Failure::transient("its bridge is being built or removed; see `drover get bridges -A`");
        let add = |live: &mut End| {
            let settings = &mut live.settings;
            let known = std::mem::replace(&mut settings.ports, self.ports());
            add_missing(&mut settings.ports, known, |port| port.listen);
            if settings.role == Role::Exit {
                add_missing(&mut settings.targets, self.targets(), String::clone);
                settings.entrances = settings.targets.len() * self.config.bridge.replicas;
            }
        };
        let exit = entrance.other(far).await?.ok_or_else(gone)?.update(far, add).await?.ok_or_else(gone)?;
        let relays = Relays { namespace: &exit.namespace, labels: &exit.labels() };
        let policies = read_network(far, Some(&exit.namespace)).await?.admitting(self.crossing, &relays);
        exit.add_policies(far, policies, None).await?;
        self.replace_relays(&exit, &[], [""]).await?;

        let (entrance, ports) = (entrance.update(near, add).await?.ok_or_else(gone)?, self.crossing.ports());
        let hostnames = exit.settings.targets.iter().map(|host| host.rsplit_once('.').unwrap_or_default().0);
        self.replace_relays(&entrance, &ports, hostnames).await?;
        let twin = entrance.twin(self.crossing);
        let widen_twin = |live: &mut Object| {
            add_items(live, "/spec/ports", twin.items("/spec/ports"), "port");
            Ok::<_, Failure>(())
        };
        near.modify(&twin.reference(&Kind::SERVICE), widen_twin).await?;
        let widen_placeholder = |live: &mut Object| {
            if Diversion::of(live).is_some_and(|it| it.is_placeholder) {
                diversion::follow(live, &self.crossing.service);
            }
            Ok::<_, Failure>(())
        };
        near.modify(&entrance.service(), widen_placeholder).await?;
        entrance.update(near, |live| live.record.shape = self.shape()).await?.ok_or_else(gone)
    }

    /// A relay reads its ports and targets only when it begins.
    async fn replace_relays(
        &self,
        end: &End,
        ports: &[CrossedPort],
        hostnames: impl IntoIterator<Item = &str>,
    ) -> Result<()> {
        let site = self.site(end.settings.role);
        for target in hostnames.into_iter().enumerate() {
            let mut wanted = end.deployment(self.config, site.image, ports, target);
            let mark = format!("/spec/template{}", Object::annotation_pointer(keys::BRIDGE_SHAPE));
            wanted.set(&mark, self.shape());
            site.cluster.create_if_absent(&Kind::DEPLOYMENT, &wanted).await?;
            let roll = |live: &mut Object| {
                // Only a name matters, since a port need not be declared to be called.
                add_items(live, PORTS, wanted.items(PORTS), "name");
                for field in [&mark, "/spec/template/spec/securityContext"] {
                    live.set(field, wanted.at(field).clone());
                }
                Ok::<_, Failure>(())
            };
            site.cluster.modify(&wanted.reference(&Kind::DEPLOYMENT), roll).await?;
        }
        end.await_pods(site.cluster, self.config.timeouts.mover_start, self.on_delay).await
    }
}

fn add_items(object: &mut Object, list: &str, more: &[Value], key: &str) {
    let mut items = object.items(list).to_vec();
    add_missing(&mut items, more.to_vec(), |item| item[key].clone());
    object.set(list, items);
}

fn add_missing<T, K: PartialEq>(known: &mut Vec<T>, mut more: Vec<T>, key: impl Fn(&T) -> K) {
    more.retain(|one| known.iter().all(|other| key(other) != key(one)));
    known.append(&mut more);
}
