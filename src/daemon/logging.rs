//! Where tracing's output goes.

use std::io::{IsTerminal, stderr};

use tracing::Level;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;
use tracing_subscriber::{Registry, reload};

use crate::config::{Log, LogFormat, LogLevel};

pub struct Logging(reload::Handle<Targets, Registry>);

impl Logging {
    pub fn start(settings: &Log) -> Self {
        let (filter, handle) = reload::Layer::new(filter(settings.level));
        let has_colour =
            stderr().is_terminal() && std::env::var_os("NO_COLOR").is_none_or(|value| value.is_empty());
        let lines = tracing_subscriber::fmt::layer().with_writer(stderr).with_target(false);
        let lines = match settings.format {
            LogFormat::Text => lines.with_ansi(has_colour).boxed(),
            LogFormat::Json => lines.json().flatten_event(true).with_current_span(false).boxed(),
        };
        tracing_subscriber::registry().with(filter).with(lines).init();
        Self(handle)
    }

    pub fn set_level(&self, level: LogLevel) {
        // It fails only once the subscriber has gone, and the global one never does.
        let _ = self.0.reload(filter(level));
    }
}

fn filter(level: LogLevel) -> Targets {
    let level = match level {
        LogLevel::Error => Level::ERROR,
        LogLevel::Warn => Level::WARN,
        LogLevel::Info => Level::INFO,
        LogLevel::Debug => Level::DEBUG,
        LogLevel::Trace => Level::TRACE,
    };
    // Libraries log request bodies and URLs, which hold Secrets and rules' commands.
    Targets::new().with_target("drover", level)
}
