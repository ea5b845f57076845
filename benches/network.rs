//! Real migrations over a long, narrow link, and through the tunnel.
//!
//! `benches/run network` starts the lab, deploys the daemon, and runs this.

#[path = "common/background.rs"]
mod background;
#[path = "common/claims.rs"]
mod claims;
#[path = "common/clock.rs"]
mod clock;
mod common;
#[path = "common/data.rs"]
mod data;
#[path = "common/program.rs"]
mod program;

use std::io::{Read, Write};
use std::net::TcpStream;
use std::path::Path;
use std::process::{Command, Stdio};
use std::sync::{Arc, mpsc};
use std::thread::{sleep, spawn};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use background::Background;
use claims::{create, fill, kubectl, state, volume};
use clock::seconds;
use common::{DROVER, Goals};
use program::run;
use serde_json::{Value, json};

const ONE_WAY: Duration = Duration::from_millis(25);
const BITS_PER_SECOND: f64 = 200e6;
/// A router's buffer, as the time that it takes to drain.
const QUEUE: Duration = Duration::from_millis(100);
/// The destination's end of the narrow link.
const FAR: &str = "10.79.0.2";
const MB: f64 = 1e6;

fn main() -> Result<()> {
    let mut goals = Goals::default();
    let small = fill("small", |root| data::many_files(root, data::SMALL_FILES, data::SMALL_SIZE))?;
    let large = fill("large", data::large_files)?;
    run("sync", ["-f", &state()?])?;
    run(DROVER, ["pair", "dst", "--to", "dst", "-n", "kube-system"])?;
    start_sink()?;

    let forward = ["--context", "dst", "port-forward", "pod/sink", "9001:9000"];
    let _forward = Background(Command::new("kubectl").args(forward).stdout(Stdio::null()).spawn()?);
    let theirs = plain_stream("127.0.0.1:9001", data::LARGE_FILES.len() * data::LARGE_SIZE)?;
    let ours = migrate("large", "tunnel", json!({"transport": "Tunnel"}), &large)?;
    let (share, ours, theirs) = (ours / theirs, ours / MB, theirs / MB);
    let line = format_args!(
        "tunnel: {ours:.0} MB/s, kubectl port-forward {theirs:.0} MB/s, {share:.2} of it (goal 0.7)"
    );
    goals.check(share >= 0.7, line);

    lay_narrow_link()?;
    let plain = plain_stream(&format!("{FAR}:30900"), 500_000_000)?;
    println!(
        "       one plain TCP stream gets {:.1} of the link's {} MB/s",
        plain / MB,
        BITS_PER_SECOND / 8.0 / MB
    );
    for (name, volume) in [("small", &small), ("large", &large)] {
        let rate = migrate(name, "far", json!({"transport": "Direct", "direct": {"address": FAR}}), volume)?;
        let (of_link, of_plain, rate) = (rate * 8.0 / BITS_PER_SECOND, rate / plain, rate / MB);
        let shares =
            format!("{of_link:.2} of the link, {of_plain:.2} of the plain stream (goal 0.85 of either)");
        goals.check(
            of_link.max(of_plain) >= 0.85,
            format_args!("50 ms, {name} files: {rate:.1} MB/s, {shares}"),
        );
    }
    let limited = migrate_with(
        "large",
        "limited",
        json!({"transport": "Direct", "direct": null}),
        &["--bandwidth-limit=100M"],
        &large,
    )?;
    goals.check(
        (limited / 100e6 - 1.0).abs() <= 0.1,
        format_args!("a limit of 100 MB/s: {:.1} MB/s (goal: within 10%)", limited / MB),
    );
    goals.finish()
}

fn on_destination(script: &str) -> Result<String> {
    run(&std::env::var("LAB")?, ["node", "dst", "sh", "-c", script])
}

