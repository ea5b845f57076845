//! A bridge's two relays, beside a direct connection and two HAProxies with mutual TLS between them.
//!
//! `benches/run bridge` runs this as root, with a loopback device of its own.

#[path = "common/background.rs"]
mod background;
mod common;
#[path = "common/memory.rs"]
mod memory;
#[path = "common/program.rs"]
mod program;

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use background::Background;
use common::{DROVER, Goals};
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, KeyPair};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::json;
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};

/// The ports of the server itself, of HAProxy and of the bridge.
const WAYS: [u16; 3] = [8000, 8100, 8200];
const ROUNDS: usize = 5;
const BULK: usize = 2 << 30;
const REQUESTS: usize = 2000;
const CONNECTIONS: usize = 5000;

#[tokio::main]
async fn main() -> Result<()> {
    let (files, limit, mut goals) = (tempfile::tempdir()?, getrlimit(Resource::Nofile), Goals::default());
    setrlimit(Resource::Nofile, Rlimit { current: limit.maximum, ..limit })?;
    program::run("ip", ["link", "set", "lo", "up"])?;
    tokio::spawn(serve(TcpListener::bind(("127.0.0.1", WAYS[0])).await?));
    let (relays, _proxies) = (start_relays(files.path())?, start_proxies(files.path())?);
    tokio::time::sleep(Duration::from_secs(2)).await;

    let [direct, peer, ours] = race(download).await?.map(|seconds| BULK as f64 / seconds / 1e6);
    goals.check(
        ours >= 0.8 * peer,
        format_args!(
            "throughput: {ours:.0} MB/s, {:.0}% of HAProxy's {peer:.0}; direct {direct:.0} (goal 80%)",
            100.0 * ours / peer
        ),
    );
    for (what, is_new) in [("an open connection", false), ("a new connection", true)] {
        let [direct, peer, ours] =
            race(async |port| request_time(port, is_new).await).await?.map(|seconds| seconds * 1e3);
        goals.check(
            ours - direct < 1.0,
            format_args!(
                "a request on {what}: {:.2} ms more than the direct {direct:.2}; HAProxy {:.2} (goal 1)",
                ours - direct,
                peer - direct
            ),
        );
    }
    let mut open = Vec::new();
    for _ in 0..CONNECTIONS {
        open.push(connect(WAYS[2]).await?);
        fetch(open.last_mut().context("none is open")?, 16 << 10).await?;
    }
    for (end, relay) in ["entrance", "exit"].iter().zip(&relays) {
        let peak = memory::peak_mib(&relay.0).context("a relay has ended")?;
        goals.check(
            peak <= 128.0,
            format_args!("the {end}, with {CONNECTIONS} open connections: {peak:.0} MiB (goal 128)"),
        );
    }
    goals.finish()
}

/// The median of each way. They take turns.
async fn race(measure: impl AsyncFn(u16) -> Result<f64>) -> Result<[f64; 3]> {
    let mut samples = WAYS.map(|_| Vec::new());
    for _ in 0..ROUNDS {
        for (port, samples) in WAYS.into_iter().zip(&mut samples) {
            samples.push(measure(port).await?);
        }
    }
    Ok(samples.map(median))
}

fn median(mut samples: Vec<f64>) -> f64 {
    samples.sort_by(f64::total_cmp);
    samples[samples.len() / 2]
}

async fn download(port: u16) -> Result<f64> {
    let (mut socket, start) = (connect(port).await?, Instant::now());
    fetch(&mut socket, BULK).await.map(|()| start.elapsed().as_secs_f64())
}

/// The median, with a pause after each.
async fn request_time(port: u16, is_new: bool) -> Result<f64> {
    let (mut socket, mut times) = (connect(port).await?, Vec::new());
    for _ in 0..REQUESTS {
        let start = Instant::now();
        if is_new {
            socket = connect(port).await?;
        }
        fetch(&mut socket, 1000).await?;
        times.push(start.elapsed().as_secs_f64());
        tokio::time::sleep(Duration::from_millis(1)).await;
    }
    Ok(median(times))
}

