//! `drover copy`, with TLS, beside an unencrypted rsync daemon. Both flush what they wrote.
//!
//! `benches/run copy` runs this as root, with mounts and a loopback device of its own.

#[path = "common/background.rs"]
mod background;
#[path = "common/clock.rs"]
mod clock;
mod common;
#[path = "common/data.rs"]
mod data;
#[path = "common/memory.rs"]
mod memory;
#[path = "common/program.rs"]
mod program;

use std::fs::{self, File};
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::thread::sleep;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use background::Background;
use clock::seconds;
use common::{DROVER, Goals};
use program::run;

const ROUNDS: usize = 3;
const PAGE: usize = 8192;
const RSYNC: [&str; 4] = ["-aHAXS", "--numeric-ids", "--inplace", "--delete"];
const RSYNC_ADDRESS: &str = "127.0.0.1:8730";

#[derive(Clone, Copy)]
enum Tool {
    Drover,
    Rsync,
}

/// One copy: how long it took, and the bytes that crossed the loopback device both ways.
#[derive(Clone, Copy)]
struct Sample {
    seconds: f64,
    bytes: u64,
}

/// A filesystem with a source and a destination for each tool.
struct Arena {
    name: &'static str,
    root: PathBuf,
    _rsync: Background,
}

fn main() -> Result<()> {
    let only = std::env::args().nth(1).filter(|argument| !argument.starts_with('-'));
    let is_wanted = |part: &str| only.as_ref().is_none_or(|only| only == part);
    let (disk, mut goals) = (tempfile::tempdir_in("/var/tmp")?, Goals::default());
    run("ip", ["link", "set", "lo", "up"])?;
    run("mount", ["-t", "tmpfs", "-o", "size=90%,nr_inodes=0", "tmpfs", "/mnt"])?;
    if is_wanted("tmpfs") {
        Arena::new("tmpfs", "/mnt".as_ref())?.compare([2.5, 2.0, 2.0, 2.0], &mut goals)?;
    }
    if is_wanted("disk") {
        Arena::new("disk", disk.path())?.compare([1.0; 4], &mut goals)?;
    }
    if is_wanted("millions") {
        Arena::new("tmpfs", "/mnt".as_ref())?.scale(&mut goals)?;
    }
    goals.finish()
}

impl Arena {
    fn new(name: &'static str, root: &Path) -> Result<Self> {
        let settings = root.join("rsyncd.conf");
        let module =
            format!("[all]\npath = {}\nread only = no\nuid = 0\ngid = 0\nuse chroot = yes\n", root.display());
        fs::write(&settings, format!("address = 127.0.0.1\nport = 8730\nreverse lookup = no\n{module}"))?;
        let mut daemon = Command::new("rsync");
        daemon.args(["--daemon", "--no-detach", "--config"]).arg(settings).stdin(Stdio::null());
        let _rsync = Background(daemon.spawn().context("cannot run rsync")?);
        let listens = |_| {
            std::net::TcpStream::connect(RSYNC_ADDRESS)
                .inspect_err(|_| sleep(Duration::from_millis(100)))
                .is_ok()
        };
        ensure!((0..50).any(listens), "the rsync daemon did not start");
        Ok(Self { name, root: root.to_owned(), _rsync })
    }

    fn source(&self) -> PathBuf {
        self.root.join("source")
    }

    fn destination(&self, tool: Tool) -> PathBuf {
        self.root.join(["drover", "rsync"][tool as usize])
    }

    fn compare(&self, wanted: [f64; 4], goals: &mut Goals) -> Result<()> {
        let mut check = |work: &str, goal: f64, [ours, theirs]: [Sample; 2]| {
            let (ours, theirs, name) = (ours.seconds, theirs.seconds, self.name);
            let ratio = theirs / ours;
            let line = format_args!(
                "{name}, {work}: {ours:.2} s, rsync {theirs:.2} s, {ratio:.2} times (goal {goal})"
            );
            goals.check(ratio >= goal, line);
        };
        self.fill(|root| data::many_files(root, data::SMALL_FILES, data::SMALL_SIZE))?;
        check("small files", wanted[0], self.race(|| self.empty_destinations())?);
        check("small files, unchanged", wanted[1], self.race(|| Ok(()))?);
        self.fill(data::large_files)?;
        check("large files", wanted[2], self.race(|| self.empty_destinations())?);
        let (mut random, mut changed) = (fastrand::Rng::with_seed(3), 0);
        let samples = self.race(|| self.rewrite_pages(&mut random).map(|bytes| changed = bytes))?;
        check("large files, 1% rewritten", wanted[3], samples);
        let [ours, theirs] = samples.map(|sample| sample.bytes as f64 / changed as f64);
        goals.check(
            ours <= 2.0,
            format_args!("  traffic: {ours:.2} times the changed bytes, rsync {theirs:.2} (goal 2)"),
        );
        self.fill(|_| Ok(()))
    }