/// A pod on the destination that discards a stated number of bytes, and then answers.
fn start_sink() -> Result<()> {
    let script = "read -r size; dd bs=1M iflag=fullblock count=$size of=/dev/null; echo done";
    let container = json!({"name": "sink", "image": "lab.local/busybox:1", "command": ["nc", "-ll", "-p", "9000", "-e", "sh", "-c", script]});
    let metadata = json!({"name": "sink", "labels": {"app": "sink"}});
    create(
        "dst",
        &json!({"apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": {"containers": [container]}}),
    )?;
    kubectl("--context dst create service nodeport sink --tcp 9000 --node-port 30900")?;
    kubectl("--context dst wait pod/sink --for condition=Ready").map(drop)
}

/// Bytes a second, until the sink has them all.
fn plain_stream(address: &str, bytes: usize) -> Result<f64> {
    let connect = |_| TcpStream::connect(address).inspect_err(|_| sleep(Duration::from_millis(200))).ok();
    let (mut stream, block) =
        ((0..50).find_map(connect).context("the sink does not answer")?, vec![7; 1 << 20]);
    let blocks = bytes / block.len();
    let time = seconds(|| {
        writeln!(stream, "{blocks}")?;
        (0..blocks).try_for_each(|_| stream.write_all(&block))?;
        Ok(stream.read_exact(&mut [0; 4])?)
    })?;
    Ok((blocks * block.len()) as f64 / time)
}

fn migrate(namespace: &str, copy: &str, pair: Value, source: &Path) -> Result<f64> {
    migrate_with(namespace, copy, pair, &[], source)
}

/// The bytes a second of a first pass, from its connection to its flush.
fn migrate_with(namespace: &str, copy: &str, pair: Value, flags: &[&str], source: &Path) -> Result<f64> {
    let name = format!("{namespace}-{copy}");
    kubectl(&format!("patch clusterpair dst -n kube-system --type merge --patch {}", json!({"spec": pair})))?;
    let arguments = format!(
        "migrate {namespace} --pair dst -n kube-system --name {name} --map-namespace {namespace}={name}"
    );
    run(DROVER, arguments.split(' ').chain(flags.iter().copied()))?;
    run("diff", [Path::new("--recursive"), source, &volume("dst", &name)?])?;
    let rate = kubectl(&format!(
        "get migration {name} -n kube-system -o jsonpath={{.status.volumes[0].bytesPerSecond}}"
    ))?;
    Ok(rate.parse()?)
}

/// Joins the two nodes by a second link, whose packets this process delays. Not every kernel has netem.
fn lay_narrow_link() -> Result<()> {
    let open = |name: &str| tun::create(tun::Configuration::default().tun_name(name)).map(Arc::new);
    let (near, far) = (open("near")?, open("far")?);
    let keeper = std::fs::read_to_string(format!("{}/dst/keeper", state()?))?;
    run("ip", ["link", "set", "far", "netns", keeper.split(' ').next().unwrap_or_default()])?;
    on_destination(&format!("ip address add {FAR}/24 dev far && ip link set far up txqueuelen 5000"))?;
    let script = "ip address add 10.79.0.1/24 dev near && ip link set near up txqueuelen 5000 \
                  && iptables --wait -t nat -A POSTROUTING -o near -j MASQUERADE";
    run("sh", ["-c", script])?;
    carry(near.clone(), far.clone());
    carry(far, near);
    let start = Instant::now();
    TcpStream::connect((FAR, 6443))?;
    ensure!(start.elapsed() >= 2 * ONE_WAY, "the link has no delay");
    Ok(())
}

fn carry(from: Arc<tun::Device>, to: Arc<tun::Device>) {
    let (sender, in_flight) = mpsc::channel::<(Instant, Vec<u8>)>();
    spawn(move || {
        let (mut buffer, mut busy_until) = ([0; 2048], Instant::now());
        while let Ok(length) = from.recv(&mut buffer) {
            let now = Instant::now();
            if busy_until <= now + QUEUE {
                busy_until =
                    busy_until.max(now) + Duration::from_secs_f64(length as f64 * 8.0 / BITS_PER_SECOND);
                let _ = sender.send((busy_until + ONE_WAY, buffer[..length].to_vec()));
            }
        }
    });
    spawn(move || {
        for (due, packet) in in_flight {
            sleep(due.saturating_duration_since(Instant::now()));
            // A link may drop a packet.
            let _ = to.send(&packet);
        }
    });
}
