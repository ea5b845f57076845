//! A run's place under `limits.migrations`.

use futures::{StreamExt, stream};

use crate::migration::context::{Destination, MigrationContext};
use crate::migration::status::Reporter;
use crate::supervision::{Permit, Share};

/// A tenant's own permit, and one that all share.
pub struct Turn(Vec<Permit>);

impl Turn {
    pub async fn take(migration: &MigrationContext, reporter: &Reporter, destination: &Destination) -> Self {
        let (shared, namespace) = (&migration.shared, migration.namespace());
        let own = (!migration.is_admin()).then(|| shared.tenants.of(namespace).share(namespace));
        let common = shared.settings.pools.migrations.share(namespace).toward(destination.cluster.server());
        let permits = stream::iter(own.iter().chain([&common])).then(Share::acquire).collect();
        Self(reporter.waiting_for(|| "its turn, under limits.migrations".to_owned(), permits).await)
    }

    /// For a run that waits for a person or an application, so that it keeps no other waiting.
    pub fn give_up(&mut self) {
        self.0.clear();
    }
}
