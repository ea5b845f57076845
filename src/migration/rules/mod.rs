//! Rules: quiescing an application while its data is read, and never leaving it so.
//!
//! Whatever must be undone is saved in the status before it is done. It is undone when the work
//! ends, when a run is taken up again, and when it is cancelled or suspended. Each hold also ends
//! by itself, in case none of those ever happens.

mod definition;
mod task;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};

use self::definition::{Definition, Timing};
use self::task::Task;
use super::context::MigrationContext;
use super::status::{Reporter, RunEvent};
use crate::api::{
    HeldContainer, Kind, MigrationSpec, Object, RuleAction, RuleCleanup, RuleItem, Stage, keys,
};
use crate::cluster::Query;
use crate::supervision::{Failure, Result};

pub struct Rules {
    migration: Rc<MigrationContext>,
    reporter: Reporter,
    /// By namespace.
    pre: BTreeMap<String, Definition>,
    post: BTreeMap<String, Definition>,
}

/// What came of some work done between the rules.
pub struct Quiesced<T> {
    pub output: T,
    /// The UIDs of the pods in which the pre rule ran, and held from start to end.
    pub held: BTreeSet<String>,
    pub post_rule: Result<()>,
}

impl Rules {
    /// Empty until [`Self::find`]. What that finds is kept, since a Rule may be deleted with its Migration.
    pub fn new(migration: &Rc<MigrationContext>, reporter: &Reporter) -> Self {
        let (pre, post) = Default::default();
        Self { migration: migration.clone(), reporter: reporter.clone(), pre, post }
    }

    pub async fn find(&mut self, spec: &MigrationSpec, namespaces: &BTreeSet<String>) -> Result<()> {
        let Self { migration, reporter, .. } = &*self;
        let patience = migration.shared.config().timeouts.reference;
        let find = async |name: &str, timing| {
            let all = namespaces.iter().filter(|_| !name.is_empty()).map(async |namespace| {
                let found = Definition::find(migration, namespace, name, timing, patience).await;
                found.map(|rule| (namespace.clone(), rule))
            });
            reporter.waiting_for(|| format!("Rule {name}"), try_join_all(all)).await.map(BTreeMap::from_iter)
        };
        (self.pre, self.post) =
            (find(&spec.pre_exec_rule, Timing::Pre).await?, find(&spec.post_exec_rule, Timing::Post).await?);
        Ok(())
    }

    /// Undoes what a stored status says is left. That can be forged, so it says only where to act, and
    /// only within the Migration's own authority.
    pub async fn clean_up(&self, spec: &MigrationSpec, mut cleanup: RuleCleanup) -> Result<()> {
        let Self { migration, reporter, .. } = self;
        if cleanup.is_empty() {
            return Ok(());
        }
        cleanup.held.retain(|place| migration.may_touch(&place.namespace));
        cleanup
            .post_rule_due
            .retain(|namespace| migration.may_touch(namespace) && !spec.post_exec_rule.is_empty());
        // A hold that did not last is no error here, since the work under it is not used.
        release(migration, &cleanup.held).await?;
        let (mut rules, mut missing) = (BTreeMap::new(), Ok(()));
        for namespace in &cleanup.post_rule_due {
            let found =
                Definition::find(migration, namespace, &spec.post_exec_rule, Timing::Post, Duration::ZERO)
                    .await;
            match found.or_else(|failure| self.post.get(namespace).cloned().ok_or(failure)) {
                Ok(rule) => drop(rules.insert(namespace.clone(), rule)),
                Err(failure) if failure.is_transient() => return Err(failure),
                Err(failure) => missing = Err(failure),
            }
        }
        run_post_rule(migration, reporter, &cleanup, rules.iter()).await.and(missing)
    }

    pub fn hold_the_application(&self) -> bool {
        !self.pre.is_empty()
    }

    pub fn have_a_background_action(&self) -> bool {
        self.pre.values().flat_map(Definition::actions).any(|(_, action)| action.background)
    }

    /// Pre rule, `work`, release, post rule. The last two happen whatever becomes of the first two.
    pub async fn around<T>(&self, work: impl Future<Output = T>) -> Result<Quiesced<T>> {
        self.around_hold(async |_| work.await).await
    }

    /// The same, for work that relies on a hold. It gets the UIDs of the pods that cannot write.
    pub async fn around_hold<T>(
        &self,
        work: impl AsyncFnOnce(&BTreeSet<String>) -> T,
    ) -> Result<Quiesced<T>> {
        let cleanup = RuleCleanup { post_rule_due: self.post.keys().cloned().collect(), held: Vec::new() };
        if !cleanup.is_empty() {
            self.reporter.commit(RunEvent::RuleCleanup(cleanup.clone())).await?;
        }
        let cleanup = RefCell::new(cleanup);
        let worked = match self.run_pre_rule(&cleanup).await {
            Ok(pods) => {
                let still =
                    pods.iter().filter(|(_, is_lasting)| *is_lasting).map(|(uid, _)| uid.clone()).collect();
                Ok((work(&still).await, pods.into_iter().map(|(uid, _)| uid).collect()))
            }
            Err(failure) => Err(failure),
        };
        let cleanup = cleanup.into_inner();
        let broken_hold = release(&self.migration, &cleanup.held).await?;
        let post_rule = run_post_rule(&self.migration, &self.reporter, &cleanup, self.post.iter()).await;
        if let Some(failure) = post_rule.as_ref().err().filter(|failure| failure.is_transient()) {
            return Err(failure.clone());
        }
        let (output, held) = worked?;
        broken_hold.map_or(Ok(Quiesced { output, held, post_rule }), Err)
    }

