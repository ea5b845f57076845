//! What becomes of each object of a namespace: first by itself, and then in the light of its neighbours.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};

use super::draft::{Item, Omission, Omitted};
use super::generated::{self, BY_THE_CLUSTER};
use super::inventory::Inventory;
use super::needed_claims::{NeededClaims, SourceClaim};
use super::order::Wave;
use super::planner::Planner;
use super::rehearsal::Kept;
use super::remarks::Remark;
use super::select::{self, Verdict};
use super::{Registry, effects, gitops, hold, left_behind, network_policies, pods};
use crate::api::{Check, Kind, Object, ObjectRef, Owner, keys};

/// Of a Pod, which unlike a Job cannot arrive as finished.
pub const REDONE: &str =
    "it has finished and stays behind, so its manifest would run it again there; take it out of that";

/// What one object comes to by itself.
#[derive(Clone)]
pub struct Sighting {
    pub source: ObjectRef,
    fate: Fate,
    claim: Option<Box<SourceClaim>>,
    rebuilt: Option<Box<Item>>,
    link: Option<Box<Link>>,
}

/// A custom resource with owners, which may stand between one of them and its pods.
#[derive(Clone)]
struct Link {
    uid: String,
    owners: Vec<Owner>,
}

#[derive(Clone)]
enum Fate {
    Move(Box<Item>, Proviso),
    Omit(Omitted, String),
    Ignore(&'static str),
}

/// What makes an object's fate depend on others.
#[derive(Clone, PartialEq)]
enum Proviso {
    None,
    RebuiltBy(Box<Owner>),
    LegacyToken,
    /// A NetworkPolicy, which the spec does not ask for.
    NamesAddresses,
}

#[derive(Default)]
struct Neighbours {
    moving: HashSet<String>,
    /// Of those, the ones that are held, and so own nothing on the destination.
    held: HashSet<String>,
    /// Of those, the workloads that no transformation changes.
    untransformed: HashSet<String>,
    /// Older clusters do not label their Endpoints as generated.
    selecting_services: HashSet<String>,
    generated_secrets: HashSet<String>,
    /// Sought only beside a legacy token.
    required: BTreeSet<(Kind, String)>,
    moves_a_policy: bool,
    owned_claims: HashMap<String, BTreeMap<String, Owner>>,
    /// By the UID of the nearest owner that moves.
    intermediates: HashMap<String, Vec<String>>,
}

impl Planner {
    pub fn sight(&self, kind: &Kind, object: Object) -> Sighting {
        let (source, is_claim) = (object.reference(kind), kind.is(&Kind::CLAIM));
        let is_excluded = is_claim && !select::wants_kind(kind, &self.spec);
        let claim = is_claim.then(|| SourceClaim::of(&object, is_excluded)).flatten().map(Box::new);
        let rebuilt = self.as_rebuilt(kind, &object).map(Box::new);
        let link = Link::of(kind, &object).map(Box::new);
        let fate = match select::verdict(kind, &object, &self.spec) {
            _ if is_excluded => Fate::Ignore(left_behind::EXCLUDED),
            Verdict::Ignore(reason) => Fate::Ignore(reason),
            Verdict::Skip(reason) => Fate::Omit(Omitted::Skipped, reason.to_owned()),
            Verdict::Finished if select::would_be_redone(kind, &object) => {
                Fate::Omit(Omitted::Finished, REDONE.to_owned())
            }
            Verdict::Finished => Fate::Omit(Omitted::Finished, "finished, and must not run again".to_owned()),
            Verdict::Move if is_claim && object.text("/status/phase") == "Lost" => Fate::Omit(
                Omitted::Failed,
                "its volume is lost at the source; restore it, or delete the claim".to_owned(),
            ),
            Verdict::Move if self.is_retired(kind, &object) => Fate::Omit(
                Omitted::Skipped,
                format!(
                    "it is a copy of what its own source has deleted; to move it, remove its annotation {}",
                    keys::RETIRED
                ),
            ),
            Verdict::Move if let Some(kept) = self.kept_from_rehearsal(kind, &object) => match kept {
                Kept::Out(reason) => Fate::Omit(Omitted::Skipped, reason.to_owned()),
                Kept::FromRunning(reason) => Fate::Omit(Omitted::Failed, reason.to_owned()),
            },
            Verdict::Move => {
                let proviso = self.proviso_of(kind, &object);
                match self.item(kind, object) {
                    Ok(item) => Fate::Move(item.into(), proviso),
                    Err(error) => Fate::Omit(error.cause(), error.to_string()),
                }
            }
        };
        Sighting { source, fate, claim, rebuilt, link }
    }

