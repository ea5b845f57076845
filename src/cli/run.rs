//! A Migration that a command has made or found, and following it to its end.

use std::pin::pin;
use std::time::Duration;

use anyhow::{Context, anyhow, bail};
use futures::future::join;
use futures::{FutureExt, StreamExt};
use tokio::signal::unix::{Signal, SignalKind, signal};
use tokio_util::sync::CancellationToken;

use super::connection::Flags;
use super::output::{plain, remark};
use super::progress::Progress;
use crate::api::is_final;
use crate::api::{Kind, MigrationStatus, Object, ObjectRef, Stage, State, keys};
use crate::cluster::{Cluster, ClusterError};
use crate::daemon::Foreground;
use crate::migration::{Entry, Store, has_switched, read_report};

/// How long a daemon may take to notice a Migration before the user is told that none has.
pub const NOTICE: Duration = Duration::from_secs(20);
const CUTOVER_DELETED: &str = "the Migration was deleted; the application is at the source, unless its ConfigMap drover-active-side says otherwise";

pub struct Run {
    pub cluster: Cluster,
    pub store: Store,
    pub migration: Object,
    foreground: Option<Foreground>,
    /// What to do, should a local run lose its process while this one follows it.
    remedy: Option<String>,
    /// For the commands that it suggests.
    flags: Vec<String>,
}

/// Ctrl-C, SIGTERM and a terminal that closes.
pub struct Interruptions(Vec<Signal>);

impl Run {
    pub fn new(cluster: Cluster, store: Store, migration: Object) -> Self {
        Self { cluster, store, migration, foreground: None, remedy: None, flags: Vec::new() }
    }

    pub fn carried_out_by(self, foreground: Foreground) -> Self {
        Self { foreground: Some(foreground), ..self }
    }

    pub fn given(self, flags: Vec<String>) -> Self {
        Self { flags, ..self }
    }

    pub fn if_abandoned(self, remedy: String) -> Self {
        Self { remedy: Some(remedy), ..self }
    }

    pub async fn find(connection: &Flags, name: &str) -> anyhow::Result<Self> {
        let cluster = connection.connect().await?;
        let reference = Kind::MIGRATION.at(cluster.default_namespace(), name);
        let found = Store::find(&cluster, &reference, |_| true).await?;
        let (store, migration) =
            found.with_context(|| format!("{reference} does not exist; see `drover get migrations -A`"))?;
        Ok(Self::new(cluster, store, migration))
    }

    pub fn reference(&self) -> ObjectRef {
        self.migration.reference(&Kind::MIGRATION)
    }

    pub fn news(&self) -> String {
        match self.store.is_local() {
            true => format!("Running {} here; its record is {}", self.reference(), self.store.holder),
            false => format!("Created {}", self.reference()),
        }
    }

    /// For example `drover cancel tonight -n shop`.
    pub fn command(&self, verb: &str) -> String {
        format!(
            "drover {verb} {} -n {}",
            self.migration.name(),
            self.migration.namespace().unwrap_or_default()
        )
    }

    /// A command about the same namespaces, which reaches the destination as this run did, and maps what it mapped.
    pub fn another_command(&self, verb: &str) -> String {
        let mappings = [("storageClassMapping", "--storage-class"), ("namespaceMapping", "--map-namespace")];
        let flags = mappings.into_iter().flat_map(|(field, flag)| {
            let mapping = self.migration.at("/spec")[field].as_object().into_iter().flatten();
            mapping.flat_map(move |(from, to)| {
                [flag.to_owned(), format!("{from}={}", to.as_str().unwrap_or_default())]
            })
        });
        self.reaching_the_destination(verb, self.namespaces().chain(flags))
    }

    /// For the first of its namespaces.
    pub fn retire_command(&self) -> String {
        self.reaching_the_destination("retire", self.namespaces().take(1))
    }