    /// Empty files, since memory has no room for two million pages twice.
    fn scale(&self, goals: &mut Goals) -> Result<()> {
        let mut per_million = Vec::new();
        for count in [500_000, 2_000_000] {
            self.fill(|root| data::many_files(root, count, 0))?;
            let mut peak = 0.0;
            let time = seconds(|| {
                let mut copy = self.command(Tool::Drover).spawn()?;
                while let Some(mib) = memory::peak_mib(&copy) {
                    peak = mib;
                    sleep(Duration::from_millis(10));
                }
                ensure!(copy.wait()?.success(), "the copy failed");
                Ok(())
            })?;
            goals.check(
                peak <= 256.0,
                format_args!("{count} files: {time:.1} s, {peak:.0} MiB for both ends (goal 256 each)"),
            );
            per_million.push(time / count as f64);
        }
        let growth = per_million[1] / per_million[0];
        goals.check(
            growth <= 1.25,
            format_args!("  time for each file: {growth:.2} times that of the smaller set (goal 1.25)"),
        );
        self.fill(|_| Ok(()))
    }

    /// The median of each tool. They take turns at going first.
    fn race(&self, mut prepare: impl FnMut() -> Result<()>) -> Result<[Sample; 2]> {
        let mut samples = [Vec::new(), Vec::new()];
        for round in 0..ROUNDS {
            prepare()?;
            for tool in [[Tool::Drover, Tool::Rsync], [Tool::Rsync, Tool::Drover]][round % 2] {
                samples[tool as usize].push(self.copy(tool)?);
            }
        }
        run("diff", ["--recursive".into(), "--brief".into(), self.source(), self.destination(Tool::Drover)])?;
        Ok(samples.map(|mut samples| {
            samples.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
            samples[ROUNDS / 2]
        }))
    }

    fn copy(&self, tool: Tool) -> Result<Sample> {
        let flush = || Ok::<_, anyhow::Error>(rustix::fs::syncfs(File::open(&self.root)?)?);
        flush()?;
        let before = loopback_bytes()?;
        let seconds = seconds(|| {
            ensure!(self.command(tool).status()?.success(), "the copy failed");
            flush()
        })?;
        Ok(Sample { seconds, bytes: loopback_bytes()? - before })
    }

    fn command(&self, tool: Tool) -> Command {
        let mut command = Command::new([DROVER, "rsync"][tool as usize]);
        match tool {
            Tool::Drover => command.arg("copy").arg(self.source()).arg(self.destination(tool)),
            Tool::Rsync => command
                .args(RSYNC)
                .arg(self.source().join(""))
                .arg(format!("rsync://{RSYNC_ADDRESS}/all/rsync/")),
        };
        command.env("XDG_STATE_HOME", self.root.join("state")).stdout(Stdio::null());
        command
    }

    fn fill(&self, make: impl FnOnce(&Path) -> Result<()>) -> Result<()> {
        self.empty_destinations()?;
        remove(&self.source())?;
        make(&self.source())
    }

    fn empty_destinations(&self) -> Result<()> {
        remove(&self.destination(Tool::Drover))?;
        remove(&self.destination(Tool::Rsync))
    }

    /// Returns how many bytes changed.
    fn rewrite_pages(&self, random: &mut fastrand::Rng) -> Result<usize> {
        // rsync goes by whole seconds, and would miss a change within the same one.
        sleep(Duration::from_secs(1));
        let (pages, mut page) = (data::LARGE_SIZE / PAGE, [0; PAGE]);
        for name in data::LARGE_FILES {
            let file = File::options().write(true).open(self.source().join(name))?;
            for index in random.choose_multiple(0..pages, pages / 100) {
                random.fill(&mut page);
                file.write_all_at(&page, (index * PAGE) as u64)?;
            }
        }
        Ok(data::LARGE_FILES.len() * (pages / 100) * PAGE)
    }
}

fn remove(directory: &Path) -> Result<()> {
    if directory.exists() { Ok(fs::remove_dir_all(directory)?) } else { Ok(()) }
}

fn loopback_bytes() -> Result<u64> {
    let devices = fs::read_to_string("/proc/net/dev")?;
    let counters =
        devices.lines().find_map(|line| line.trim().strip_prefix("lo:")).context("no loopback device")?;
    Ok(counters.split_whitespace().next().unwrap_or_default().parse()?)
}
