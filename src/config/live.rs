//! The settings in force, which a reload may change under running work.

use std::sync::Arc;

use tokio::sync::watch;

use super::Config;
use crate::supervision::{Permits, PermitsEach, Retries, RetryPolicy};

#[derive(Clone)]
pub struct Settings {
    config: watch::Receiver<Arc<Config>>,
    pub retries: Retries,
    pub pools: Arc<Pools>,
}

/// The permits behind each limit.
pub struct Pools {
    pub migrations: Permits,
    pub volumes: Permits,
    pub applies: Permits,
    /// By source node, for `mover.per_node`.
    pub nodes: PermitsEach,
    /// By node of either cluster, for `mover.journals_per_node`.
    pub journals: PermitsEach,
}

/// The one way to change [`Settings`].
pub struct Tuner {
    config: watch::Sender<Arc<Config>>,
    retry: watch::Sender<RetryPolicy>,
    pools: Arc<Pools>,
}

impl Settings {
    pub fn now(&self) -> Arc<Config> {
        self.config.borrow().clone()
    }

    /// Never resolves if nothing can change them.
    pub async fn become_such(&self, holds: impl Fn(&Config) -> bool) {
        if self.config.clone().wait_for(|config| holds(config)).await.is_err() {
            std::future::pending().await
        }
    }
}

impl From<Config> for Settings {
    fn from(config: Config) -> Self {
        Tuner::new(config).settings()
    }
}

impl Pools {
    /// Whether no destination may take all of any limit.
    pub fn leave_room(&self, leaves_room: bool) {
        self.by_name().iter().for_each(|(_, pool)| pool.leave_room(leaves_room));
        self.nodes.leave_room(leaves_room);
    }

    pub fn by_name(&self) -> [(&'static str, &Permits); 3] {
        [("migrations", &self.migrations), ("volumes", &self.volumes), ("applies", &self.applies)]
    }
}

impl Tuner {
    pub fn new(config: Config) -> Self {
        let pools = Pools {
            migrations: Permits::new(config.limits.migrations),
            volumes: Permits::new(config.limits.volumes),
            applies: Permits::new(config.limits.applies),
            nodes: PermitsEach::new(config.mover.per_node),
            journals: PermitsEach::new(config.mover.journals_per_node),
        };
        Self {
            retry: watch::Sender::new(config.retry),
            config: watch::Sender::new(config.into()),
            pools: pools.into(),
        }
    }

    pub fn settings(&self) -> Settings {
        Settings {
            config: self.config.subscribe(),
            retries: Retries::following(self.retry.subscribe()),
            pools: self.pools.clone(),
        }
    }

    pub fn set(&self, config: Config) {
        self.pools.migrations.set_limit(config.limits.migrations);
        self.pools.volumes.set_limit(config.limits.volumes);
        self.pools.applies.set_limit(config.limits.applies);
        self.pools.nodes.set_limit(config.mover.per_node);
        self.pools.journals.set_limit(config.mover.journals_per_node);
        self.retry.send_replace(config.retry);
        self.config.send_replace(config.into());
    }
}
