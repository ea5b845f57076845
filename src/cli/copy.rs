//! `drover copy`: makes one directory a copy of another, with the real sender and receiver.

use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::{Instant, UNIX_EPOCH};
use std::{env, fs, io};

use anyhow::{Context, bail, ensure};
use indicatif::{HumanBytes, HumanCount, ProgressBar, ProgressFinish, ProgressStyle};

use super::output::{remark, say};
use crate::mover::{self, Contents, MoverError, Notice, PassReport, PassRequest, Repeats, Skipped};

const MOST_PASSES: usize = 8;
/// The exit status of a copy that is complete, but of no one instant.
const TORN: u8 = 3;

#[derive(clap::Args)]
#[command(
    after_help = "It exits with 3 if SRC changed during every pass, so that DST may mix different moments.\n\nExample:\n  drover copy /mnt/old /mnt/new --verify"
)]
pub struct Args {
    /// The directory to copy
    #[arg(value_name = "SRC")]
    source: PathBuf,

    /// The directory to make the same; created if missing
    #[arg(value_name = "DST")]
    destination: PathBuf,

    /// Compare every file, then read both sides back
    #[arg(long)]
    verify: bool,

    /// Replace what DST holds even if it is no earlier copy of SRC, or has been changed since, or SRC is empty
    #[arg(long)]
    delete: bool,

    /// Report owners and modes that DST cannot keep, instead of failing
    #[arg(long)]
    waive_ownership: bool,

    /// Files from different moments are fine, as for uploads: make one pass, whatever changes
    #[arg(long)]
    independent_files: bool,
}

pub async fn run(args: Args) -> anyhow::Result<ExitCode> {
    let (source, destination) = prepare(&args.source, &args.destination)?;
    let record = Record::of(&source, &destination)?;
    let (started, checkpoint) = (Instant::now(), record.checkpoint());
    if !args.delete {
        check_nothing_is_lost(&source, &destination, checkpoint.as_deref())?;
    }
    // Recorded before the first write, so that an interrupted copy is recognised and resumed.
    if checkpoint.is_none()
        && let Err(error) = record.save("")
    {
        remark!("warning: the next copy will need --delete: {error:#}");
    }

    let mut request = PassRequest {
        checkpoint,
        confirm: !args.independent_files,
        verify: args.verify,
        allow_empty_source: args.delete,
        waive_ownership: args.waive_ownership,
        ..Default::default()
    };
    let (mut repeats, mut skipped, mut sent) = (Repeats::up_to(MOST_PASSES), Skipped::default(), 0);
    let (progress, changed) = loop {
        let report = pass(&source, &destination, request.clone()).await?;
        // Without the new checkpoint, the marker must go on saying whose the writes are.
        if record.save(&report.checkpoint).is_ok() || record.checkpoint().is_none() {
            mover::tidy(&destination)?;
        }
        request.checkpoint = Some(report.checkpoint);
        skipped.recur(report.skipped);
        sent += report.progress.bytes_sent;
        let changed = report.changed.filter(|_| !args.independent_files);
        match changed.as_ref().and_then(|_| repeats.next()) {
            Some(pause) => tokio::time::sleep(pause).await,
            None => break (report.progress, changed),
        }
    };

    warn_of(&skipped);
    say(format_args!(
        "{} {} files, {}, in {:.1}s; sent {}",
        if args.verify && changed.is_none() { "Copied and verified" } else { "Copied" },
        HumanCount(progress.files_done),
        HumanBytes(progress.bytes_total),
        started.elapsed().as_secs_f64(),
        HumanBytes(sent),
    ));
    let Some(changed) = changed else { return Ok(ExitCode::SUCCESS) };
    remark!(
        "error: {} changed during every pass, so the copy is torn between different moments; stop the writer and \
         copy again, which sends only the rest, or pass --independent-files if that is fine",
        source.join(changed).components().as_path().display(),
    );
    Ok(ExitCode::from(TORN))
}

/// `checkpoint` is as [`Record::checkpoint`] gives it.
fn check_nothing_is_lost(source: &Path, destination: &Path, checkpoint: Option<&str>) -> anyhow::Result<()> {
    let finished = checkpoint.filter(|checkpoint| !checkpoint.is_empty());
    let contents = mover::inspect(destination, finished, Notice::AnyChange, &|| Ok(()))?;
    let (source, destination) = (source.display(), destination.display());
    match (contents, checkpoint) {
        (Contents::Written { path }, Some(_)) => bail!(
            "{destination} has been changed since it was last copied to, such as at {path}; save what you need, \
             and pass --delete to undo those changes"
        ),
        (Contents::Written { path }, None) => bail!(
            "{destination} holds other files, such as {path}, and is not an earlier copy of {source}; \
             pass --delete to replace them"
        ),
        (Contents::Unfinished, None) => bail!(
            "{destination} holds an unfinished copy, and nothing says that it is of {source}; pass --delete to replace it"
        ),
        _ => Ok(()),
    }
}

