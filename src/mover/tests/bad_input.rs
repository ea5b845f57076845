//! A receiver stays inside its volume and within its memory, whatever its sender says.

use std::os::unix::fs::symlink;

use tokio::io::duplex;

use super::*;
use crate::mover::volume::VolumePath;
use crate::mover::wire::{Change, Frame, FrameWriter, Inbox, Lane, Link, Offer, Outbox, Request, Side};

fn path(text: &str) -> VolumePath {
    VolumePath::parse(text.into()).unwrap()
}

fn tree() -> Offer {
    Offer::Tree { baseline: Default::default(), may_erase: true, waives_ownership: false }
}

/// Sends a receiver these messages, and returns the error that it answers with.
async fn refusal(destination: PathBuf, offers: Vec<Offer>, changes: Vec<Change>) -> MoverError {
    let (near, far) = duplex(MIB);
    let cancel = CancellationToken::new();
    let sender = Link::run(near, Side::Sender { bytes_per_second: None }, &cancel, move |link| {
        offers.iter().try_for_each(|offer| Outbox::new(link).send_now(offer))?;
        changes.iter().try_for_each(|change| Outbox::new(link).send_now(change))?;
        Inbox::<Request>::new(link).receive()
    });
    let both = async { tokio::join!(sender, receive::pass(far, destination, Default::default(), &cancel)) };
    tokio::time::timeout(Duration::from_secs(60), both).await.expect("an answer").0.unwrap_err()
}

#[tokio::test]
async fn no_change_follows_a_link_out_of_the_volume() {
    let volumes = Volumes::with(&[("outside", b"untouched")]);
    symlink(volumes.source(""), volumes.destination("to-directory")).unwrap();
    symlink(volumes.source("outside"), volumes.destination("to-file")).unwrap();
    for change in [
        Change::Create(path("to-directory/new")),
        Change::Create(path("to-file")),
        Change::Patch(path("to-directory/outside")),
        Change::Patch(path("to-file")),
        Change::Link { path: path("to-directory/new"), first: path("to-file") },
        Change::Link { path: path("stolen"), first: path("to-directory/outside") },
        Change::Gone(path("to-directory/outside")),
    ] {
        let changes = vec![change, Change::Data { offset: 0, len: 0 }, Change::PatchDevice];
        assert!(!refusal(volumes.destination(""), vec![tree()], changes).await.is_transient());
    }
    assert_eq!(fs::read(volumes.source("outside")).unwrap(), b"untouched");
    assert_eq!(fs::read_dir(volumes.source("")).unwrap().count(), 1);
    assert!(!volumes.destination("stolen").exists());
}

#[tokio::test]
async fn messages_out_of_turn_or_out_of_bounds_are_refused() {
    let volumes = Volumes::with(&[]);
    for (offers, changes) in [
        (vec![Offer::End], vec![]),
        (vec![Offer::Stage { layer: 0 }, Offer::Stage { layer: 0 }], vec![]),
        (vec![tree(), Offer::Enter(path("not/in/order"))], vec![]),
        (vec![tree(), Offer::Gone(VolumePath::ROOT)], vec![]),
        (vec![tree()], vec![Change::Hole(0..1)]),
        (vec![tree()], vec![Change::Create(path("file")), Change::Data { offset: 0, len: usize::MAX }]),
    ] {
        let error = refusal(volumes.destination(""), offers, changes).await;
        assert!(matches!(error, MoverError::Protocol(_)), "{error}");
    }
}

/// To storage that folds case, `A` after `a` is the same name twice.
#[tokio::test]
async fn a_name_that_collides_is_an_error_and_overwrites_nothing() {
    let volumes = Volumes::with(&[]);
    fs::write(volumes.destination("name"), "first").unwrap();
    let error =
        refusal(volumes.destination(""), vec![tree()], vec![Change::Create(path("name"))]).await.to_string();
    assert!(error.contains("cannot create name") && error.contains("only in case"), "{error}");
    assert_eq!(fs::read(volumes.destination("name")).unwrap(), b"first");
}

#[tokio::test]
async fn a_peer_cannot_send_past_its_window() {
    let (near, far) = duplex(8 * MIB);
    let mut writer = FrameWriter::new(near, None);
    for _ in 0..5 {
        writer
            .write(Frame::Batch { lane: Lane::Offers, compressed: false, payload: noise(MIB).into() })
            .await
            .unwrap();
    }
    let deaf_to_offers = |link: &Link| Inbox::<Change>::new(link).receive();
    let error = Link::run(far, Side::Receiver, &CancellationToken::new(), deaf_to_offers).await.unwrap_err();
    assert_eq!(error, MoverError::protocol("the peer overran its window"));
}
