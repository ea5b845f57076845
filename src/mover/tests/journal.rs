//! Passes between movers that remember the last, and that keep journals.

use std::io::Write;
use std::os::unix::fs::FileExt;

use super::checkpoint::Checkpoint;
use super::*;

/// A cutover's passes, over a source that has nothing recent enough to be looked at anyway.
struct Cutover {
    volumes: Volumes,
    movers: Movers,
    last: PassReport,
}

impl Cutover {
    async fn warm(volumes: Volumes, budget: Budget) -> Self {
        let movers = Movers::within(budget, &volumes.source(""), &volumes.destination(""));
        let last =
            movers.pass(PassRequest { journalling: Journalling::Keep, ..movers.direct() }).await.unwrap();
        Self { volumes, movers, last }
    }

    /// It also gets a crowd of files that are newer than these, and long settled.
    async fn of(files: &[(&str, &[u8])], prepare: impl FnOnce(&Volumes)) -> Self {
        let volumes = Volumes::with(files);
        prepare(&volumes);
        sleep(Duration::from_millis(1100)).await;
        fs::create_dir(volumes.source("crowd")).unwrap();
        (0..=memory::RECENT)
            .for_each(|name| fs::write(volumes.source(&format!("crowd/{name}")), "").unwrap());
        sleep(Duration::from_millis(3100)).await;
        Self::warm(volumes, Budget::within(256 * MIB)).await
    }

    async fn pass(&mut self, request: PassRequest) -> &PassReport {
        let PassRequest { route, checkpoint, .. } = self.movers.since(&self.last);
        self.last = self.movers.pass(PassRequest { route, checkpoint, ..request }).await.unwrap();
        &self.last
    }

    /// Gives the reason for which it walked.
    async fn finish(&mut self, occasion: &str) -> Option<String> {
        self.pass(last_pass()).await;
        self.volumes.assert_equal(occasion);
        self.assert_recorded(occasion).await;
        self.last.walked_because.clone()
    }

    /// Movers that remember nothing find both volumes to be as the checkpoint says.
    async fn assert_recorded(&self, occasion: &str) {
        let (fresh, checkpoint) = (self.volumes.movers(), &self.last.checkpoint);
        assert_eq!(fresh.sender.control().await.confirm(checkpoint).await, Ok(None), "{occasion}");
        let found = inspect(&self.volumes.destination(""), Some(checkpoint), Notice::AnyChange, &|| Ok(()));
        assert_eq!(found, Ok(Contents::Untouched), "{occasion}");
    }

    fn open(&self, name: &str) -> fs::File {
        fs::File::options().read(true).write(true).open(self.volumes.source(name)).unwrap()
    }
}

fn warm_pass() -> PassRequest {
    PassRequest { journalling: Journalling::Keep, ..PassRequest::default() }
}

fn last_pass() -> PassRequest {
    PassRequest { source: SourceState::Stopped, journalling: Journalling::Spend, ..PassRequest::default() }
}

#[tokio::test]
async fn ordinary_changes_need_no_walk() {
    let names = ["d/written", "d/mapped", "d/deleted", "d/renamed", "d/private", "gone/file", "d/replaced"];
    let mut cutover = Cutover::of(&names.map(|name| (name, &b"old data"[..])), |_| {}).await;
    let source = |name| cutover.volumes.source(name);
    cutover.open("d/written").write_all_at(b"new", 0).unwrap();
    // SAFETY: nothing else has the file.
    unsafe { memmap2::MmapMut::map_mut(&cutover.open("d/mapped")) }.unwrap()[0] = b'!';
    fs::remove_file(source("d/deleted")).unwrap();
    fs::rename(source("d/renamed"), source("elsewhere")).unwrap();
    fs::set_permissions(source("d/private"), std::os::unix::fs::PermissionsExt::from_mode(0o600)).unwrap();
    fs::remove_dir_all(source("gone")).unwrap();
    fs::write(source("d/temporary"), "new data").unwrap();
    fs::rename(source("d/temporary"), source("d/replaced")).unwrap();
    assert_eq!(cutover.finish("").await, None);
    let Progress { files_done, bytes_total, bytes_done, .. } = cutover.last.progress;
    assert_eq!((files_done, bytes_total, bytes_done), (memory::RECENT as u64 + 6, 40, 40));
}

#[tokio::test]
async fn an_access_time_is_nothing_that_a_journal_has_missed_and_a_late_write_is() {
    let mut cutover = Cutover::of(&[("file", b"data")], |_| {}).await;
    let accessed = fs::FileTimes::new().set_accessed(std::time::UNIX_EPOCH);
    fs::File::open(cutover.volumes.source("file")).unwrap().set_times(accessed).unwrap();
    assert_eq!(cutover.pass(last_pass()).await.walked_because, None);
    let confirm = async || cutover.movers.sender.control().await.confirm(&cutover.last.checkpoint).await;
    assert_eq!(confirm().await, Ok(None));
    cutover.open("file").write_all_at(b"late", 0).unwrap();
    assert_eq!(confirm().await, Ok(Some("file".to_owned())));
}

