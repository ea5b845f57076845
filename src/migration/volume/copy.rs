//! The copy driver: a new claim on the destination, filled by a pair of movers.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::rc::Rc;

use futures::future::{join_all, try_join_all};

use super::actor::{Pass, Volume};
use super::survey::Usage;
use super::{Driver, binding, sweep_destination, sweep_source};
use crate::api::{Kind, Object, Stage, keys};
use crate::apply::{Order, claim_users};
use crate::cluster::Query;
use crate::migration::inventory::Inventory;
use crate::migration::ledger::Fact;
use crate::migration::pair;
use crate::migration::run::Run;
use crate::plan::Item;
use crate::supervision::Failure;

pub struct Copy<'a> {
    run: &'a Rc<Run>,
    volumes: Vec<Rc<Volume>>,
    /// The volumes were finished before a restart.
    is_resumed: bool,
    /// The source UIDs of the claims that have been dealt with.
    settled: HashSet<String>,
}

impl<'a> Copy<'a> {
    pub async fn new(run: &'a Rc<Run>) -> Result<Self, Failure> {
        let ledger = run.reporter.ledger().await?;
        let claims = run.read(|kind| kind.is(&Kind::CLAIM)).await?;
        let mut by_namespace: BTreeMap<&str, Vec<&Item>> = BTreeMap::new();
        for claim in claims.bound_claims() {
            by_namespace
                .entry(claim.source.namespace.as_deref().unwrap_or_default())
                .or_default()
                .push(claim);
        }
        let survey = async |(namespace, claims): (&str, Vec<&Item>)| {
            let names: Vec<_> = claims.iter().map(|claim| claim.source.name.as_str()).collect();
            let usage = Usage::of(run, namespace, &names).await?;
            let volume =
                |claim: &Item| Volume::new(run, claim.clone(), &usage, ledger.bytes_sent(&claim.source));
            Ok::<Vec<_>, Failure>(claims.into_iter().map(volume).collect())
        };
        let volumes = try_join_all(by_namespace.into_iter().map(survey)).await?.concat();
        Ok(Self { run, volumes, is_resumed: ledger.volumes_are_done(), settled: HashSet::new() })
    }

