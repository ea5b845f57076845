//! What a pass sends and reports, and how it meets changes and interruptions.

use std::os::unix::fs::FileExt;

use tokio::time::timeout;

use super::*;
use crate::mover::checkpoint::Checkpoint;

fn overwrite(path: PathBuf, offset: usize, bytes: &[u8]) {
    fs::File::options().write(true).open(path).unwrap().write_all_at(bytes, offset as u64).unwrap();
}

#[tokio::test]
async fn later_passes_send_only_the_blocks_that_changed() {
    let volumes = Volumes::with(&[("db/table", &noise(4 * MIB)), ("note", b"hello")]);
    let movers = volumes.movers();
    let mut control = movers.sender.control().await;
    let first = control.pass(movers.direct(), |_| {}).await.unwrap();
    let size = 4 * MIB as u64 + 5;
    assert_eq!(
        first.progress,
        Progress { bytes_total: size, bytes_done: size, bytes_sent: size, files_done: 2 }
    );

    let idle = control.pass(movers.since(&first), |_| {}).await.unwrap();
    assert_eq!(idle.progress, Progress { bytes_sent: 0, ..first.progress });

    overwrite(volumes.source("db/table"), MIB + 1, b"changed");
    overwrite(volumes.source("db/table"), 4 * MIB, b"appended");
    let new_movers = volumes.movers();
    let last = new_movers.pass(PassRequest { source: SourceState::Stopped, ..new_movers.since(&idle) }).await;
    assert_eq!(last.unwrap().progress.bytes_sent, 8192 + 8);
    volumes.assert_copied("db/table");
}

#[tokio::test]
async fn a_cut_link_is_transient_and_new_movers_resume_mid_file() {
    let volumes = Volumes::with(&[("large", &noise(8 * MIB))]);
    let movers = volumes.movers();
    let valve = Valve::before(movers.receiver.data, 4 * MIB).await;
    let (cut, ()) = tokio::join!(movers.pass(dialling(&[valve.address])), async {
        volumes.arriving("large").await;
        drop(valve);
    });
    let error = cut.unwrap_err();
    assert!(error.is_transient() && !error.is_unreachable(), "{error}");

    let arrived = fs::metadata(volumes.destination("large")).unwrap().len();
    let movers = volumes.movers();
    let resumed = movers.pass(movers.direct()).await.unwrap();
    assert!(resumed.progress.bytes_sent <= 8 * MIB as u64 - arrived, "{resumed:?}");
    volumes.assert_copied("large");
}

#[tokio::test]
async fn a_newer_pass_replaces_a_stuck_one_at_both_ends() {
    let volumes = Volumes::with(&[("large", &noise(8 * MIB))]);
    let movers = volumes.movers();
    let valve = Valve::before(movers.receiver.data, MIB).await;
    let (older, newer) = tokio::join!(movers.pass(dialling(&[valve.address])), async {
        volumes.arriving("large").await;
        movers.pass(movers.direct()).await
    });
    assert_eq!(older, Err(MoverError::Replaced));
    newer.unwrap();
    volumes.assert_copied("large");
}

#[tokio::test]
async fn a_pass_reports_progress_and_ends_with_its_control_connection() {
    let volumes = Volumes::with(&[("large", &noise(8 * MIB))]);
    let movers = volumes.movers();
    let mut from_sender = TcpStream::connect(movers.sender.data).await.unwrap();
    let mut to_receiver = TcpStream::connect(movers.receiver.data).await.unwrap();
    let tunnel =
        spawn(async move { tokio::io::copy_bidirectional(&mut from_sender, &mut to_receiver).await });

    let mut control = movers.sender.control().await;
    let (reports, mut progress) = tokio::sync::watch::channel(Progress::default());
    let crawl = PassRequest { bandwidth_limit: Some(1000), ..Default::default() };
    select! {
        outcome = control.pass(crawl, |progress| _ = reports.send(progress)) => panic!("{outcome:?}"),
        _ = progress.wait_for(|progress| progress.bytes_total == 8 * MIB as u64) => {}
    }
    let reused = control.pass(movers.direct(), |_| {}).await;
    assert!(reused.unwrap_err().is_transient(), "an abandoned call spoils its connection");

    drop(control);
    timeout(Duration::from_secs(120), tunnel).await.expect("the movers hang up").unwrap().ok();
}

/// Writes to `changed` while the pass is held up in the middle of `large`.
async fn pass_under_a_writer(source: SourceState, changed: &str) -> (Volumes, Result<PassReport>) {
    let volumes = Volumes::with(&[("early", b"early"), ("large", &noise(24 * MIB)), ("late", b"late")]);
    let movers = volumes.movers();
    let valve = Valve::before(movers.receiver.data, MIB).await;
    let request = PassRequest { source, verify: true, ..dialling(&[valve.address]) };
    let (outcome, ()) = tokio::join!(movers.pass(request), async {
        volumes.arriving("large").await;
        overwrite(volumes.source(changed), 0, b"written meanwhile");
        if source == SourceState::Live {
            fs::remove_file(volumes.source("late")).unwrap();
        }
        valve.open();
    });
    (volumes, outcome)
}

