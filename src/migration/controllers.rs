//! What a daemon serves of this module.

use std::rc::Rc;

use tracing::{Instrument, error_span};

use super::actor::MigrationActor;
use super::context::{MigrationContext, Shared};
use super::pair::Pairs;
use super::sweeper;
use super::tunnels::Tunnels;
use super::validator::Validator;
use crate::api::{Kind, Object, is_final, keys};
use crate::bridge;
use crate::cluster::Query;
use crate::controller::{Reconciler, Updates};

pub struct Migrations(pub Rc<Shared>);

pub async fn serve_migrations(shared: &Rc<Shared>) {
    let query = Query::all(&Kind::MIGRATION).labelled(&shared.config().watch_selector);
    shared.serve(query, Migrations(shared.clone())).await;
}

/// What one daemon does for all, whatever their `watch_selector`.
pub async fn serve_the_rest(shared: &Rc<Shared>) {
    tokio::join!(
        shared.serve(Query::all(&Kind::CLUSTER_PAIR), Pairs(shared.clone())),
        shared.serve(Query::all(&Kind::TRANSFORMATION), Validator(shared.clone())),
        shared.serve(bridge::tunnelled(), Tunnels(shared.clone())),
        sweeper::serve(shared),
    );
}

impl Reconciler for Migrations {
    fn needs_reconciling(&self, migration: &Object) -> bool {
        migration.has_finalizer(keys::FINALIZER) || !(is_final(migration) || migration.is_terminating())
    }

    async fn reconcile(self: Rc<Self>, updates: Updates) {
        let migration = Rc::new(MigrationContext::new(&self.0, updates));
        // At any level of logging, since a warning must say which run it is about.
        let span = error_span!("migration", migration = %migration.reference.path());
        MigrationActor::supervise(migration).instrument(span).await;
    }
}