    /// Its account is its operator's to make too, so it is tried without.
    fn as_rebuilt(&self, kind: &Kind, object: &Object) -> Option<Item> {
        let place = pods::template_pointer(object).filter(|_| self.cutover.is_some())?;
        let is_kept_running = !object.is_terminating() && !select::is_finished(kind, object);
        select::rebuilder(kind, object, &self.spec).filter(|_| is_kept_running)?;
        let mut object = object.clone();
        for field in ["serviceAccountName", "serviceAccount"] {
            object.remove(&format!("{place}/spec/{field}"));
        }
        self.item(kind, object).ok()
    }

    fn proviso_of(&self, kind: &Kind, object: &Object) -> Proviso {
        if let Some(owner) = select::rebuilder(kind, object, &self.spec) {
            Proviso::RebuiltBy(owner.into())
        } else if kind.is(&Kind::SECRET) && generated::is_a_legacy_token(object) {
            Proviso::LegacyToken
        } else if kind.is(&Kind::NETWORK_POLICY)
            && network_policies::names_addresses(object)
            && !self.spec.include_network_policy_with_cidr
        {
            Proviso::NamesAddresses
        } else {
            Proviso::None
        }
    }
}

/// `credentials` names the Secrets that the namespace's ClusterPairs refer to.
pub fn settle(mut sightings: Vec<Sighting>, credentials: &HashSet<String>, registry: &Registry) -> Inventory {
    let (neighbours, mut inventory) = (Neighbours::of(&sightings), Inventory::default());
    let claims: Vec<_> = sightings.iter_mut().filter_map(|sighting| Some(*sighting.claim.take()?)).collect();
    for Sighting { source, fate, rebuilt, .. } in sightings {
        // What a transformation of its owner makes of it, only the operator knows.
        let is_unchanged =
            |item: &Item| item.owners.iter().any(|owner| neighbours.untransformed.contains(&owner.uid));
        inventory.rebuilt.extend(rebuilt.map(|item| *item).filter(is_unchanged));
        let fate = match fate {
            Fate::Move(..) if source.kind.is(&Kind::SECRET) && credentials.contains(&source.name) => {
                Fate::Omit(Omitted::Skipped, "holds a ClusterPair's credentials".to_owned())
            }
            Fate::Move(item, proviso) => neighbours.judge(item, proviso, registry),
            settled => settled,
        };
        match fate {
            Fate::Move(mut item, _) => {
                if item.wave == Wave::Workloads && !claims.is_empty() {
                    item.edit(|workload| NeededClaims::of(workload, &claims).record(workload));
                }
                inventory.items.push(*item);
            }
            Fate::Omit(cause, reason) => inventory.omissions.push(Omission { source, cause, reason }),
            Fate::Ignore(reason) => inventory.left_behind.count(&source, reason),
        }
    }
    inventory
}

impl Link {
    fn of(kind: &Kind, object: &Object) -> Option<Self> {
        let owners = generated::is_custom(&kind.group).then(|| object.owners())?;
        (!owners.is_empty() && !effects::is_one_run(kind.id(), object))
            .then(|| Self { uid: object.uid().to_owned(), owners })
    }
}

impl Neighbours {
    fn of(sightings: &[Sighting]) -> Self {
        let (mut all, mut workloads) = (Self::default(), Vec::new());
        for Sighting { source, fate, .. } in sightings {
            if source.kind.is(&Kind::SECRET)
                && matches!(fate, Fate::Move(_, Proviso::LegacyToken) | Fate::Ignore(BY_THE_CLUSTER))
            {
                all.generated_secrets.insert(source.name.clone());
            }
            let Fate::Move(item, proviso) = fate else { continue };
            all.moving.insert(item.source_uid.clone());
            all.held.extend(item.is_held().then(|| item.source_uid.clone()));
            if item.wave == Wave::Workloads && item.transformed.is_none() {
                all.untransformed.insert(item.source_uid.clone());
            }
            all.moves_a_policy |=
                source.kind.is(&Kind::NETWORK_POLICY) && *proviso != Proviso::NamesAddresses;
            let selects_pods =
                source.kind.is(&Kind::SERVICE) && !item.desired.unpack().at("/spec/selector").is_null();
            all.selecting_services.extend(selects_pods.then(|| source.name.clone()));
            workloads.extend((item.wave == Wave::Workloads).then_some(item));
            for owner in item.owners.iter().filter(|_| source.kind.is(&Kind::CLAIM)) {
                all.owned_claims
                    .entry(owner.uid.clone())
                    .or_default()
                    .insert(source.name.clone(), owner.clone());
            }
        }
        for workload in
            workloads.iter().filter(|_| !all.generated_secrets.is_empty()).map(|item| item.desired.unpack())
        {
            all.required.extend(pods::required_objects(&hold::peek(&workload).unwrap_or(workload)));
        }
        all.find_intermediates(sightings);
        all
    }

