//! Following the config file.
//!
//! Its contents are compared each second. No file notification would see all of an editor's
//! rename, a ConfigMap's swap of symlinks, and a network filesystem.

use std::convert::Infallible;
use std::path::{Path, PathBuf};
use std::time::Duration;

use tokio::signal::unix::{Signal, SignalKind, signal};
use tracing::{error, info, warn};

use super::logging::Logging;
use crate::config::{Layers, Settings, Tuner};
use crate::telemetry::TOTALS;

const LOOK_EVERY: Duration = Duration::from_secs(1);

pub struct Reloader {
    file: Option<PathBuf>,
    /// As the file was when it was last loaded, or refused.
    contents: Option<Vec<u8>>,
    running: Layers,
    tuner: Tuner,
    logging: Logging,
    hangups: Signal,
}

impl Reloader {
    /// Also starts the log.
    pub fn start(file: Option<PathBuf>) -> anyhow::Result<Self> {
        let contents = read(file.as_deref());
        let running = Layers::load(file.as_deref())?;
        let (config, hangups) = (running.config()?, signal(SignalKind::hangup())?);
        let logging = Logging::start(&config.log);
        Ok(Self { file, contents, running, logging, tuner: Tuner::new(config), hangups })
    }

    pub fn settings(&self) -> Settings {
        self.tuner.settings()
    }

    pub async fn follow(mut self) -> Infallible {
        let mut last_look = self.contents.clone();
        loop {
            let is_asked = tokio::time::timeout(LOOK_EVERY, self.hangups.recv()).await.is_ok();
            let contents = read(self.file.as_deref());
            // Half of a file that is being written may well be valid.
            let is_steady = std::mem::replace(&mut last_look, contents.clone()) == contents;
            if is_asked || (is_steady && contents != self.contents) {
                self.contents = contents;
                let refusal = self.reload().err();
                TOTALS.config_refused.set(refusal.is_some().into());
                refusal.inspect(|cause| error!("keeping the old settings: {cause}"));
            }
        }
    }

    fn reload(&mut self) -> anyhow::Result<()> {
        let mut layers = Layers::load(self.file.as_deref())?;
        // What would stop the next daemon from starting is refused now, while somebody is looking.
        layers.config()?;
        let postponed = layers.keep_what_is_read_at_start(&self.running);
        let config = layers.config()?;
        if !postponed.is_empty() {
            warn!(keys = postponed.join(", "), "these settings change only at a restart");
        }
        self.logging.set_level(config.log.level);
        self.tuner.set(config);
        info!(
            changed = layers.changes_since(&self.running).collect::<Vec<_>>().join(", "),
            "settings reloaded"
        );
        self.running = layers;
        Ok(())
    }
}

fn read(file: Option<&Path>) -> Option<Vec<u8>> {
    std::fs::read(file?).ok()
}