#[tokio::test]
async fn a_live_source_may_change_and_the_next_pass_catches_up() {
    let (volumes, outcome) = pass_under_a_writer(SourceState::Live, "large").await;
    let report = outcome.unwrap();
    assert!(report.changed.is_some());
    assert_eq!(report.progress.bytes_done, report.progress.bytes_total);
    assert!(!volumes.destination("late").exists());

    let movers = volumes.movers();
    assert_eq!(
        movers.pass(PassRequest { confirm: true, ..movers.since(&report) }).await.unwrap().changed,
        None
    );
    volumes.assert_copied("large");
}

#[tokio::test]
async fn a_change_behind_a_pass_is_found_by_looking_again() {
    let volumes = Volumes::with(&[("early", b"early"), ("large", &noise(24 * MIB))]);
    let movers = volumes.movers();
    // Or the files would be too new to prove anything.
    sleep(Duration::from_millis(50)).await;
    let valve = Valve::before(movers.receiver.data, MIB).await;
    let (torn, ()) =
        tokio::join!(movers.pass(PassRequest { confirm: true, ..dialling(&[valve.address]) }), async {
            volumes.arriving("large").await;
            overwrite(volumes.source("early"), 0, b"E");
            valve.open();
        });
    let torn = torn.unwrap();
    assert_eq!(torn.changed.as_deref(), Some("early"));

    let (whole, mut sender) =
        (movers.pass(movers.since(&torn)).await.unwrap(), movers.sender.control().await);
    assert_eq!(sender.confirm(&whole.checkpoint).await, Ok(None));
    overwrite(volumes.source("large"), 0, b"later");
    assert_eq!(sender.confirm(&whole.checkpoint).await, Ok(Some("large".to_owned())));
}

#[tokio::test]
async fn a_stopped_source_that_changes_fails_by_name() {
    for name in ["early", "large"] {
        let (_, outcome) = pass_under_a_writer(SourceState::Stopped, name).await;
        assert_eq!(outcome, Err(MoverError::SourceChanged { path: name.to_owned() }));
    }
}

#[tokio::test]
async fn verification_catches_damage_done_after_the_write() {
    let volumes = Volumes::with(&[("early", b"early"), ("large", &noise(4 * MIB))]);
    let movers = volumes.movers();
    let valve = Valve::before(movers.receiver.data, MIB).await;
    let request = PassRequest { source: SourceState::Stopped, verify: true, ..dialling(&[valve.address]) };
    let (outcome, ()) = tokio::join!(movers.pass(request), async {
        volumes.arriving("large").await;
        // As storage would, it leaves the mtime alone.
        let early = fs::File::open(volumes.destination("early")).unwrap();
        let mtime = early.metadata().unwrap().modified().unwrap();
        std::thread::sleep(Duration::from_millis(20));
        overwrite(volumes.destination("early"), 0, b"E");
        early.set_modified(mtime).unwrap();
        valve.open();
    });
    assert_eq!(outcome, Err(MoverError::VerifyFailed { path: "early".to_owned() }));
}

#[tokio::test]
async fn an_empty_source_erases_nothing_unless_allowed() {
    let volumes = Volumes::with(&[]);
    fs::create_dir(volumes.source("lost+found")).unwrap();
    fs::write(volumes.destination("precious"), "data").unwrap();
    let movers = volumes.movers();

    assert_eq!(movers.pass(movers.direct()).await, Err(MoverError::EmptySource));
    assert!(volumes.destination("precious").exists());
    movers.pass(PassRequest { allow_empty_source: true, ..movers.direct() }).await.unwrap();
    assert!(!volumes.destination("precious").exists());
}

#[tokio::test]
async fn a_checkpoint_stays_small_and_a_damaged_one_is_ignored() {
    let names: Vec<_> = (0..100).map(|index| format!("{index}/file")).collect();
    let volumes = Volumes::with(&names.iter().map(|name| (name.as_str(), &b"data"[..])).collect::<Vec<_>>());
    let movers = volumes.movers();
    let checkpoint = movers.pass(movers.direct()).await.unwrap().checkpoint;
    assert!(checkpoint.len() < 1024, "{}", checkpoint.len());
    assert!(Checkpoint::decode(&checkpoint).is_some());

    let damaged = format!("v2.AAAA{}", &checkpoint[7..]);
    assert_eq!(Checkpoint::decode(&damaged), None);
    let report = movers.pass(PassRequest { checkpoint: Some(damaged), ..movers.direct() }).await.unwrap();
    assert_eq!(report.progress.bytes_sent, 0);
}