/// Resolves both directories and checks that they are apart. Only then is the destination created.
fn prepare(source: &Path, destination: &Path) -> anyhow::Result<(PathBuf, PathBuf)> {
    let source = source.canonicalize().with_context(|| format!("cannot open {}", source.display()))?;
    ensure!(source.is_dir(), "{} is not a directory", source.display());
    let destination =
        resolve(destination).with_context(|| format!("cannot open {}", destination.display()))?;
    ensure!(destination.is_dir() || !destination.exists(), "{} is not a directory", destination.display());
    ensure!(
        !contains(&source, &destination) && !contains(&destination, &source),
        "{} and {} are nested or the same; choose directories that are apart",
        source.display(),
        destination.display(),
    );
    fs::create_dir_all(&destination).with_context(|| format!("cannot create {}", destination.display()))?;
    Ok((source, destination))
}

/// The canonical form of a path whose last names may not exist yet.
fn resolve(path: &Path) -> io::Result<PathBuf> {
    let path = std::path::absolute(path)?;
    match (path.canonicalize(), path.parent(), path.file_name()) {
        (Err(error), Some(parent), Some(name)) if error.kind() == io::ErrorKind::NotFound => {
            Ok(resolve(parent)?.join(name))
        }
        (resolved, ..) => resolved,
    }
}

/// Goes by inode, so that a bind mount of `outer` does not hide it.
fn contains(outer: &Path, inner: &Path) -> bool {
    let id = |path: &Path| fs::metadata(path).ok().map(|metadata| (metadata.dev(), metadata.ino()));
    id(outer).is_some_and(|outer| inner.ancestors().any(|ancestor| id(ancestor) == Some(outer)))
}

async fn pass(source: &Path, destination: &Path, request: PassRequest) -> anyhow::Result<PassReport> {
    let style = ProgressStyle::with_template("{bar:30} {bytes}/{total_bytes} {bytes_per_sec} {msg}")
        .unwrap_or_else(|_| ProgressStyle::default_bar());
    let bar = ProgressBar::new(0).with_style(style).with_finish(ProgressFinish::AndClear);
    let show = |progress: mover::Progress| {
        bar.set_length(progress.bytes_total);
        bar.set_position(progress.bytes_done);
        bar.set_message(format!("{} files", HumanCount(progress.files_done)));
    };
    match mover::copy_locally(source, destination, request, show).await {
        Err(MoverError::EmptySource) => {
            bail!(
                "{} is empty and {} is not; pass --delete to erase it",
                source.display(),
                destination.display()
            )
        }
        outcome => Ok(outcome?),
    }
}

fn warn_of(skipped: &Skipped) {
    for name in &skipped.named {
        remark!("warning: skipped {name}");
    }
    if let unnamed @ 1.. = skipped.count.saturating_sub(skipped.named.len() as u64) {
        remark!("warning: skipped {unnamed} more");
    }
}

/// Remembers, outside both directories, that a destination is a copy of a source.
struct Record {
    /// `None` if there is no state directory apart from the two.
    file: Option<PathBuf>,
    /// Names the source, and this very destination rather than a later one at its path.
    pairing: String,
}

impl Record {
    fn of(source: &Path, destination: &Path) -> io::Result<Self> {
        let hash = |path: &Path| blake3::hash(path.as_os_str().as_bytes()).to_hex();
        let metadata = fs::metadata(destination)?;
        let born = metadata.created().ok().and_then(|born| born.duration_since(UNIX_EPOCH).ok());
        let pairing =
            format!("{} {} {}\n", hash(source), metadata.ino(), born.unwrap_or_default().as_nanos());

        let state = env::var_os("XDG_STATE_HOME").map(PathBuf::from).filter(|state| state.is_absolute());
        let file = state
            .or_else(|| Some(env::home_dir()?.join(".local/state")))
            .and_then(|state| resolve(&state.join("drover/copies").join(hash(destination).as_str())).ok())
            .filter(|file| !contains(source, file) && !contains(destination, file));
        Ok(Self { file, pairing })
    }

    /// `None` unless the destination is an earlier copy; empty if that copy never finished.
    fn checkpoint(&self) -> Option<String> {
        let text = fs::read_to_string(self.file.as_ref()?).ok()?;
        text.strip_prefix(&self.pairing).map(str::to_owned)
    }

    fn save(&self, checkpoint: &str) -> anyhow::Result<()> {
        let file = self.file.as_ref().context("set XDG_STATE_HOME to a directory outside SRC and DST")?;
        let write = || {
            let draft = file.with_extension("new");
            file.parent().map_or(Ok(()), fs::create_dir_all)?;
            fs::write(&draft, [&self.pairing, checkpoint].concat())?;
            fs::rename(draft, file)
        };
        write().with_context(|| format!("cannot write {}", file.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_record_of_format_version_1_opens() {
        let file = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/v1/copy-state");
        let stored = fs::read_to_string(&file).unwrap();
        let pairing = stored.split_inclusive('\n').next().unwrap().to_owned();
        let checkpoint = Record { file: Some(file), pairing }.checkpoint().unwrap();
        let other = tempfile::tempdir().unwrap();
        fs::write(other.path().join("file"), "other").unwrap();
        let refusal = check_nothing_is_lost("source".as_ref(), other.path(), Some(&checkpoint)).unwrap_err();
        assert!(checkpoint.starts_with("v1.") && refusal.to_string().contains("has been changed since"));
    }
}