    /// Gives the UID of each pod in which it ran, and whether it waits there. A command that has
    /// returned may have taken a lock, or only flushed.
    async fn run_pre_rule(&self, cleanup: &RefCell<RuleCleanup>) -> Result<Vec<(String, bool)>> {
        if self.pre.is_empty() {
            return Ok(Vec::new());
        }
        self.reporter.tell(RunEvent::Entered(Stage::PreExecRule));
        let hold = async |(namespace, rule): (&String, &Definition)| {
            let mut pods = Vec::new();
            for (item, action) in rule.actions() {
                let tasks = tasks(&self.migration, namespace, item, action).await?;
                pods.extend(tasks.iter().map(|task| (task.pod_uid.clone(), action.background)));
                self.run_pre_action(&tasks, action, cleanup).await.map_err(|failure| rule.blame(failure))?;
            }
            Ok::<_, Failure>(pods)
        };
        let held = try_join_all(self.pre.iter().map(hold)).await?;
        self.reporter.tell(RunEvent::Entered(Stage::Volumes));
        Ok(held.into_iter().flatten().collect())
    }

    async fn run_pre_action(
        &self,
        tasks: &[Task],
        action: &RuleAction,
        cleanup: &RefCell<RuleCleanup>,
    ) -> Result<()> {
        cleanup.borrow_mut().held.extend(tasks.iter().map(|task| task.place.clone()));
        let so_far = cleanup.borrow().clone();
        self.reporter.commit(RunEvent::RuleCleanup(so_far)).await?;
        try_join_all(tasks.iter().map(|task| task.run(action))).await?;
        if !action.background {
            cleanup.borrow_mut().held.retain(|place| tasks.iter().all(|task| task.place != *place));
        }
        Ok(())
    }
}

/// Gives the first hold that had not lasted. An error means that some may not be released yet.
async fn release(migration: &MigrationContext, held: &[HeldContainer]) -> Result<Option<Failure>> {
    let tasks: Vec<_> = held.iter().map(|place| Task::at(&migration.shared, place.clone())).collect();
    let released: Result<Vec<_>, _> = join_all(tasks.iter().map(Task::release)).await.into_iter().collect();
    Ok(released?.into_iter().flatten().next())
}

/// Runs in every namespace, whatever becomes of it in the others.
async fn run_post_rule<'a>(
    migration: &MigrationContext,
    reporter: &Reporter,
    cleanup: &RuleCleanup,
    rules: impl Iterator<Item = (&'a String, &'a Definition)>,
) -> Result<()> {
    let thaw = async |(namespace, rule): (&String, &Definition)| {
        // A pod that is still frozen must get its turn, though another's command has failed.
        let mut outcomes = Vec::new();
        for (item, action) in rule.actions() {
            let tasks = tasks(migration, namespace, item, action).await?;
            outcomes.extend(join_all(tasks.iter().map(|task| task.run_attached(&action.value))).await);
        }
        worst(outcomes).map_err(|failure| rule.blame(failure))
    };
    let outcome = worst(join_all(rules.map(thaw)).await);
    if !cleanup.is_empty() && !outcome.as_ref().is_err_and(Failure::is_transient) {
        reporter.commit(RunEvent::RuleCleanup(RuleCleanup::default())).await?;
    }
    outcome
}

/// A transient failure comes first, since it leaves work to be done.
fn worst(outcomes: Vec<Result<()>>) -> Result<()> {
    let failures = outcomes.into_iter().filter_map(Result::err);
    failures.min_by_key(|failure| !failure.is_transient()).map_or(Ok(()), Err)
}

/// Matched here and not by the server, so that a selector's text is never taken for syntax.
async fn tasks(
    migration: &MigrationContext,
    namespace: &str,
    item: &RuleItem,
    action: &RuleAction,
) -> Result<Vec<Task>> {
    let task = |pod: Object| {
        let is_selected = item.pod_selector.iter().all(|(key, value)| pod.label(key) == Some(value));
        let is_running = pod.text("/status/phase") == "Running" && pod.label(keys::MOVER).is_none();
        (is_selected && is_running).then(|| Task::new(&migration.shared, &pod, &item.container))
    };
    let mut tasks =
        migration.shared.source.briefly().list_as(&Query::within(&Kind::POD, namespace), task).await?;
    if action.run_in_single_pod {
        tasks.truncate(1);
    }
    Ok(tasks)
}
