//! Rules: quiescing an application while its data is read, and never leaving it so.
//!
//! Whatever must be undone is saved in the status, as a debt, before it is done. Debts are
//! settled when the work ends, when a run is taken up again, and when it is cancelled or put
//! down. Each hold also ends by itself, in case none of those ever happens.

mod definition;
mod task;

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Duration;

use futures::future::{join_all, try_join_all};

pub use self::definition::Definition;
use self::definition::Timing;
use self::task::Task;
use super::actor::Reporter;
use super::ledger::Fact;
use super::lifecycle::Subject;
use crate::api::{HeldContainer, Kind, MigrationSpec, Object, RuleAction, RuleDebts, RuleItem, Stage, keys};
use crate::cluster::Query;
use crate::supervision::Failure;

pub struct Rules {
    subject: Rc<Subject>,
    reporter: Reporter,
    /// By namespace.
    pre: BTreeMap<String, Definition>,
    post: BTreeMap<String, Definition>,
    debts: RefCell<RuleDebts>,
}

/// What came of some work done between the rules.
pub struct Quiesced<T> {
    pub output: T,
    /// The UIDs of the pods in which the pre rule ran, and held from start to end.
    pub held: BTreeSet<String>,
    pub post_rule: Result<(), Failure>,
}

impl Rules {
    pub async fn find(
        subject: &Rc<Subject>,
        reporter: &Reporter,
        spec: &MigrationSpec,
        namespaces: &BTreeSet<String>,
    ) -> Result<Self, Failure> {
        let patience = subject.shared.config().timeouts.reference;
        let find = async |name: &str, timing| {
            let all = namespaces.iter().filter(|_| !name.is_empty()).map(async |namespace| {
                Ok::<_, Failure>((
                    namespace.clone(),
                    Definition::find(subject, namespace, name, timing, patience).await?,
                ))
            });
            reporter.waiting_for(|| format!("Rule {name}"), try_join_all(all)).await.map(BTreeMap::from_iter)
        };
        Ok(Self {
            pre: find(&spec.pre_exec_rule, Timing::Pre).await?,
            post: find(&spec.post_exec_rule, Timing::Post).await?,
            subject: subject.clone(),
            reporter: reporter.clone(),
            debts: RefCell::default(),
        })
    }

    pub fn hold_the_application(&self) -> bool {
        !self.pre.is_empty()
    }

    pub fn have_a_background_action(&self) -> bool {
        self.pre.values().flat_map(Definition::actions).any(|(_, action)| action.background)
    }

    /// Pre rule, `work`, release, post rule. The last two happen whatever becomes of the first two.
    pub async fn around<T>(&self, work: impl Future<Output = T>) -> Result<Quiesced<T>, Failure> {
        self.around_hold(async |_| work.await).await
    }

    /// The same, for work that relies on a hold. It gets the UIDs of the pods that cannot write.
    pub async fn around_hold<T>(
        &self,
        work: impl AsyncFnOnce(&BTreeSet<String>) -> T,
    ) -> Result<Quiesced<T>, Failure> {
        if !self.post.is_empty() {
            self.subject.post_rules.replace(self.post.clone());
            self.owe(|debts| debts.post_rule_due = self.post.keys().cloned().collect()).await?;
        }
        let worked = match self.run_pre_rule().await {
            Ok(pods) => {
                let still =
                    pods.iter().filter(|(_, is_lasting)| *is_lasting).map(|(uid, _)| uid.clone()).collect();
                Ok((work(&still).await, pods.into_iter().map(|(uid, _)| uid).collect()))
            }
            Err(failure) => Err(failure),
        };
        let debts = self.debts.take();
        let broken_hold = release(&self.subject, &debts.held).await?;
        let post_rule = run_post_rule(&self.subject, &self.reporter, &debts, self.post.iter()).await;
        if let Some(failure) = post_rule.as_ref().err().filter(|failure| failure.is_transient()) {
            return Err(failure.clone());
        }
        let (output, held) = worked?;
        broken_hold.map_or(Ok(Quiesced { output, held, post_rule }), Err)
    }

    /// Gives the UID of each pod in which it ran, and whether it waits there. A command that has
    /// returned may have taken a lock, or only flushed.
    async fn run_pre_rule(&self) -> Result<Vec<(String, bool)>, Failure> {
        if self.pre.is_empty() {
            return Ok(Vec::new());
        }
        self.reporter.tell(Fact::Entered(Stage::PreExecRule));
        let hold = async |(namespace, rule): (&String, &Definition)| {
            let mut pods = Vec::new();
            for (item, action) in rule.actions() {
                let tasks = tasks(&self.subject, namespace, item, action).await?;
                pods.extend(tasks.iter().map(|task| (task.pod_uid.clone(), action.background)));
                self.run_pre_action(&tasks, action).await.map_err(|failure| rule.blame(failure))?;
            }
            Ok::<_, Failure>(pods)
        };
        let held = try_join_all(self.pre.iter().map(hold)).await?;
        self.reporter.tell(Fact::Entered(Stage::Volumes));
        Ok(held.into_iter().flatten().collect())
    }