    fn find_intermediates(&mut self, sightings: &[Sighting]) {
        let mut staying = HashMap::<&str, Vec<&str>>::new();
        for link in sightings.iter().filter_map(|one| one.link.as_ref()) {
            for owner in link.owners.iter().filter(|_| !self.moving.contains(&link.uid)) {
                staying.entry(&owner.uid).or_default().push(&link.uid);
            }
        }
        for top in &self.moving {
            let (mut below, mut found) = (vec![top.as_str()], Vec::new());
            while let Some(owner) = below.pop() {
                let owned = staying.remove(owner).unwrap_or_default();
                found.extend(owned.iter().map(|uid| (*uid).to_owned()));
                below.extend(owned);
            }
            self.intermediates.extend((!found.is_empty()).then(|| (top.clone(), found)));
        }
    }

    fn judge(&self, mut item: Box<Item>, proviso: Proviso, registry: &Registry) -> Fate {
        let (kind, name) = (item.source.kind.clone(), item.source.name.clone());
        match &proviso {
            Proviso::RebuiltBy(owner) if self.moving.contains(&owner.uid) => {
                let reason = format!("its owner, {} {}, will make it again", owner.kind, owner.name);
                return Fate::Omit(Omitted::Skipped, reason);
            }
            Proviso::LegacyToken if !self.required.contains(&(Kind::SECRET, name.clone())) => {
                return Fate::Ignore("the source made this token by itself, and no workload names it");
            }
            Proviso::NamesAddresses if !self.moves_a_policy => {
                let reason = "names address ranges, which may differ on the destination; set \
                              spec.includeNetworkPolicyWithCIDR to move it";
                return Fate::Omit(Omitted::Skipped, reason.to_owned());
            }
            Proviso::NamesAddresses => item.remarks.push(Remark::warning(
                Check::Reference,
                "it names address ranges, and moves only so that the other policies do not deny what it allows; see \
                 that they hold there, and set spec.includeNetworkPolicyWithCIDR",
            )),
            _ => {}
        }
        if kind.is(&Kind::SERVICE_ACCOUNT) {
            item.edit(|account| self.forget_generated_secrets(account));
        }
        let is_generated = match kind.id() {
            ("", "ServiceAccount") => generated::is_an_untouched_default(&item.desired.unpack()),
            ("", "Endpoints") if self.selecting_services.contains(&name) => {
                item.desired.unpack().annotation(keys::INCLUDE_RESOURCE).is_none()
            }
            _ => false,
        };
        if is_generated {
            return Fate::Ignore(BY_THE_CLUSTER);
        }
        if !item.is_held() && item.owners.iter().any(|owner| self.held.contains(&owner.uid)) {
            item.edit(gitops::keep_from_pruning);
        }
        item.intermediates = self.intermediates.get(&item.source_uid).cloned().unwrap_or_default();
        if let Some(claims) = self.owned_claims.get(&item.source_uid) {
            item.owns_claims = true;
            if item.is_held() && !registry.readable(kind.id()).is_some_and(|it| it.adopts_ownerless_claims) {
                item.edit(|holder| hold::set_owned_claims(holder, claims));
            }
        }
        Fate::Move(item, proviso)
    }

    fn forget_generated_secrets(&self, account: &mut Object) {
        for list in ["/secrets", "/imagePullSecrets"] {
            account.retain_items(list, |secret| {
                !secret["name"].as_str().is_some_and(|name| self.generated_secrets.contains(name))
            });
        }
    }
}
