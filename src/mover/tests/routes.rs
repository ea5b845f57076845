//! How the movers find each other, and whom they turn away.

use futures::FutureExt;
use tokio::io::{AsyncWriteExt, copy_bidirectional, duplex};

use super::*;

async fn tunnel(movers: &Movers) -> AbortOnDropHandle<()> {
    let mut sender = TcpStream::connect(movers.sender.data).await.unwrap();
    let mut receiver = TcpStream::connect(movers.receiver.data).await.unwrap();
    spawn(async move { _ = copy_bidirectional(&mut sender, &mut receiver).await })
}

#[tokio::test]
async fn a_tunnel_may_come_before_or_after_the_command() {
    let volumes = Volumes::with(&[("file", b"data")]);
    let movers = volumes.movers();
    let _early = tunnel(&movers).await;
    sleep(Duration::from_millis(200)).await;
    assert_eq!(movers.pass(PassRequest::default()).await.unwrap().progress.bytes_sent, 4);

    let abandoned = tunnel(&movers).await;
    sleep(Duration::from_millis(200)).await;
    drop(abandoned);
    let late = sleep(Duration::from_millis(200)).then(|()| tunnel(&movers));
    let (second, _late) = tokio::join!(movers.pass(PassRequest::default()), late);
    assert_eq!(second.unwrap().progress.bytes_sent, 0);
    volumes.assert_copied("file");
}

#[tokio::test]
async fn the_receiver_may_dial_instead() {
    let volumes = Volumes::with(&[("file", b"data")]);
    let movers = volumes.movers();
    movers.receiver.control().await.dial(vec![movers.sender.data.to_string()]).await.unwrap();
    movers.pass(PassRequest::default()).await.unwrap();
    volumes.assert_copied("file");
}

#[tokio::test]
async fn dialling_finds_the_receiver_among_wrong_and_repeated_addresses() {
    let volumes = Volumes::with(&[("file", &noise(MIB))]);
    let (movers, other_transfer) = (volumes.movers(), volumes.movers());
    let mute = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let right = movers.receiver.data;
    let addresses = [mute.local_addr().unwrap(), other_transfer.receiver.data, right, right, right];
    movers.pass(dialling(&addresses)).await.unwrap();
    volumes.assert_copied("file");
}

#[tokio::test]
async fn another_transfers_receiver_is_unreachable() {
    let volumes = Volumes::with(&[("file", b"data")]);
    let (movers, other_transfer) = (volumes.movers(), volumes.movers());
    let error = movers.pass(other_transfer.direct()).await.unwrap_err();
    assert!(error.is_unreachable() && error.is_transient());
    assert!(error.to_string().contains(&other_transfer.receiver.data.to_string()), "{error}");
}

#[tokio::test]
async fn a_sender_with_another_key_is_refused() {
    let volumes = Volumes::with(&[("file", b"data")]);
    let (keys, other) = (TransferKeys::generate().unwrap(), TransferKeys::generate().unwrap());
    let mut files = other.sender.files();
    files.insert("peer.crt", keys.sender.files()["peer.crt"].clone());
    files.iter().for_each(|(name, pem)| fs::write(volumes.0.path().join(name), pem).unwrap());
    let movers = Movers {
        sender: Mover::start(
            Role::Sender,
            &volumes.source(""),
            KeyFiles::read(volumes.0.path()).unwrap(),
            Budget::default(),
        ),
        receiver: Mover::start(Role::Receiver, &volumes.destination(""), keys.receiver, Budget::default()),
    };
    movers.pass(movers.direct()).await.unwrap_err();
    assert_eq!(movers.inspect(None).await, Contents::Empty);
}

#[tokio::test]
async fn silent_and_garbled_connections_do_not_keep_the_peer_out() {
    let volumes = Volumes::with(&[("file", b"data")]);
    let movers = volumes.movers();
    let mut strangers = Vec::new();
    for port in [movers.sender.data, movers.receiver.data] {
        for _ in 0..300 {
            strangers.push(TcpStream::connect(port).await.unwrap());
        }
        TcpStream::connect(port).await.unwrap().write_all(b"GET / HTTP/1.1\r\n\r\n").await.unwrap();
    }
    let _tunnel = tunnel(&movers).await;
    movers.pass(PassRequest::default()).await.unwrap();
    volumes.assert_copied("file");
}

#[tokio::test]
async fn another_version_is_refused_for_good() {
    let (near, mut far) = duplex(64);
    far.write_all(b"DROVER/C\x00\x63").await.unwrap();
    let error = Control::open(near).await.err().unwrap();
    assert_eq!(error, MoverError::Version { ours: 5, theirs: 99 });
    assert!(!error.is_transient() && error.to_string().contains("the daemon's own image"));
}

#[tokio::test(start_paused = true)]
async fn a_silent_mover_is_a_transient_failure() {
    let (near, _far) = duplex(64);
    assert!(Control::open(near).await.err().unwrap().is_transient());

    let (near, mut far) = duplex(64);
    far.write_all(b"DROVER/C\x00\x05").await.unwrap();
    let mut control = Control::open(near).await.unwrap();
    assert!(control.inspect(None).await.unwrap_err().is_transient());
}
