//! What is renamed at the source is renamed at the destination.

use std::io::Write;

use super::*;

const SIZE: usize = 100_000;

/// Gives the bytes that it takes to bring `change` across, for each way of making a pass.
async fn cost_of(names: &[&str], change: impl Fn(&Volumes)) -> Vec<u64> {
    let mut costs = Vec::new();
    for (remembers, stage) in [(true, false), (true, true), (false, false), (false, true)] {
        let contents: Vec<_> = (0..names.len()).map(|index| noise(SIZE + index)).collect();
        let volumes =
            Volumes::with(&Vec::from_iter(names.iter().copied().zip(contents.iter().map(Vec::as_slice))));
        let mut movers = volumes.movers();
        let first = movers.pass(movers.direct()).await.unwrap();
        change(&volumes);
        if !remembers {
            movers = volumes.movers();
        }
        let second = movers.pass(PassRequest { stage, ..movers.since(&first) }).await.unwrap();
        let third = movers.pass(PassRequest { stage, ..movers.since(&second) }).await.unwrap();
        if stage {
            movers.receiver.control().await.commit(&third.checkpoint).await.unwrap();
        }
        volumes.assert_equal(format_args!("remembers: {remembers}, staged: {stage}"));
        assert!(!volumes.destination(".drover-stage").exists());
        costs.push(second.progress.bytes_sent + third.progress.bytes_sent);
    }
    costs
}

fn rename(volumes: &Volumes, from: &str, to: &str) {
    fs::create_dir_all(volumes.source(to).parent().unwrap()).unwrap();
    fs::rename(volumes.source(from), volumes.source(to)).unwrap();
}

#[tokio::test]
async fn rotated_logs_cost_what_was_added_to_them() {
    let rotate = |volumes: &Volumes| {
        fs::File::options()
            .append(true)
            .open(volumes.source("logs/app"))
            .unwrap()
            .write_all(b"more")
            .unwrap();
        rename(volumes, "logs/app.1", "logs/app.2");
        rename(volumes, "logs/app", "logs/app.1");
        fs::write(volumes.source("logs/app"), "new").unwrap();
    };
    assert_eq!(cost_of(&["logs/app", "logs/app.1", "logs/app.2"], rotate).await, [7; 4]);
}

#[tokio::test]
async fn moved_and_swapped_folders_cost_what_changed_in_them() {
    let names = ["z/photos/1", "z/photos/2", "z/photos/deep/3", "blue/data", "green/data", "file"];
    let shuffle = |volumes: &Volumes| {
        rename(volumes, "z/photos", "archive/2026/photos");
        fs::write(volumes.source("archive/2026/photos/4"), "four").unwrap();
        rename(volumes, "file", "archive/file");
        for (from, to) in [("blue/data", "spare"), ("green/data", "blue/data"), ("spare", "green/data")] {
            rename(volumes, from, to);
        }
    };
    assert_eq!(cost_of(&names, shuffle).await, [4; 4]);
}

#[tokio::test]
async fn a_file_that_only_looks_like_the_one_that_went_is_still_compared() {
    let mislead = |volumes: &Volumes| {
        let mtime = fs::metadata(volumes.source("one/data")).unwrap().modified().unwrap();
        let mut contents = fs::read(volumes.source("one/data")).unwrap();
        contents[50_000] ^= 1;
        fs::write(volumes.source("one/data"), contents).unwrap();
        fs::File::open(volumes.source("one/data")).unwrap().set_modified(mtime).unwrap();
        rename(volumes, "one", "two");
    };
    assert_eq!(cost_of(&["one/data"], mislead).await, [8192; 4]);
}
