//! The daemon's settings. `config/drover.toml` is both their manual and their defaults, so the
//! two cannot drift apart.

mod flaws;
mod live;
mod load;

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

pub use self::live::{Pools, Settings, Tuner};
pub use self::load::Layers;
use crate::api::OnConflict;
use crate::capacity::quantity;
use crate::supervision::RetryPolicy;

#[derive(Clone, Debug, Deserialize)]
pub struct Config {
    pub admin_namespace: String,
    pub watch_selector: String,
    pub cluster_domain: String,
    pub http: Http,
    pub leader_election: LeaderElection,
    pub log: Log,
    pub limits: Limits,
    pub retry: RetryPolicy,
    pub timeouts: Timeouts,
    pub migration: Migration,
    pub cutover: Cutover,
    pub bridge: Bridge,
    pub mover: Mover,
    pub rules: Rules,
    pub standby: Standby,
    pub pairs: Pairs,
    pub appwrappers: AppWrappers,
    pub resizer: Resizer,
    pub stork: Stork,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Http {
    pub listen: SocketAddr,
    pub page: Audience,
}

#[derive(Clone, Copy, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Audience {
    Nobody,
    Loopback,
    Anybody,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Standby {
    pub enabled: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct LeaderElection {
    pub enabled: bool,
    #[serde(with = "humantime_serde")]
    pub lease_duration: Duration,
    #[serde(with = "humantime_serde")]
    pub renew_deadline: Duration,
    #[serde(with = "humantime_serde")]
    pub retry_period: Duration,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Log {
    pub level: LogLevel,
    pub format: LogFormat,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogLevel {
    Error,
    Warn,
    Info,
    Debug,
    Trace,
}

#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum LogFormat {
    Text,
    Json,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Limits {
    pub migrations: usize,
    pub volumes: usize,
    pub applies: usize,
    pub requests_per_second: u32,
    pub volume_bandwidth: String,
}

impl Limits {
    /// `None` also if it is not a quantity of 1Ki or more.
    pub fn volume_bytes_per_second(&self) -> Option<u64> {
        u64::try_from(quantity::parse(&self.volume_bandwidth)?).ok().filter(|rate| *rate >= 1024)
    }
}

#[derive(Clone, Debug, Deserialize)]
pub struct Timeouts {
    #[serde(with = "humantime_serde")]
    pub request: Duration,
    #[serde(with = "humantime_serde")]
    pub reference: Duration,
    #[serde(with = "humantime_serde")]
    pub mover_start: Duration,
    #[serde(with = "humantime_serde")]
    pub volume_change: Duration,
    #[serde(with = "humantime_serde")]
    pub snapshot: Duration,
    #[serde(with = "humantime_serde")]
    pub snapshot_ready: Duration,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Migration {
    pub enabled: bool,
    pub on_conflict: OnConflict,
    pub max_namespaces: usize,
    pub max_objects: usize,
    pub max_passes: usize,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Cutover {
    #[serde(with = "humantime_serde")]
    pub downtime_limit: Duration,
    #[serde(with = "humantime_serde")]
    pub ready_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub job_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub schedule_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub warm_interval: Duration,
    #[serde(with = "humantime_serde")]
    pub window_margin: Duration,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Bridge {
    pub replicas: usize,
    #[serde(with = "humantime_serde")]
    pub settle: Duration,
    #[serde(with = "humantime_serde")]
    pub drain: Duration,
    #[serde(with = "humantime_serde")]
    pub certificate_lifetime: Duration,
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Mover {
    pub image: String,
    pub image_pull_policy: PullPolicy,
    pub image_pull_secrets: Vec<String>,
    pub architecture: String,
    pub per_node: usize,
    pub journals_per_node: usize,
    pub journal_from_files: u64,
    #[serde(with = "humantime_serde")]
    pub sweep_interval: Duration,
    pub labels: BTreeMap<String, String>,
    pub priority_class: String,
    pub requests: BTreeMap<String, String>,
    pub limits: BTreeMap<String, String>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub enum PullPolicy {
    IfNotPresent,
    Always,
    Never,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Rules {
    #[serde(with = "humantime_serde")]
    pub command_timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub max_hold: Duration,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Pairs {
    #[serde(with = "humantime_serde")]
    pub probe_interval: Duration,
    pub allowed_servers: Vec<String>,
    pub allowed_plugins: Vec<String>,
    pub allow_proxy: bool,
    pub allow_insecure_tls: bool,
}

#[derive(Clone, Debug, Deserialize)]
pub struct Stork {
    pub wait_for_lock: bool,
    pub lock_namespace: String,
    pub lock_name: String,
}

#[derive(Clone, Debug, Deserialize)]
pub struct AppWrappers {
    pub enabled: bool,
    pub selector: String,
    pub extra_kinds: Vec<String>,
    pub service_account: String,
    #[serde(with = "humantime_serde")]
    pub head_of_line_hold: Duration,
    #[serde(with = "humantime_serde")]
    pub backoff: Duration,
    pub preemption: bool,
    pub dynamic_priority: bool,
}

#[derive(Clone, Debug, PartialEq, Deserialize)]
pub struct Resizer {
    pub csi_address: String,
    pub lease_namespace: String,
    pub workers: usize,
    #[serde(with = "humantime_serde")]
    pub timeout: Duration,
    #[serde(with = "humantime_serde")]
    pub retry_interval_start: Duration,
    #[serde(with = "humantime_serde")]
    pub retry_interval_max: Duration,
    #[serde(with = "humantime_serde")]
    pub resync_period: Duration,
    pub modify: bool,
    pub extra_modify_metadata: bool,
    pub handle_volume_inuse_error: bool,
}

/// CSI is served on Unix sockets alone.
pub fn is_socket_or_empty(address: &str) -> bool {
    address.split_once("://").is_none_or(|(scheme, path)| scheme == "unix" && !path.is_empty())
}