#[tokio::test]
async fn what_a_journal_cannot_vouch_for_is_walked_for_and_the_reason_given() {
    let files =
        ["old/1", "old/2", "old/3", "old/4", "old/5", "moved/file"].map(|name| (name, &b"old data"[..]));
    let link = |volumes: &Volumes, name: &str, link: &str| {
        fs::hard_link(volumes.source(name), volumes.source(link)).unwrap()
    };
    let mut removed = None;
    let mut cutover = Cutover::of(&files, |volumes| {
        link(volumes, "old/2", "twin");
        link(volumes, "old/3", "removed");
        removed = fs::File::options().write(true).open(volumes.source("removed")).ok();
        fs::remove_file(volumes.source("removed")).unwrap();
    })
    .await;
    let through_a_passing_link = |cutover: &Cutover, name, passing| {
        link(&cutover.volumes, name, passing);
        cutover.open(passing).write_all_at(b"new", 0).unwrap();
        fs::remove_file(cutover.volumes.source(passing)).unwrap();
    };
    type Change<'a> = &'a dyn Fn(&Cutover);
    let cases: [(&str, Change); 5] = [
        ("passing came and went", &|cutover| through_a_passing_link(cutover, "old/1", "passing")),
        ("twin has changed, and has hard links", &|cutover| {
            cutover.open("twin").write_all_at(b"new", 0).unwrap()
        }),
        ("under the name removed", &|_| removed.as_ref().unwrap().write_all_at(b"new", 0).unwrap()),
        ("directory new was made", &|cutover| {
            fs::create_dir(cutover.volumes.source("new")).unwrap();
            through_a_passing_link(cutover, "old/4", "new/passing");
        }),
        ("directory moved was made or moved", &|cutover| {
            fs::rename(cutover.volumes.source("moved"), cutover.volumes.source("old/moved")).unwrap();
        }),
    ];
    for (reason, change) in cases {
        change(&cutover);
        let given = cutover.finish(reason).await.unwrap_or_default();
        assert!(given.contains(reason), "{given:?} lacks {reason:?}");
        cutover.pass(warm_pass()).await;
    }
}

#[tokio::test]
async fn a_write_through_a_name_that_another_file_has_taken_is_found() {
    let volumes = Volumes::with(&[("log", b"first")]);
    let mut rotated = fs::File::options().append(true).open(volumes.source("log")).unwrap();
    fs::hard_link(volumes.source("log"), volumes.source("log.1")).unwrap();
    fs::remove_file(volumes.source("log")).unwrap();
    let mut current = fs::File::create(volumes.source("log")).unwrap();
    sleep(Duration::from_millis(2100)).await;
    let mut cutover = Cutover::warm(volumes, Budget::within(256 * MIB)).await;
    [&mut rotated, &mut current].into_iter().for_each(|log| log.write_all(b"last").unwrap());
    assert_eq!(cutover.finish("").await, None);
}

#[tokio::test]
async fn a_mover_keeps_within_its_budget_and_says_so() {
    let ample = Budget::within(256 * MIB);
    let deep = "d/".repeat(120) + "file";
    for (budget, name, reason) in [
        (Budget { watches: 2, ..ample }, "a/b/file", "a journal's 2 watches"),
        (Budget { index: 1000, ..ample }, "a/b/file", "does not fit in a mover's memory"),
        (ample, &deep, "nested more than 100 deep"),
        (Budget { watches: 2, ..ample }, &deep[44..], "a journal's 2 watches"),
    ] {
        let mut cutover = Cutover::warm(Volumes::with(&[(name, b"old")]), budget).await;
        fs::write(cutover.volumes.source(name), "new").unwrap();
        let given = cutover.finish(reason).await.unwrap_or_default();
        assert!(given.contains(reason), "{given:?} lacks {reason:?}");
    }
}

#[tokio::test]
async fn more_changes_than_the_kernel_queues_lose_nothing() {
    let mut cutover =
        Cutover::warm(Volumes::with(&[("a", b"a"), ("b", b"b")]), Budget::within(256 * MIB)).await;
    let files = [cutover.open("a"), cutover.open("b")];
    (0..60_000_u64).for_each(|turn| files[turn as usize % 2].write_all_at(&turn.to_le_bytes(), 0).unwrap());
    cutover.finish("").await;
}

#[tokio::test]
async fn a_destination_that_was_touched_or_a_mover_that_is_new_has_everything_walked() {
    let mut cutover = Cutover::of(&[("file", b"data")], |_| {}).await;
    fs::write(cutover.volumes.destination("file"), "DATA").unwrap();
    assert_eq!(cutover.finish("touched").await.unwrap(), memory::Doubt::Destination.to_string());

    cutover.pass(warm_pass()).await;
    cutover.movers = cutover.volumes.movers();
    fs::write(cutover.volumes.source("file"), "news").unwrap();
    assert_eq!(cutover.finish("restarted").await.unwrap(), memory::Doubt::Unremembered.to_string());
}

