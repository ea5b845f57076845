//! Both ends in one process, over loopback.

use std::net::SocketAddr;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::mpsc;
use tokio::time::sleep;
use tokio_util::sync::{CancellationToken, DropGuard};

use super::*;

const PORT: Port = Port { listen: 7400, dial: 7401 };

struct Relay {
    settings: Settings,
    files: tempfile::TempDir,
    address: IpAddr,
    running: Option<DropGuard>,
}

/// Each test has an address of its own. Control ports are on 127.0.0.1, so those are found free.
fn pair(dialler: Role, edit: impl Fn(&mut Settings)) -> [Relay; 2] {
    static NEXT: AtomicU8 = AtomicU8::new(1);
    let process = std::process::id().to_le_bytes();
    let address = IpAddr::from([127, process[0] | 1, process[1], NEXT.fetch_add(1, Relaxed)]);
    let free = || std::net::TcpListener::bind("127.0.0.1:0").unwrap().local_addr().unwrap().port();
    let (mut keys, link) = (KeyFiles::generate().unwrap().into_iter(), 7402);
    [Role::Entrance, Role::Exit].map(|role| {
        let mut settings = Settings {
            role,
            ports: vec![PORT],
            targets: vec![if role == Role::Exit { address.to_string() } else { "127.0.0.0".into() }],
            link: if role == dialler {
                Link::Dial(vec![format!("{address}:1"), format!("{address}:{link}")])
            } else {
                Link::Listen
            },
            own_ports: OwnPorts { link, control: free(), health: 7403 + role as u16 },
            entrances: 1,
            order: Order { number: 1, calls: Calls::Forward },
            hold: Duration::from_secs(60),
            certificate_lifetime: Duration::from_secs(3600),
        };
        edit(&mut settings);
        let relay = Relay { settings, files: tempfile::tempdir().unwrap(), address, running: None };
        relay.store(&keys.next().unwrap());
        relay
    })
}

impl Relay {
    fn store(&self, keys: &KeyFiles) {
        for (name, text) in
            keys.files().into_iter().chain([("relay.json", &*serde_json::to_string(&self.settings).unwrap())])
        {
            std::fs::write(self.files.path().join(name), text).unwrap();
        }
    }

    async fn start(&mut self) {
        let (keys, closing) = (self.files.path().to_owned(), CancellationToken::new());
        let options =
            Options { settings: keys.join("relay.json"), keys, target: 0, address: Some(self.address) };
        let relay = run(options, closing.clone().cancelled_owned());
        tokio::task::spawn_local(async { relay.await.unwrap() });
        self.running = Some(closing.drop_guard());
        while TcpStream::connect((self.address, self.settings.own_ports.health)).await.is_err() {
            sleep(Duration::from_millis(5)).await;
        }
    }

    async fn ask(&self, request: Request) -> Report {
        ask(TcpStream::connect(("127.0.0.1", self.settings.own_ports.control)).await.unwrap(), request)
            .await
            .unwrap()
    }

    async fn until(&self, holds: impl Fn(&Report) -> bool) {
        while !holds(&self.ask(Request::Report).await) {
            sleep(Duration::from_millis(10)).await;
        }
    }

    async fn call(&self, words: Vec<u8>) -> io::Result<Vec<u8>> {
        let (mut socket, mut answer) = (TcpStream::connect((self.address, PORT.listen)).await?, Vec::new());
        socket.write_all(&words).await?;
        socket.shutdown().await?;
        socket.read_to_end(&mut answer).await.map(|_| answer)
    }
}

/// Answers each caller, once it has finished, with what it said, reversed. Gives all that it hears.
async fn serve(address: IpAddr) -> mpsc::UnboundedReceiver<Vec<u8>> {
    let (listener, (heard, hears)) =
        (TcpListener::bind(SocketAddr::new(address, PORT.dial)).await.unwrap(), mpsc::unbounded_channel());
    tokio::spawn(link::accept_each(listener, move |mut socket| {
        let heard = heard.clone();
        tokio::spawn(async move {
            let mut words = Vec::new();
            socket.read_to_end(&mut words).await?;
            let _ = heard.send(words.clone());
            words.reverse();
            socket.write_all(&words).await
        });
    }));
    hears
}

fn play(test: impl Future<Output = ()>) {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
    let test = async { tokio::time::timeout(Duration::from_secs(120), test).await.expect("it hangs") };
    tokio::task::LocalSet::new().block_on(&runtime, test);
}

#[test]
fn many_calls_cross_whole_whichever_end_dials() {
    for dialler in [Role::Entrance, Role::Exit] {
        play(async {
            let [mut entrance, mut exit] = pair(dialler, |_| ());
            let _hears = serve(exit.address).await;
            tokio::join!(entrance.start(), exit.start());
            let call = async |seed: u64| {
                let mut random = fastrand::Rng::with_seed(seed);
                let mut words = vec![0; random.usize(..1 << (seed % 21))];
                random.fill(&mut words);
                let answer = entrance.call(words.clone()).await.unwrap();
                assert!(answer.iter().rev().eq(&words), "seed {seed}");
            };
            futures::future::join_all((0..100).map(call)).await;
            entrance
                .until(|report| {
                    (report.counts.open, report.counts.total, report.counts.failed) == (0, 100, 0)
                })
                .await;
        });
    }
}

