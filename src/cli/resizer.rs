//! `drover resizer`: the claim controller alone, with the stock sidecar's flags.

use std::ffi::OsString;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::time::Duration;

use anyhow::{Context, ensure};
use clap::ArgAction::Set;
use clap::builder::BoolishValueParser;
use clap::{Arg, Command};

use super::connection::Flags;
use crate::api::names;
use crate::cluster::Cluster;
use crate::config::{self, Config, LogFormat, LogLevel};
use crate::daemon::{Sidecar, Terms};

/// Flags of Go's runtime and libraries, which have nothing to act on here.
const IGNORED_SWITCHES: [&str; 8] = [
    "add_dir_header",
    "alsologtostderr",
    "automaxprocs",
    "log-json-split-stream",
    "logtostderr",
    "one_output",
    "skip_headers",
    "skip_log_headers",
];
const IGNORED_SETTINGS: [&str; 12] = [
    "kube-api-burst",
    "kube-api-qps",
    "leader-election-labels",
    "log_backtrace_at",
    "log_dir",
    "log_file",
    "log_file_max_size",
    "log-flush-frequency",
    "log-json-info-buffer-size",
    "metrics-path",
    "stderrthreshold",
    "vmodule",
];
const LONGEST_WAIT: Duration = Duration::from_secs(7 * 24 * 3600);

#[derive(clap::Args)]
#[command(version, args_override_self = true, args = ignored())]
#[command(after_help = "Example:\n  drover resizer --csi-address=/csi/csi.sock --leader-election")]
pub struct Args {
    /// The driver's socket
    #[arg(long, value_name = "SOCKET", default_value = "/run/csi/socket", value_parser = socket)]
    csi_address: String,

    /// The deadline of each call to the driver
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    timeout: Duration,

    /// How many calls to the driver may be under way at once
    #[arg(long, default_value_t = 10, value_parser = clap::value_parser!(u16).range(1..=10_000))]
    workers: u16,

    /// How often to list the classes afresh
    #[arg(long, value_name = "DURATION", default_value = "10m", value_parser = period)]
    resync_period: Duration,

    /// The first delay after a failure, which then doubles
    #[arg(long, value_name = "DURATION", default_value = "1s", value_parser = duration)]
    retry_interval_start: Duration,

    /// The longest delay, and the one after an infeasible request
    #[arg(long, value_name = "DURATION", default_value = "5m", value_parser = duration)]
    retry_interval_max: Duration,

    /// If the driver cannot grow a volume that is in use, wait until no pod uses it
    #[arg(long, default_value = "true", switch = ())]
    handle_volume_inuse_error: bool,

    /// Tell the driver the names of the claim and the volume, among a class's parameters
    #[arg(long, default_value = "false", switch = ())]
    extra_modify_metadata: bool,

    /// Of the stock sidecar's gates, only VolumeAttributesClass=false has an effect
    #[arg(long, value_name = "GATE=BOOL", value_delimiter = ',')]
    feature_gates: Vec<String>,

    /// Work only while holding the Lease external-resizer-DRIVER
    #[arg(long, default_value = "false", switch = ())]
    leader_election: bool,

    /// The Lease's namespace, instead of the pod's
    #[arg(long, value_name = "NAMESPACE", default_value = "", hide_default_value = true)]
    leader_election_namespace: String,

    /// How long others wait for a silent leader
    #[arg(long, value_name = "DURATION", default_value = "15s", value_parser = duration)]
    leader_election_lease_duration: Duration,

    /// How long a leader that cannot renew carries on
    #[arg(long, value_name = "DURATION", default_value = "10s", value_parser = duration)]
    leader_election_renew_deadline: Duration,

    /// How often the Lease is renewed, or tried for
    #[arg(long, value_name = "DURATION", default_value = "5s", value_parser = duration)]
    leader_election_retry_period: Duration,