    async fn run_pre_action(&self, tasks: &[Task], action: &RuleAction) -> Result<(), Failure> {
        self.owe(|debts| debts.held.extend(tasks.iter().map(|task| task.place.clone()))).await?;
        try_join_all(tasks.iter().map(|task| task.run(action))).await?;
        if !action.background {
            self.debts.borrow_mut().held.retain(|place| tasks.iter().all(|task| task.place != *place));
        }
        Ok(())
    }

    async fn owe(&self, edit: impl FnOnce(&mut RuleDebts)) -> Result<(), Failure> {
        edit(&mut self.debts.borrow_mut());
        let debts = self.debts.borrow().clone();
        self.reporter.commit(Fact::Owes(debts)).await
    }
}

/// Settles the debts in a stored status. That can be forged, so it says only where to act, and
/// only within the Migration's own authority.
pub async fn settle(
    subject: &Subject,
    reporter: &Reporter,
    spec: &MigrationSpec,
    mut debts: RuleDebts,
) -> Result<(), Failure> {
    if debts.is_empty() {
        return Ok(());
    }
    debts.held.retain(|place| subject.may_touch(&place.namespace));
    debts.post_rule_due.retain(|namespace| subject.may_touch(namespace) && !spec.post_exec_rule.is_empty());
    // Whatever the hold was for will be done again, or not at all, so its fate does not matter.
    release(subject, &debts.held).await?;
    let (mut rules, mut missing) = (BTreeMap::new(), Ok(()));
    for namespace in &debts.post_rule_due {
        let found =
            Definition::find(subject, namespace, &spec.post_exec_rule, Timing::Post, Duration::ZERO).await;
        match found.or_else(|failure| subject.post_rules.borrow().get(namespace).cloned().ok_or(failure)) {
            Ok(rule) => drop(rules.insert(namespace.clone(), rule)),
            Err(failure) if failure.is_transient() => return Err(failure),
            Err(failure) => missing = Err(failure),
        }
    }
    run_post_rule(subject, reporter, &debts, rules.iter()).await.and(missing)
}

/// Gives the first hold that had not lasted. An error means that some may not be released yet.
async fn release(subject: &Subject, held: &[HeldContainer]) -> Result<Option<Failure>, Failure> {
    let tasks: Vec<_> = held.iter().map(|place| Task::at(&subject.shared, place.clone())).collect();
    let released: Result<Vec<_>, _> = join_all(tasks.iter().map(Task::release)).await.into_iter().collect();
    Ok(released?.into_iter().flatten().next())
}

/// Runs in every namespace, whatever becomes of it in the others.
async fn run_post_rule<'a>(
    subject: &Subject,
    reporter: &Reporter,
    debts: &RuleDebts,
    rules: impl Iterator<Item = (&'a String, &'a Definition)>,
) -> Result<(), Failure> {
    let thaw = async |(namespace, rule): (&String, &Definition)| {
        // A pod that is still frozen must get its turn, though another's command has failed.
        let mut outcomes = Vec::new();
        for (item, action) in rule.actions() {
            let tasks = tasks(subject, namespace, item, action).await?;
            outcomes.extend(join_all(tasks.iter().map(|task| task.run_attached(&action.value))).await);
        }
        worst(outcomes).map_err(|failure| rule.blame(failure))
    };
    let outcome = worst(join_all(rules.map(thaw)).await);
    if !debts.is_empty() && !outcome.as_ref().is_err_and(Failure::is_transient) {
        reporter.commit(Fact::Owes(RuleDebts::default())).await?;
    }
    outcome
}

/// A transient failure comes first, since it leaves work to be done.
fn worst(outcomes: Vec<Result<(), Failure>>) -> Result<(), Failure> {
    outcomes
        .into_iter()
        .filter_map(Result::err)
        .min_by_key(|failure| !failure.is_transient())
        .map_or(Ok(()), Err)
}

/// Matched here and not by the server, so that a selector's text is never taken for syntax.
async fn tasks(
    subject: &Subject,
    namespace: &str,
    item: &RuleItem,
    action: &RuleAction,
) -> Result<Vec<Task>, Failure> {
    let task = |pod: Object| {
        let is_selected = item.pod_selector.iter().all(|(key, value)| pod.label(key) == Some(value));
        let is_running = pod.text("/status/phase") == "Running" && pod.label(keys::MOVER).is_none();
        (is_selected && is_running).then(|| Task::new(&subject.shared, &pod, &item.container))
    };
    let mut tasks =
        subject.shared.source.briefly().list_as(&Query::within(&Kind::POD, namespace), task).await?;
    if action.run_in_single_pod {
        tasks.truncate(1);
    }
    Ok(tasks)
}
