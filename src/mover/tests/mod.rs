//! Real movers on loopback, driven through [`Control`] as the daemon drives them.

mod bad_input;
mod devices;
mod inspection;
mod journal;
mod passes;
mod renames;
mod routes;
mod staging;
mod trees;
mod unfinished;
mod version_1;

use std::fs;
use std::net::{Ipv4Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tempfile::TempDir;
use tokio::io::{AsyncReadExt, copy};
use tokio::net::{TcpListener, TcpStream};
use tokio::select;
use tokio::time::sleep;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use self::trees::{describe, mutate};
use super::*;

const MIB: usize = 1024 * 1024;

struct Mover {
    data: SocketAddr,
    control: SocketAddr,
    _server: AbortOnDropHandle<()>,
}

impl Mover {
    fn start(role: Role, path: &Path, keys: KeyFiles, budget: Budget) -> Self {
        let server = Server::bind(ServerOptions {
            role,
            path: path.to_owned(),
            keys,
            data_address: Some(Ipv4Addr::LOCALHOST.into()),
            data_port: 0,
            control_port: 0,
            idle_exit: Duration::from_secs(3600),
            budget,
        })
        .unwrap();
        Self {
            data: server.data_address().unwrap(),
            control: server.control_address().unwrap(),
            _server: spawn(server.run()),
        }
    }

    async fn control(&self) -> Control<TcpStream> {
        Control::open(TcpStream::connect(self.control).await.unwrap()).await.unwrap()
    }
}

struct Movers {
    sender: Mover,
    receiver: Mover,
}

impl Movers {
    fn start(source: &Path, destination: &Path) -> Self {
        Self::within(Budget::within(256 * MIB), source, destination)
    }

    fn within(budget: Budget, source: &Path, destination: &Path) -> Self {
        let keys = TransferKeys::generate().unwrap();
        Self {
            sender: Mover::start(Role::Sender, source, keys.sender, budget),
            receiver: Mover::start(Role::Receiver, destination, keys.receiver, budget),
        }
    }

    fn direct(&self) -> PassRequest {
        dialling(&[self.receiver.data])
    }

    fn since(&self, last: &PassReport) -> PassRequest {
        PassRequest { checkpoint: Some(last.checkpoint.clone()), ..self.direct() }
    }

    async fn pass(&self, request: PassRequest) -> Result<PassReport> {
        self.sender.control().await.pass(request, |_| {}).await
    }

    async fn inspect(&self, checkpoint: Option<&str>) -> Contents {
        self.receiver.control().await.inspect(checkpoint).await.unwrap()
    }
}

/// A source and a destination directory.
struct Volumes(TempDir);

impl Volumes {
    fn with(files: &[(&str, &[u8])]) -> Self {
        let volumes = Self(TempDir::new().unwrap());
        fs::create_dir(volumes.source("")).unwrap();
        fs::create_dir(volumes.destination("")).unwrap();
        for (name, contents) in files {
            fs::create_dir_all(volumes.source(name).parent().unwrap()).unwrap();
            fs::write(volumes.source(name), contents).unwrap();
        }
        volumes
    }

    fn source(&self, name: &str) -> PathBuf {
        self.0.path().join("source").join(name)
    }

    fn destination(&self, name: &str) -> PathBuf {
        self.0.path().join("destination").join(name)
    }

    fn movers(&self) -> Movers {
        Movers::start(&self.source(""), &self.destination(""))
    }

    #[track_caller]
    fn assert_copied(&self, name: &str) {
        let same = fs::read(self.source(name)).unwrap() == fs::read(self.destination(name)).unwrap();
        assert!(same, "{name} differs");
    }

    /// Waits until a pass is part-way through a large file.
    async fn arriving(&self, name: &str) {
        while !fs::metadata(self.destination(name)).is_ok_and(|file| file.len() > 0) {
            sleep(Duration::from_millis(5)).await;
        }
    }
}

fn dialling(addresses: &[SocketAddr]) -> PassRequest {
    PassRequest {
        route: Route::Dial(addresses.iter().map(ToString::to_string).collect()),
        ..Default::default()
    }
}

/// A check that lets so many steps pass.
fn stop_after(steps: usize) -> impl Fn() -> Result<()> + Sync {
    let taken = AtomicUsize::new(0);
    move || if taken.fetch_add(1, Relaxed) < steps { Ok(()) } else { Err(MoverError::Replaced) }
}

fn noise(len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(len as u64).fill(&mut bytes);
    bytes
}

fn spawn<T: Send + 'static>(task: impl Future<Output = T> + Send + 'static) -> AbortOnDropHandle<T> {
    AbortOnDropHandle::new(tokio::spawn(task))
}

/// Forwards one connection, holding back everything past the first `allowance` bytes.
struct Valve {
    address: SocketAddr,
    open: CancellationToken,
    _forwarder: AbortOnDropHandle<()>,
}

impl Valve {
    async fn before(target: SocketAddr, allowance: usize) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, open) = (listener.local_addr().unwrap(), CancellationToken::new());
        let opened = open.clone().cancelled_owned();
        let forwarder = spawn(async move {
            let (mut near_in, mut near_out) = listener.accept().await.unwrap().0.into_split();
            let (mut far_in, mut far_out) = TcpStream::connect(target).await.unwrap().into_split();
            let forward = async {
                copy(&mut (&mut near_in).take(allowance as u64), &mut far_out).await?;
                opened.await;
                copy(&mut near_in, &mut far_out).await
            };
            select! { _ = forward => {}, _ = copy(&mut far_in, &mut near_out) => {} }
        });
        Self { address, open, _forwarder: forwarder }
    }

    fn open(&self) {
        self.open.cancel();
    }
}
