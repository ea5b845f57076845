//! Creating and removing a wrapper's items: all or nothing, and never anybody else's.

use std::collections::HashSet;
use std::rc::Rc;

use futures::future::{join_all, try_join_all};

use super::unwrap::{Contents, Unwrapped, adopt, true_conditions, wrapper_of};
use super::{Shared, kinds};
use crate::api::{Kind, Object, keys};
use crate::apply::{Applied, Applier, Change, Judge, Order};
use crate::cluster::{Cluster, Dependents, Warnings};
use crate::plan::{Item, Links, Refusal, Step};
use crate::supervision::{Failure, Result};

pub struct Items<'a> {
    /// With each item's kind, in order.
    all: Vec<(&'a Unwrapped, Kind)>,
    ownership: Rc<Ownership>,
    reader: Cluster,
    applier: Applier,
    warnings: Warnings,
}

/// Tells the wrapper's objects from others of the same names.
struct Ownership {
    /// Only the wrapper's metadata.
    wrapper: Object,
}

impl<'a> Items<'a> {
    /// Fails unless every item is of a kind that this wrapper may have.
    pub async fn resolve(shared: &Shared, wrapper: &Object, contents: &'a Contents) -> Result<Self> {
        let (namespace, settings) = (wrapper.namespace().unwrap_or_default(), &shared.config().appwrappers);
        let permits = shared.settings.pools.applies.share(namespace);
        let reader = shared.cluster.limited(permits.clone());
        let creator = match settings.service_account.as_str() {
            "" => reader.clone(),
            account => reader.as_user(&format!("system:serviceaccount:{namespace}:{account}")),
        };
        let mut all = Vec::new();
        for item in &contents.items {
            let check = async {
                let kind = shared.kinds.resolve(&item.object).await?;
                kinds::check_allowed(&kind, namespace, &creator.once(), settings).await.map(|()| kind)
            };
            all.push((item, check.await.map_err(|failure| blame(item, failure))?));
        }
        let ownership =
            Rc::new(Ownership { wrapper: serde_json::json!({"metadata": wrapper.at("/metadata")}).into() });
        let policy = shared.settings.retries.clone();
        let warnings = Warnings::default();
        let applier =
            Applier { cluster: creator.lenient(&warnings), judge: ownership.clone(), permits, policy };
        Ok(Self { all, ownership, reader, applier, warnings })
    }

    pub fn kinds_that_finish(&self) -> impl Iterator<Item = &Kind> {
        self.all.iter().filter(|(item, _)| item.can_finish()).map(|(_, kind)| kind)
    }

    /// Creates those that are missing. After a failure, none that this call made is left, and
    /// whatever was running before it still is. Gives the server's warnings, such as of stray fields.
    pub async fn create(&self, finished: &HashSet<&str>, is_first_try: bool) -> Result<Vec<String>> {
        let unfinished: Vec<_> = self.unfinished(finished).collect();
        // With one item there is nothing to undo, and its own creation will tell.
        let checked = unfinished.iter().filter(|_| unfinished.len() > 1);
        try_join_all(checked.map(|(item, kind)| self.check_name_is_free(item, kind))).await?;
        let (mut created, mut warnings) = (Vec::new(), Vec::new());
        for entry @ (item, kind) in unfinished {
            let plain = Item::plain(item.object.reference(kind), &item.object);
            let order = Order { believed_absent: is_first_try, ..Order::new(plain) };
            match self.applier.apply(order).await {
                Ok(Applied::Present { change: Change::Created, .. }) => created.push(entry),
                Ok(_) => {}
                Err(failure) => {
                    self.delete(created).await?;
                    if is_first_try {
                        // This also removes items that were created though the reply was lost.
                        self.remove(finished).await?;
                    }
                    return Err(blame(item, failure));
                }
            }
            warnings.extend(
                self.warnings.lock().drain(..).map(|warning| format!("item {}: {warning}", item.key)),
            );
        }
        Ok(warnings)
    }