    /// Where to serve /healthz, /readyz and /healthz/leader-election, such as :8080
    #[arg(
        long,
        alias = "metrics-address",
        value_name = "[HOST]:PORT",
        default_value = "",
        hide_default_value = true
    )]
    http_endpoint: String,

    /// The API server's address, instead of the kubeconfig's
    #[arg(long, value_name = "URL", default_value = "", hide_default_value = true)]
    master: String,

    /// How much to log: 6 or more adds details
    #[arg(long, value_name = "LEVEL", default_value_t = 0)]
    v: u32,

    /// The format of the log
    #[arg(long, value_name = "FORMAT", default_value = "text", value_parser = ["text", "json"])]
    logging_format: String,
}

/// Go's booleans: `--flag`, or `--flag=false`.
trait Switch {
    fn switch(self, _: ()) -> Self;
}

impl Switch for Arg {
    fn switch(self, (): ()) -> Self {
        let optional = self.num_args(0..=1).require_equals(true).default_missing_value("true");
        optional
            .action(Set)
            .value_name("BOOL")
            .value_parser(BoolishValueParser::new())
            .hide_possible_values(true)
    }
}

fn ignored() -> impl Iterator<Item = Arg> {
    let flag = |name: &'static str| Arg::new(name).long(name).hide(true);
    let settings = IGNORED_SETTINGS.map(|name| flag(name).allow_negative_numbers(true));
    IGNORED_SWITCHES.map(|name| flag(name).switch(())).into_iter().chain(settings)
}

/// Go takes one dash for two, as in `-v=5`.
pub fn respell(drover: &Command, arguments: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let mut arguments: Vec<_> = arguments.collect();
    let Some(resizer) =
        arguments.get(1).filter(|word| *word == "resizer").and_then(|word| drover.find_subcommand(word))
    else {
        return arguments;
    };
    let flags = resizer.get_arguments().chain(drover.get_arguments());
    let names =
        flags.flat_map(|flag| flag.get_long().into_iter().chain(flag.get_all_aliases().unwrap_or_default()));
    let names: Vec<_> = names.chain(["help", "version"]).collect();
    for argument in &mut arguments {
        let Some(flag) = argument.to_str().and_then(|text| text.strip_prefix('-')) else { continue };
        if names.contains(&flag.split_once('=').map_or(flag, |(name, _)| name)) {
            *argument = format!("--{flag}").into();
        }
    }
    arguments
}

pub async fn run(args: Args, connection: &Flags) -> anyhow::Result<()> {
    let (config, sidecar) = args.settings()?;
    let mut access = connection.access().await?;
    if !args.master.is_empty() {
        access.cluster_url = args.master.parse().context("--master is not a URL")?;
    }
    let cluster =
        Cluster::new("the cluster", access, &config.clone().into()).context("cannot use the credentials")?;
    crate::daemon::run_sidecar(cluster, config, sidecar).await
}

impl Args {
    fn settings(&self) -> anyhow::Result<(Config, Sidecar)> {
        let terms = Terms {
            duration: self.leader_election_lease_duration,
            patience: self.leader_election_renew_deadline,
            interval: self.leader_election_retry_period,
        };
        ensure!(
            terms.interval < terms.patience && terms.patience < terms.duration,
            "--leader-election-retry-period, -renew-deadline and -lease-duration must each be shorter than the next"
        );
        ensure!(
            self.retry_interval_start <= self.retry_interval_max,
            "--retry-interval-start must not be above --retry-interval-max"
        );
        let namespace = &self.leader_election_namespace;
        ensure!(
            namespace.is_empty() || names::is_label(namespace),
            "--leader-election-namespace: {namespace:?} is not a namespace's name"
        );
        let mut config = Config::default();
        config.leader_election.enabled = self.leader_election;
        config.log.level = if self.v >= 6 { LogLevel::Debug } else { LogLevel::Info };
        config.log.format = if self.logging_format == "json" { LogFormat::Json } else { LogFormat::Text };
        config.resizer = config::Resizer {
            csi_address: self.csi_address.clone(),
            timeout: self.timeout,
            workers: self.workers.into(),
            resync_period: self.resync_period,
            retry_interval_start: self.retry_interval_start,
            retry_interval_max: self.retry_interval_max,
            handle_volume_inuse_error: self.handle_volume_inuse_error,
            extra_modify_metadata: self.extra_modify_metadata,
            modify: self
                .feature_gates
                .iter()
                .all(|gate| gate.replace(' ', "") != "VolumeAttributesClass=false"),
            lease_namespace: namespace.clone(),
        };
        Ok((config, Sidecar { terms, listen: self.listen()? }))
    }

