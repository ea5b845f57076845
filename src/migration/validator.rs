//! Gives each ResourceTransformation its status, which is for people: a run checks it afresh.

use std::rc::Rc;

use tracing::warn;

use super::context::Shared;
use crate::api::{Kind, Object, TransformationStatus};
use crate::controller::{Reconciler, Updates};
use crate::plan::select;
use crate::plan::transform::Transformation;
use crate::supervision::Result;

pub struct Validator(pub Rc<Shared>);

impl Reconciler for Validator {
    fn needs_reconciling(&self, _: &Object) -> bool {
        true
    }

    async fn reconcile(self: Rc<Self>, mut updates: Updates) {
        let work = async {
            loop {
                self.0.stork.leaves().await;
                let transformation = updates.borrow_and_update().clone();
                if let Err(failure) = self.validate(&transformation).await {
                    warn!(%failure, "a ResourceTransformation has no status");
                }
                if updates.changed().await.is_err() {
                    return;
                }
            }
        };
        self.0.stopping.run_until_cancelled(work).await;
    }
}

impl Validator {
    async fn validate(&self, object: &Object) -> Result<()> {
        let source = &self.0.source;
        let served = source.discover(select::wants_group).await?;
        let is_served = |kind: (&str, &str)| served.find(kind).is_some();
        let status = match Transformation::parse(object).and_then(|one| one.check_kinds(is_served)) {
            Ok(()) => TransformationStatus { status: "Ready".into(), reason: String::new() },
            Err(error) => TransformationStatus { status: "Failed".into(), reason: error.to_string() },
        };
        if object.parse::<TransformationStatus>("status").ok().as_ref() != Some(&status) {
            source.set_status(&Kind::TRANSFORMATION, object, &status).await?;
        }
        Ok(())
    }
}