    /// Whether `remove` would find anything.
    pub async fn are_any_running(&self, finished: &HashSet<&str>) -> Result<bool> {
        for (item, kind) in self.unfinished(finished).filter(|(_, kind)| !kind.is(&Kind::CLAIM)) {
            let live = self.reader.get(&item.object.reference(kind)).await.map_err(Failure::transient)?;
            if live.is_some_and(|live| self.ownership.owns(&live) && !live.is_terminating()) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// Finished items and claims stay, until the wrapper itself is deleted. Returns the keys of
    /// those that turn out to have finished.
    pub async fn remove(&self, finished: &HashSet<&str>) -> Result<Vec<&'a str>> {
        self.delete(self.unfinished(finished).filter(|(_, kind)| !kind.is(&Kind::CLAIM)).collect()).await
    }

    fn unfinished(&self, finished: &HashSet<&str>) -> impl Iterator<Item = &(&'a Unwrapped, Kind)> {
        self.all.iter().filter(|(item, _)| !finished.contains(&*item.key))
    }

    async fn check_name_is_free(&self, item: &Unwrapped, kind: &Kind) -> Result<()> {
        match self.reader.once().get(&item.object.reference(kind)).await? {
            Some(live)
                if !self.ownership.owns(&live)
                    && !self.ownership.may_adopt(&live)
                    && !live.is_terminating() =>
            {
                Err(blame(item, Failure::permanent(Refusal::NotOwned)))
            }
            _ => Ok(()),
        }
    }

    /// Carries on past a failure, and leaves it to be tried again.
    async fn delete(&self, items: Vec<&(&'a Unwrapped, Kind)>) -> Result<Vec<&'a str>> {
        let delete = async |(item, kind): &(&'a Unwrapped, Kind)| {
            let live = self.reader.get(&item.object.reference(kind)).await?;
            let Some(live) = live.filter(|live| self.ownership.owns(live)) else { return Ok(None) };
            if true_conditions(&live).any(|condition| item.is_finished_by(condition)) {
                return Ok(Some(item.key.as_str()));
            }
            self.applier.cluster.delete(kind, &live, Dependents::Delete).await.map(|()| None)
        };
        let outcomes = join_all(items.into_iter().map(delete)).await;
        outcomes
            .into_iter()
            .filter_map(Result::transpose)
            .collect::<Result<_, _>>()
            .map_err(Failure::transient)
    }
}

impl Ownership {
    fn owns(&self, live: &Object) -> bool {
        wrapper_of(live).as_deref() == Some(self.wrapper.uid())
    }

    /// A claim that was migrated with the wrapper, which may start before the two are linked.
    fn may_adopt(&self, live: &Object) -> bool {
        let origin = |object: &Object| object.annotation(keys::SOURCE_CLUSTER).map(str::to_owned);
        live.text("/kind") == Kind::CLAIM.name
            && live.owners().is_empty()
            && live.label(keys::WRAPPER) == Some(self.wrapper.name())
            && origin(live).is_some_and(|cluster| Some(cluster) == origin(&self.wrapper))
    }
}

impl Judge for Ownership {
    fn decide(&self, item: &Item, _: &Links, live: Option<&Object>) -> Step {
        match live {
            None => Step::Create(item.desired.unpack()),
            Some(live) if live.is_terminating() => Step::Wait(Refusal::StillThere),
            Some(live) if self.owns(live) => Step::Keep,
            Some(live) if self.may_adopt(live) => {
                let mut claim = live.clone();
                adopt(&mut claim, &self.wrapper);
                Step::Update(claim)
            }
            Some(_) => Step::Refuse(Refusal::NotOwned),
        }
    }
}

fn blame(item: &Unwrapped, failure: Failure) -> Failure {
    failure.reword(|cause| format!("item {}: {cause}", item.key))
}
