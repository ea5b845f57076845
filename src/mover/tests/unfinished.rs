//! Telling what an unfinished pass wrote from what somebody wrote after it.

use super::*;

/// Leaves `large` half written, and `early` whole.
async fn cut_short() -> (Volumes, Movers) {
    let volumes = Volumes::with(&[("dir/early", b"early"), ("large", &noise(8 * MIB))]);
    let movers = volumes.movers();
    let valve = Valve::before(movers.receiver.data, 2 * MIB).await;
    let (cut, ()) = tokio::join!(movers.pass(dialling(&[valve.address])), async {
        volumes.arriving("large").await;
        drop(valve);
    });
    assert!(cut.unwrap_err().is_transient());
    (volumes, movers)
}

#[tokio::test]
async fn any_write_after_an_unfinished_pass_is_noticed() {
    type Write = fn(&Path) -> std::io::Result<()>;
    let writes: [(Write, &str); 5] = [
        (|root| fs::write(root.join("dir/early"), "EARLY"), "dir/early"),
        (|root| fs::write(root.join("large"), "the very file that was under way"), "large"),
        (|root| fs::write(root.join("new"), ""), "new"),
        (|root| fs::remove_file(root.join("dir/early")), "dir"),
        (|root| fs::remove_file(root.join("large")), "."),
    ];
    for (write, path) in writes {
        let (volumes, movers) = cut_short().await;
        assert_eq!(movers.inspect(None).await, Contents::Unfinished);
        // File times advance by the kernel's tick.
        sleep(Duration::from_millis(20)).await;
        write(&volumes.destination("")).unwrap();
        assert_eq!(movers.inspect(None).await, Contents::Written { path: path.to_owned() });
    }
}

#[tokio::test]
async fn a_pass_whose_checkpoint_was_lost_is_still_recognised_until_it_is_tidied() {
    let volumes = Volumes::with(&[("file", b"first")]);
    let movers = volumes.movers();
    let first = movers.pass(movers.direct()).await.unwrap();
    fs::write(volumes.source("file"), "second").unwrap();
    let tomorrow = std::time::SystemTime::now() + Duration::from_secs(86_400);
    fs::File::open(volumes.source("file")).unwrap().set_modified(tomorrow).unwrap();
    let second = movers.pass(movers.since(&first)).await.unwrap();
    assert_eq!(movers.inspect(Some(&first.checkpoint)).await, Contents::Unfinished);

    movers.receiver.control().await.tidy().await.unwrap();
    assert_eq!(fs::read_dir(volumes.destination("")).unwrap().count(), 1);
    assert_eq!(movers.inspect(Some(&second.checkpoint)).await, Contents::Untouched);
}

#[tokio::test]
async fn a_commit_is_not_taken_up_over_later_work() {
    for steps in [0, 4] {
        let volumes = Volumes::with(&[("a", b"old"), ("b", b"old")]);
        let (movers, destination) = (volumes.movers(), volumes.destination(""));
        let last = movers.pass(movers.direct()).await.unwrap();
        tidy(&destination).unwrap();
        ["a", "b"].into_iter().for_each(|name| fs::write(volumes.source(name), "new").unwrap());
        let staged =
            movers.pass(PassRequest { stage: true, ..movers.since(&last) }).await.unwrap().checkpoint;
        commit(&destination, &staged, &stop_after(steps)).unwrap_err();
        assert_eq!(check_unwritten(&destination, &staged), Ok(()));

        sleep(Duration::from_millis(20)).await;
        fs::write(volumes.destination("b"), "precious").unwrap();
        assert_eq!(
            check_unwritten(&destination, &staged),
            Err(MoverError::WrittenSinceStaged { path: "b".into() })
        );
    }
}