    fn destination_namespaces(&self) -> Vec<String> {
        let namespaces = self.volumes.iter().filter_map(|volume| volume.claim.target.namespace.clone());
        namespaces.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A copy of files is no snapshot, so most of it is made before the application is held.
    async fn copy(&self) -> Result<(), Failure> {
        let (run, namespaces) = (self.run, self.destination_namespaces());
        run.reporter.tell(Fact::Entered(Stage::Volumes));
        self.volumes.iter().for_each(|volume| volume.announce());
        run.reporter.commit(Fact::MoverNamespaces(namespaces.clone())).await?;
        self.carry_pull_secrets().await?;
        binding::bind_as_the_application_would(run, &self.volumes).await?;

        let mut last_pass = Pass::Only;
        if run.rules.hold_the_application() {
            self.pass(Pass::Warm).await?;
            last_pass = Pass::Final;
        }
        let quiesced = run.rules.around(self.pass(last_pass)).await?;
        quiesced.output?;
        if last_pass == Pass::Final {
            let finish = self.volumes.iter().map(|volume| volume.finish_after_hold(&quiesced.held));
            join_all(finish).await.into_iter().collect::<Result<(), _>>()?;
        }
        quiesced.post_rule?;

        // A mover that lingered would keep a ReadWriteOnce volume from the application's node.
        tokio::try_join!(
            sweep_source(&run.subject),
            sweep_destination(&run.subject, &run.destination.cluster, &namespaces),
        )?;
        run.reporter.tell(Fact::MoverNamespaces(Vec::new()));
        Ok(())
    }

    /// Every volume gets as far as it can, so that the next run has less to do.
    async fn pass(&self, pass: Pass) -> Result<(), Failure> {
        let outcomes = join_all(self.volumes.iter().map(|volume| volume.copy(pass))).await;
        let mut failures =
            self.volumes.iter().zip(outcomes).filter_map(|(volume, outcome)| Some((volume, outcome.err()?)));
        let Some((volume, failure)) = failures.next() else { return Ok(()) };
        let (failed, total, claim) = (1 + failures.count(), self.volumes.len(), &volume.claim.source);
        Err(Failure::permanent(format!("{failed} of {total} volumes failed, first {claim}: {failure}")))
    }

    /// Movers start before the objects are applied, and cannot wait for these.
    async fn carry_pull_secrets(&self) -> Result<(), Failure> {
        let run = self.run;
        let namespaces: BTreeSet<_> =
            self.volumes.iter().flat_map(|volume| &volume.claim.source.namespace).collect();
        for namespace in
            namespaces.into_iter().filter(|_| run.destination.pair.mover_image_pull_secret.is_empty())
        {
            for name in &run.config().mover.image_pull_secrets {
                let Some(secret) = run.here().get(&Kind::SECRET.at(namespace, name)).await? else { continue };
                let item = Rc::new(run.planner.item(&Kind::SECRET, secret).map_err(Failure::permanent)?);
                if run.there(Some(namespace)).get(&item.target).await?.is_none() {
                    run.applier(&item.target).apply(Order::new(item)).await?;
                }
            }
        }
        Ok(())
    }

    async fn check_access(&self, volume: &Volume) -> Result<(), Failure> {
        let claim = &volume.claim.source;
        if volume.allows("ReadWriteOncePod") {
            if let Some(pod) = claim_users(&self.run.here(), claim).await?.first() {
                return Err(Failure::permanent(format!(
                    "{claim} is ReadWriteOncePod, so no mover can read it while pod {} has it; stop the application \
                     first, with `drover deactivate --all`, and expect the whole copy to fall in its downtime",
                    pod.name()
                )));
            }
        } else if !volume.allows("ReadWriteOnce") && !volume.allows("ReadWriteMany") {
            return Err(Failure::permanent(format!(
                "{claim} is ReadOnlyMany, so its copy could not be written; annotate it {}, and fill it by other means",
                keys::SKIP_RESOURCE
            )));
        }
        Ok(())
    }

    async fn check_class(&self, claim: &Item, classes: &[Object]) -> Result<(), Failure> {
        let is_default = |class: &Object| {
            let mut annotations = class.entries("/metadata/annotations");
            annotations.any(|(key, value)| key.ends_with("kubernetes.io/is-default-class") && value == "true")
        };
        let lack = match claim.desired.unpack().at("/spec/storageClassName").as_str() {
            None if !classes.iter().any(is_default) => "no default storage class".to_owned(),
            Some(name) if !name.is_empty() && classes.iter().all(|class| class.name() != name) => {
                format!("no storage class {name:?}")
            }
            _ => return Ok(()),
        };
        if self.run.there(claim.target.namespace.as_deref()).get(&claim.target).await?.is_some() {
            return Ok(());
        }
        let known = classes.iter().map(Object::name).collect::<Vec<_>>().join(", ");
        Err(Failure::permanent(format!(
            "{}: the destination has {lack}; map it with spec.storageClassMapping to one of [{known}]",
            claim.source
        )))
    }
}

impl Driver for Copy<'_> {
    async fn check(&self) -> Result<(), Failure> {
        if self.volumes.is_empty() || self.is_resumed {
            return Ok(());
        }
        try_join_all(self.volumes.iter().map(|volume| self.check_access(volume))).await?;
        let destination = &self.run.destination.cluster;
        if pair::missing_mover_right(destination, None).await?.is_some() {
            for namespace in self.destination_namespaces() {
                if let Some(resource) = pair::missing_mover_right(destination, Some(&namespace)).await? {
                    return Err(Failure::permanent(format!(
                        "unauthorised: the pair's credentials may not create {resource} in namespace {namespace} \
                         on the destination, which copying a volume needs; grant that"
                    )));
                }
            }
        }
        let classes = match self.run.there(None).list(&Query::all(&Kind::STORAGE_CLASS)).await {
            // A missing class then shows when the receiver cannot start.
            Err(error) if error.is_forbidden() => return Ok(()),
            classes => classes?,
        };
        for volume in &self.volumes {
            self.check_class(&volume.claim, &classes).await?;
        }
        Ok(())
    }

    async fn start(&mut self) -> Result<Inventory, Failure> {
        if self.volumes.is_empty() {
            return self.run.read_between_rules().await;
        }
        if !self.is_resumed {
            self.copy().await?;
        }
        for Volume { claim, .. } in self.volumes.iter().map(|volume| &**volume) {
            // The status that says so could be forged, but the destination's claim must agree.
            let is_whole = |live: Object| {
                live.annotation(keys::COPY_STATE).is_none_or(|state| state == keys::COPY_COMPLETE)
            };
            let there = self.run.there(claim.target.namespace.as_deref());
            if !self.is_resumed || there.get(&claim.target).await?.is_some_and(is_whole) {
                self.settled.insert(claim.source_uid.clone());
            }
        }
        self.run.read_everything().await
    }

    async fn rewrite(&self, inventory: &mut Inventory) -> Result<(), Failure> {
        const REASON: &str =
            "was bound after the volumes had been copied, so its data has not moved; run again";
        let is_late = |item: &Item| item.volume.is_some() && !self.settled.contains(&item.source_uid);
        let late: Vec<_> =
            inventory.items.iter().filter(|item| is_late(item)).map(|item| item.source.clone()).collect();
        inventory.fail_where(|item| is_late(item).then(|| format!("it {REASON}")));
        late.iter().for_each(|claim| self.run.hold_back_users(inventory, claim, REASON));
        Ok(())
    }
}