async fn connect(port: u16) -> Result<TcpStream> {
    let socket = TcpStream::connect(("127.0.0.1", port)).await?;
    socket.set_nodelay(true)?;
    Ok(socket)
}

async fn fetch(socket: &mut TcpStream, mut bytes: usize) -> Result<()> {
    socket.write_u64(bytes as u64).await?;
    let mut buffer = vec![0; bytes.min(256 << 10)];
    while bytes > 0 {
        let read = socket.read(&mut buffer).await?;
        ensure!(read > 0 && buffer[0] == 7, "the answer is wrong");
        bytes -= read;
    }
    Ok(())
}

/// Answers each number with so many bytes.
async fn serve(listener: TcpListener) -> Result<()> {
    static BYTES: [u8; 256 << 10] = [7; _];
    loop {
        let (mut socket, _) = listener.accept().await?;
        socket.set_nodelay(true)?;
        tokio::spawn(async move {
            while let Ok(bytes) = socket.read_u64().await {
                for sent in (0..bytes as usize).step_by(BYTES.len()) {
                    socket.write_all(&BYTES[..BYTES.len().min(bytes as usize - sent)]).await?;
                }
            }
            anyhow::Ok(())
        });
    }
}

fn start_relays(files: &Path) -> Result<Vec<Background>> {
    let (roles, mut relays) = (["Entrance", "Exit"], Vec::new());
    for role in roles {
        fs::create_dir(files.join(role))?;
    }
    for (index, role) in roles.into_iter().enumerate() {
        let (key, mut authority) = (KeyPair::generate()?, CertificateParams::default());
        authority.distinguished_name.push(DnType::CommonName, format!("Drover {role}"));
        authority.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
        fs::write(files.join(role).join("authority.key"), key.serialize_pem())?;
        fs::write(files.join(roles[1 - index]).join("peer.crt"), authority.self_signed(&key)?.pem())?;
    }
    for (index, (role, link)) in
        roles.into_iter().zip([json!({"Dial": ["127.0.0.1:8201"]}), json!("Listen")]).enumerate()
    {
        let settings = json!({
            "role": role, "ports": [{"listen": WAYS[2], "dial": WAYS[0]}], "targets": ["127.0.0.1"], "link": link,
            "ownPorts": {"link": 8201, "control": 8202 + index, "health": 8204 + index}, "entrances": 1,
            "order": {"number": 1, "calls": "Forward"}, "hold": "1m", "certificateLifetime": "1day",
        });
        let (own, file) = (files.join(role), files.join(role).join("relay.json"));
        fs::write(&file, settings.to_string())?;
        relays.push(Background(
            Command::new(DROVER).arg("relay").arg("--settings").arg(file).arg("--keys").arg(own).spawn()?,
        ));
    }
    Ok(relays)
}

fn start_proxies(files: &Path) -> Result<Vec<Background>> {
    let (made, pem) =
        (rcgen::generate_simple_self_signed(["proxy.invalid".to_owned()])?, files.join("proxy.pem"));
    fs::write(&pem, made.cert.pem() + &made.signing_key.serialize_pem())?;
    let tls = format!("ssl crt {0} ca-file {0} verify required", pem.display());
    let ends = [
        format!("bind 127.0.0.1:{}\n  server far 127.0.0.1:8101 {tls}", WAYS[1]),
        format!("bind 127.0.0.1:8101 {tls}\n  server target 127.0.0.1:{}", WAYS[0]),
    ];
    let start = |(index, end)| {
        let file = files.join(format!("haproxy-{index}.cfg"));
        fs::write(
            &file,
            format!(
                "global\n  maxconn 1000\nlisten end\n  mode tcp\n  timeout connect 5s\n  timeout client 1m\n  timeout server 1m\n  {end}\n"
            ),
        )?;
        Ok(Background(
            Command::new("haproxy").arg("-f").arg(file).spawn().context("cannot run haproxy; install it")?,
        ))
    };
    ends.into_iter().enumerate().map(start).collect()
}