#[tokio::test]
async fn a_file_that_is_deleted_from_the_destination_before_a_commit_comes_back() {
    let mut cutover = Cutover::of(&[("d/file", b"data")], |_| {}).await;
    let staged = cutover.pass(PassRequest { stage: true, ..warm_pass() }).await.checkpoint.clone();
    fs::remove_file(cutover.volumes.destination("d/file")).unwrap();
    cutover.last = cutover.movers.receiver.control().await.commit(&staged).await.unwrap();
    assert_eq!(cutover.finish("deleted").await.unwrap(), memory::Doubt::Destination.to_string());
}

#[test]
fn a_look_that_is_cut_short_is_not_built_on() {
    let volumes = Volumes::with(&[("file", b"data")]);
    let (volume, mut memory) =
        (volume::Volume::for_reading(&volumes.source("")).unwrap(), memory::Memory::new(Budget::within(MIB)));
    memory.begin_pass(Journalling::Keep);
    memory.walk(&volume, None, volume::Evidence::None, |_| Ok(())).unwrap();
    fs::write(volumes.source("file"), "news").unwrap();
    let look =
        memory::Look { trust: memory::Trust::Names, settled: Default::default(), takes_unsettled: false };
    assert!(memory.look(&volume, look, &stop_after(0)).is_err());
    assert!(memory.look(&volume, look, &|| Ok(())).unwrap().is_none());
}

#[tokio::test]
async fn a_pass_by_the_journal_vouches_for_no_later_time_than_the_one_before() {
    let mut cutover = Cutover::warm(Volumes::with(&[("file", b"old")]), Budget::within(256 * MIB)).await;
    let settled =
        |report: &PassReport| Checkpoint::decode(&report.checkpoint).unwrap().source.baseline.settled;
    let before = settled(&cutover.last);
    fs::write(cutover.volumes.source("file"), "new").unwrap();
    assert_eq!(cutover.finish("").await, None);
    assert_eq!(settled(&cutover.last), before);
}

#[tokio::test]
async fn a_large_file_is_patched_without_being_read_at_the_destination() {
    let volumes = Volumes::with(&[("large", &noise(9 * MIB)), ("elsewhere", b"")]);
    let mut cutover = Cutover::warm(volumes, Budget::within(256 * MIB)).await;
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..12 {
        let file = cutover.open("large");
        match round % 4 {
            0 => file.set_len(random.u64(5 << 20..12 << 20)).unwrap(),
            1 => volume::punch_hole(&file, 4096 * round..4096 * (round + 50)).unwrap(),
            _ => file.write_all_at(&noise(random.usize(1..9000)), random.u64(..13 << 20)).unwrap(),
        }
        let sent = cutover.pass(warm_pass()).await.progress.bytes_sent;
        assert!(sent <= 3 * 8192, "round {round} sent {sent}");
        cutover.volumes.assert_equal(round);
    }

    let copy = fs::File::open(cutover.volumes.destination("large")).unwrap();
    let watcher = rustix::fs::inotify::init(rustix::fs::inotify::CreateFlags::NONBLOCK).unwrap();
    let handle = format!("/proc/self/fd/{}", std::os::fd::AsRawFd::as_raw_fd(&copy));
    rustix::fs::inotify::add_watch(&watcher, handle, rustix::fs::inotify::WatchFlags::ACCESS).unwrap();
    cutover.open("large").write_all_at(b"page", 1 << 20).unwrap();
    assert_eq!(cutover.pass(last_pass()).await.progress.bytes_sent, 8192);
    assert_eq!(rustix::io::ioctl_fionread(&watcher), Ok(0), "the destination's file was read");
    cutover.volumes.assert_equal("at the end");
}

/// Writers run through each warm pass and after it. They have all stopped by the last.
#[tokio::test]
async fn random_work_by_several_writers_always_arrives() {
    let mut cutover =
        Cutover::warm(Volumes::with(&[("anchor", b"never empty")]), Budget::within(256 * MIB)).await;
    let (mut random, mut by_journal) = (fastrand::Rng::with_seed(21), 0);
    for round in 0..120 {
        let (root, stage) = (cutover.volumes.source(""), random.bool());
        let mut writers = |most| {
            let start = |_| {
                let (root, mut random) = (root.clone(), random.fork());
                std::thread::spawn(move || {
                    for _ in 0..random.usize(..most) {
                        mutate(&root, &mut random, 1);
                        std::thread::sleep(Duration::from_micros(random.u64(..500)));
                    }
                })
            };
            Vec::from_iter((0..3).map(start))
        };
        let during = writers(if round % 2 == 0 { 40 } else { 1 });
        cutover.pass(PassRequest { stage, ..warm_pass() }).await;
        during.into_iter().chain(writers(5)).for_each(|writer| writer.join().unwrap());

        let report = cutover.pass(PassRequest { stage, ..last_pass() }).await;
        by_journal += usize::from(report.walked_because.is_none());
        if stage {
            let checkpoint = report.checkpoint.clone();
            cutover.last = cutover.movers.receiver.control().await.commit(&checkpoint).await.unwrap();
        }
        cutover.volumes.assert_equal(format_args!("round {round}"));
        cutover.assert_recorded(&format!("round {round}")).await;
    }
    assert!((10..110).contains(&by_journal), "{by_journal} passes went by the journal");
}