    fn listen(&self) -> anyhow::Result<Option<SocketAddr>> {
        let address = match self.http_endpoint.as_str() {
            "" => return Ok(None),
            port if port.starts_with(':') => format!("{}{port}", Ipv4Addr::UNSPECIFIED),
            address => address.to_owned(),
        };
        let found = address.to_socket_addrs().ok().and_then(|mut all| all.next());
        found.map(Some).with_context(|| {
            format!("--http-endpoint: {:?} is not an address such as :8080", self.http_endpoint)
        })
    }
}

fn socket(text: &str) -> Result<String, &'static str> {
    let is_a_path = !text.is_empty() && config::is_socket_or_empty(text);
    is_a_path.then(|| text.to_owned()).ok_or("it must be the path of a Unix socket")
}

fn duration(text: &str) -> Result<Duration, &'static str> {
    let possible = |duration: &Duration| (Duration::from_millis(1)..=LONGEST_WAIT).contains(duration);
    humantime::parse_duration(text).ok().filter(possible).ok_or("it must be from 1ms to 168h, such as 1m30s")
}

/// Zero means never.
fn period(text: &str) -> Result<Duration, &'static str> {
    if humantime::parse_duration(text) == Ok(Duration::ZERO) { Ok(LONGEST_WAIT) } else { duration(text) }
}

#[cfg(test)]
mod tests {
    use clap::{CommandFactory, Parser};

    use super::super::{Cli, Command};
    use super::*;

    fn parse(flags: &str) -> anyhow::Result<(Config, Sidecar)> {
        let line = format!("drover resizer {flags}");
        let cli = Cli::try_parse_from(respell(&Cli::command(), line.split_whitespace().map(OsString::from)))?;
        let Command::Resizer(args) = cli.command else { panic!("another command") };
        args.settings()
    }

    #[test]
    fn a_sidecars_flags_are_taken_as_go_takes_them() {
        let flags = "-v=5 --v 2 -csi-address unix:///csi/x.sock --leader-election -handle-volume-inuse-error=false \
                     --timeout=1m30s --kube-api-qps -1 --logtostderr --http-endpoint=:8080 --resync-period=0 \
                     --feature-gates=AnnotateFsResize=true,VolumeAttributesClass=false -kubeconfig=/k";
        let (Config { resizer, leader_election, .. }, sidecar) = parse(flags).unwrap();
        assert!(leader_election.enabled && !resizer.handle_volume_inuse_error && !resizer.modify);
        assert_eq!((resizer.timeout.as_secs(), sidecar.listen.unwrap().port()), (90, 8080));
    }

    #[test]
    fn the_flags_and_the_daemon_have_the_same_defaults() {
        let (config, sidecar) = parse("").unwrap();
        let csi_address = "/run/csi/socket".to_owned();
        assert_eq!(config.resizer, config::Resizer { csi_address, ..Config::default().resizer });
        assert!(!config.leader_election.enabled && sidecar.listen.is_none());
    }

    #[test]
    fn an_impossible_flag_is_named() {
        for flag in [
            "--workers=0",
            "--timeout=10",
            "--csi-address=tcp://driver:1",
            "--http-endpoint=8080",
            "--retry-interval-start=1h",
            "--leader-election-retry-period=1m",
            "--leader-election-namespace=A/B",
        ] {
            let error = parse(flag).err().unwrap().to_string();
            assert!(error.contains(flag.split('=').next().unwrap()), "{error}");
        }
    }
}
