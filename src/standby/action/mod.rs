//! An Action's task: carries out one failover or failback.
//!
//! Every step is safe to repeat. An Action has no finalizer, since a lost cluster must never keep
//! one from being deleted.

mod context;
mod failback;
mod failover;
mod final_sync;

use std::rc::Rc;
use std::time::Duration;

use jiff::Timestamp;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use tracing::{Instrument, info, info_span};

use self::context::ActionContext;
use crate::api::{ActionSpec, ActionStage, ActionState, Kind, Object, is_final};
use crate::cluster::Severity;
use crate::controller::{Reconciler, Updates};
use crate::migration::{Shared, brief};
use crate::plan::scope;
use crate::supervision::{Failure, Result};

/// How long one that has been deleted goes on trying to undo what it began.
const CLEANUP_PATIENCE: Duration = Duration::from_secs(300);

pub struct Actions(pub Rc<Shared>);

impl Reconciler for Actions {
    fn needs_reconciling(&self, action: &Object) -> bool {
        !is_final(action)
    }

    async fn reconcile(self: Rc<Self>, updates: Updates) {
        let name = updates.borrow().reference(&Kind::ACTION).path();
        let supervisor = self.0.supervisor("action", &name);
        let work = supervisor.sustain(async || attempt(&self.0, &updates).await.map_err(Failure::transient));
        let long_gone = async {
            updates.clone().wait_for(|_| false).await.map(drop).ok();
            tokio::time::sleep(CLEANUP_PATIENCE).await;
        };
        tokio::select! {
            _ = work.instrument(info_span!("action", action = %name)) => {}
            () = long_gone => {}
            () = self.0.stopping.cancelled() => {}
        }
    }
}

async fn attempt(shared: &Rc<Shared>, updates: &Updates) -> Result<()> {
    shared.stork.leaves().await;
    let seen = updates.borrow().clone();
    let read = shared.source.get(&seen.reference(&Kind::ACTION)).await?;
    let action = read.filter(|action| action.uid() == seen.uid()).unwrap_or(seen);
    if is_final(&action) {
        return Ok(());
    }
    let (spec, status) =
        (action.parse("spec").unwrap_or_default(), action.parse("status").unwrap_or_default());
    run(&ActionContext { shared: shared.clone(), action, spec, updates: updates.clone(), status }).await
}

async fn run(context: &ActionContext) -> Result<()> {
    let (state, severity, reason) = match carry_out(context).await {
        Ok(account) => (ActionState::Successful, Severity::Normal, account),
        Err(failure) if failure.is_transient() => {
            context.report(|status| status.reason = brief(format!("will try again: {failure}"))).await?;
            return Err(failure);
        }
        Err(failure) => (ActionState::Failed, Severity::Warning, failure.to_string()),
    };
    let reason = brief(reason);
    info!(?state, "{reason}");
    context
        .report(|status| {
            (status.stage, status.status, status.reason) = (ActionStage::Final, state, reason.clone());
            status.finish_timestamp = Some(Time(Timestamp::now()));
        })
        .await?;
    let (about, uid) = (context.action.reference(&Kind::ACTION), context.action.uid());
    context.local().publish_event(&about, uid, severity, &format!("{state:?}"), &reason).await;
    Ok(())
}

/// Gives an account of what it did.
async fn carry_out(context: &ActionContext) -> Result<String> {
    let spec: ActionSpec = context.action.parse("spec")?;
    scope::check_fields::<ActionSpec>(&spec.unknown)?;
    match spec.action_type.as_str() {
        "failover" => context.fail_over(&spec.action_parameter.failover_parameter).await,
        "failback" => context.fail_back(&spec.action_parameter.failback_parameter).await,
        other => Err(Failure::permanent(format!(
            "spec.actionType: {other:?} is neither failover nor failback; correct it"
        ))),
    }
}