#[test]
fn calls_in_turn_share_links_and_one_that_breaks_off_leaves_nothing_for_the_next() {
    play(async {
        let [mut entrance, mut exit] = pair(Role::Entrance, |_| ());
        let _hears = serve(exit.address).await;
        tokio::join!(entrance.start(), exit.start());
        for number in 0..60_u8 {
            if number % 7 == 0 {
                let mut rude = TcpStream::connect((entrance.address, PORT.listen)).await.unwrap();
                rude.write_all(&[9; 100_000]).await.unwrap();
                pump::reset(rude);
            }
            assert_eq!(entrance.call(vec![number, 0]).await.unwrap(), [0, number]);
        }
    });
}

#[test]
fn a_call_waits_for_the_order_the_exit_and_the_target_and_one_that_was_given_up_never_arrives() {
    play(async {
        let [mut entrance, mut exit] = pair(Role::Entrance, |settings| settings.order.calls = Calls::Hold);
        entrance.start().await;
        let come_up = async {
            let mut impatient = TcpStream::connect((entrance.address, PORT.listen)).await.unwrap();
            impatient.write_all(b"impatient").await.unwrap();
            entrance.until(|report| report.counts.held == 2).await;
            sleep(Duration::from_secs(1)).await;
            drop(impatient);
            entrance.until(|report| report.counts.failed == 1).await;
            let forward = entrance.settings.order.then(Calls::Forward);
            entrance.ask(Request::Obey(forward)).await;
            assert_eq!(entrance.ask(Request::Obey(entrance.settings.order)).await.order, Some(forward));
            exit.start().await;
            exit.until(|report| report.counts.held == 1).await;
            entrance.until(|report| report.counts.unanswered == 1).await;
            serve(exit.address).await
        };
        let (answer, mut hears) = tokio::join!(entrance.call(b"patient".into()), come_up);
        assert_eq!((answer.unwrap(), hears.recv().await.unwrap()), (b"tneitap".into(), b"patient".into()));
        assert!(hears.is_empty());
    });
}

#[test]
fn a_call_is_reset_at_the_limit_and_so_is_one_to_a_port_that_the_exit_was_not_given() {
    let held = |settings: &mut Settings| {
        (settings.order.calls, settings.hold) = (Calls::Hold, Duration::from_millis(50))
    };
    let unknown = |settings: &mut Settings| settings.ports[0].listen += 100 * settings.role as u16;
    for edit in [&held as &dyn Fn(&mut Settings), &unknown] {
        play(async {
            let [mut entrance, mut exit] = pair(Role::Entrance, edit);
            let hears = serve(exit.address).await;
            tokio::join!(entrance.start(), exit.start());
            assert!(entrance.call(b"words".into()).await.is_err() && hears.is_empty());
            assert_eq!(entrance.ask(Request::Report).await.counts.failed, 1);
        });
    }
}

#[test]
fn neither_end_accepts_the_keys_of_another_bridge() {
    for impostor in [0, 1] {
        play(async {
            let mut ends = pair(Role::Entrance, |_| ());
            let other = &KeyFiles::generate().unwrap()[impostor];
            std::fs::write(ends[impostor].files.path().join("authority.key"), other.files()["authority.key"])
                .unwrap();
            let [entrance, exit] = &mut ends;
            exit.start().await;
            entrance.start().await;
            entrance
                .until(|report| report.counts.link_problem.as_ref().is_some_and(|it| !it.contains("refused")))
                .await;
            assert!(entrance.ask(Request::ProbeLink).await.problem.is_some());
        });
    }
}

#[test]
fn certificates_are_renewed_and_a_closing_exit_lets_its_calls_end() {
    play(async {
        let lifetime = Duration::from_secs(3);
        let [mut entrance, mut exit] =
            pair(Role::Entrance, |settings| settings.certificate_lifetime = lifetime);
        let _hears = serve(exit.address).await;
        tokio::join!(entrance.start(), exit.start());
        sleep(lifetime + Duration::from_secs(1)).await;
        // A probe uses a link up, and there are fewer spares.
        for _ in 0..10 {
            assert_eq!(entrance.ask(Request::ProbeLink).await.problem, None);
            assert_eq!(entrance.call(b"ab".into()).await.unwrap(), b"ba");
        }

        let (mut long, mut answer) =
            (TcpStream::connect((entrance.address, PORT.listen)).await.unwrap(), Vec::new());
        exit.until(|report| (report.counts.total, report.counts.held) == (11, 0)).await;
        exit.running = None;
        long.write_all(b"late").await.unwrap();
        long.shutdown().await.unwrap();
        long.read_to_end(&mut answer).await.unwrap();
        assert_eq!(answer, b"etal");
    });
}