    fn namespaces(&self) -> impl Iterator<Item = String> {
        self.migration.items("/spec/namespaces").iter().filter_map(|name| name.as_str().map(str::to_owned))
    }

    fn reaching_the_destination(&self, verb: &str, words: impl Iterator<Item = String>) -> String {
        let (run, context) = (&self.migration, self.migration.annotation(keys::DESTINATION_CONTEXT));
        let way = match context.filter(|_| self.store.is_local()) {
            Some(context) => vec!["--to", context],
            None => vec!["--pair", run.text("/spec/clusterPair"), "-n", run.namespace().unwrap_or_default()],
        };
        let source = self.cluster.name().strip_prefix("context ").map(|context| ["--context", context]);
        let flags =
            way.into_iter().chain(source.into_iter().flatten()).map(str::to_owned).chain(self.flags.clone());
        // An `=` needs no quotes in an argument.
        let quote = |word: String| {
            if word.chars().all(|c| c.is_ascii_alphanumeric() || "-.=".contains(c)) {
                word
            } else {
                shell_words::quote(&word).into_owned()
            }
        };
        plain(&format!("drover {verb} {}", words.chain(flags).map(quote).collect::<Vec<_>>().join(" ")))
    }

    /// With every entry, including those that did not fit in the status.
    pub async fn whole(&self, mut status: MigrationStatus) -> anyhow::Result<MigrationStatus> {
        let entries =
            read_report(&self.cluster, self.reference().namespace(), &status.report_config_maps).await?;
        if !entries.is_empty() {
            status.resources.clear();
            status.volumes.iter_mut().for_each(Vec::clear);
            status.audit.iter_mut().for_each(|audit| audit.differences.clear());
        }
        for entry in entries {
            match entry {
                Entry::Resource(resource) => status.resources.push(resource),
                Entry::Volume(volume) => status.volumes.get_or_insert_default().push(volume),
                Entry::Difference(difference) => {
                    status.audit.get_or_insert_default().differences.push(difference)
                }
            }
        }
        Ok(status)
    }

    /// Gives the Migration as it then stands. One that has ended or switched is left as it is.
    pub async fn cancel(&self, reason: &str) -> anyhow::Result<Object> {
        let cancel = |migration: &mut Object| {
            if migration.uid() == self.migration.uid() && !is_final(migration) && !has_switched(migration) {
                migration.annotate(keys::CANCEL, reason);
            }
            Ok::<_, ClusterError>(())
        };
        self.store.modify(cancel).await?.with_context(|| format!("{} was deleted", self.reference()))
    }

    /// Whether it is a local run whose process has gone, and left it unfinished.
    pub async fn is_abandoned(&self) -> bool {
        let is_open = |migration: Object| migration.uid() == self.migration.uid() && !is_final(&migration);
        // In this order, since a process that has finished goes too.
        self.store.is_local()
            && Foreground::has_gone(&self.cluster, &self.store).await
            && self.store.read().await.is_ok_and(|found| found.is_some_and(is_open))
    }

    /// Resolves once there is nobody left to bring the run to an end.
    async fn abandonment(&self) -> anyhow::Error {
        if !self.store.is_local() {
            return std::future::pending().await;
        }
        loop {
            Foreground::falls_silent(&self.cluster, &self.store).await;
            if self.is_abandoned().await {
                break;
            }
        }
        let usual = format!("repeat its command to resume it, or run `{}`", self.command("cancel"));
        anyhow!("the process of {} has gone; {}", self.reference(), self.remedy.clone().unwrap_or(usual))
    }

    pub async fn see_out(&self) -> anyhow::Result<MigrationStatus> {
        let (mut interruptions, mut progress) = (Interruptions::listen()?, Progress::default());
        let followed = self.follow(move |status| progress.show(status));
        let Some(foreground) = &self.foreground else {
            let spec = self.migration.at("/spec");
            let ends_with_the_command = spec["dryRun"] == true || spec["auditSinceCopy"].is_array();
            return tokio::select! {
                status = followed => status,
                error = self.abandonment() => Err(error),
                () = interruptions.next() => if ends_with_the_command {
                    bail!("interrupted")
                } else {
                    bail!("no longer following; the run goes on, and `{}` stops it", self.command("cancel"))
                },
            };
        };
        let work = async { tokio::join!(followed, foreground.run(&self.store, self.migration.uid())).0 };
        let give_up = async {
            interruptions.next().await;
            futures::future::select(pin!(self.wind_down()), pin!(interruptions.next())).await;
        };
        tokio::select! {
            status = work => status,
            () = give_up => bail!("stopped before the clean-up had ended; the application may be held or down; `{}` says what to do", self.command("describe")),
        }
    }

    /// For one of many dry runs, which `stop` cuts short.
    pub async fn await_quietly(&self, stop: &CancellationToken) -> anyhow::Result<MigrationStatus> {
        let followed = self.follow(|_| ());
        let Some(foreground) = &self.foreground else {
            return stop.run_until_cancelled(followed).await.context("interrupted")?;
        };
        tokio::select! {
            (status, ()) = join(followed, foreground.run(&self.store, self.migration.uid())) => status,
            () = stop.cancelled().then(|()| self.wind_down()) => bail!("interrupted"),
        }
    }

    /// Never resolves: the run ends by itself.
    async fn wind_down(&self) {
        remark!("Cleaning up; another Ctrl-C leaves things as they are");
        loop {
            match self.cancel("by a signal; run the same command to go on from what has arrived").await {
                Ok(migration) if has_switched(&migration) => {
                    break remark!("The cutover has switched, so it is being finished instead");
                }
                Ok(_) => break,
                Err(error) => remark!("warning: {error:#}"),
            }
            tokio::time::sleep(Duration::from_secs(5)).await;
        }
        std::future::pending().await
    }

    async fn follow(&self, mut show: impl FnMut(&MigrationStatus)) -> anyhow::Result<MigrationStatus> {
        let mut changes = pin!(self.store.follow());
        let mut notice = pin!(tokio::time::sleep(NOTICE));
        let mut is_unnoticed = !self.store.is_local();
        let deleted = if self.migration.at("/spec/cutover") == true {
            CUTOVER_DELETED
        } else {
            "the Migration was deleted"
        };
        loop {
            let migration = tokio::select! {
                change = changes.next() => change.flatten().filter(|migration| migration.uid() == self.migration.uid()),
                () = &mut notice, if is_unnoticed => {
                    let warning = self.cluster.last_warning(&self.migration).await.ok().flatten();
                    let hint = warning.as_deref().unwrap_or("check that one is running, and its watch_selector");
                    remark!("warning: no daemon has taken this Migration up: {}", plain(hint));
                    is_unnoticed = false;
                    continue;
                }
            };
            let status: MigrationStatus = migration.context(deleted)?.parse("status")?;
            is_unnoticed &= status.status == State::Initial;
            show(&status);
            if status.stage == Stage::Final {
                return Ok(status);
            }
        }
    }
}

impl Interruptions {
    pub fn listen() -> std::io::Result<Self> {
        let hangup = (!is_under_nohup()).then(SignalKind::hangup);
        let kinds = [SignalKind::interrupt(), SignalKind::terminate()].into_iter().chain(hangup);
        kinds.map(signal).collect::<Result<_, _>>().map(Self)
    }

    pub async fn next(&mut self) {
        futures::future::select_all(self.0.iter_mut().map(|signal| Box::pin(signal.recv()))).await;
    }
}

/// To listen for SIGHUP would undo `nohup`, which has it ignored.
fn is_under_nohup() -> bool {
    let status = std::fs::read_to_string("/proc/self/status").unwrap_or_default();
    let ignored =
        status.lines().find_map(|line| u64::from_str_radix(line.strip_prefix("SigIgn:")?.trim(), 16).ok());
    ignored.is_none_or(|mask| mask & 1 == 1)
}
