//! Talking to running movers, and finding their data a way across.

use tracing::info;

use super::claim::Volume;
use super::end::End;
use super::movers::Movers;
use super::{route, tunnel};
use crate::api::{Listener, NetworkPath, Transport};
use crate::cluster::PortStream;
use crate::mover::{CONTROL_PORT, Contents, Control, MoverError, PassReport, PassRequest, Progress, Route};
use crate::plan::overwrite_entry;
use crate::supervision::Failure;

/// Why a pass did not end.
pub enum Setback {
    /// The movers were never told to begin.
    BeforeStart(Failure),
    Mover(MoverError),
    /// This pod needs the volume on another node than the sender's.
    WantedElsewhere(String),
    /// The next attempt goes on from what has arrived.
    NewBandwidth,
}

impl From<Failure> for Setback {
    fn from(failure: Failure) -> Self {
        Self::BeforeStart(failure)
    }
}

pub async fn inspect(volume: &Volume, receiver: &End, checkpoint: Option<&str>) -> Result<Contents, Failure> {
    control(volume, receiver).await?.inspect(checkpoint).await.map_err(|error| failure(volume, error))
}

pub async fn measure(volume: &Volume, movers: &Movers<'_>, enough: u64) -> Result<u64, Failure> {
    control(volume, &movers.sender).await?.measure(enough).await.map_err(|error| failure(volume, error))
}

pub async fn commit(volume: &Volume, receiver: &End, checkpoint: &str) -> Result<PassReport, Failure> {
    control(volume, receiver).await?.commit(checkpoint).await.map_err(|error| failure(volume, error))
}

pub async fn confirm(volume: &Volume, sender: &End, checkpoint: &str) -> Result<Option<String>, Failure> {
    control(volume, sender).await?.confirm(checkpoint).await.map_err(|error| failure(volume, error))
}

pub async fn accept(volume: &Volume, receiver: &End) -> Result<String, Failure> {
    control(volume, receiver).await?.accept().await.map_err(|error| failure(volume, error))
}

pub async fn discard(volume: &Volume, receiver: &End) -> Result<(), Failure> {
    control(volume, receiver).await?.discard().await.map_err(|error| failure(volume, error))
}

pub async fn tidy(volume: &Volume, receiver: &End) -> Result<(), Failure> {
    control(volume, receiver).await?.tidy().await.map_err(|error| failure(volume, error))
}

/// `known_path` is the way that an earlier pass found.
pub async fn pass(
    volume: &Volume,
    movers: &Movers<'_>,
    request: PassRequest,
    known_path: Option<NetworkPath>,
    on_progress: impl Fn(Progress, NetworkPath),
) -> Result<PassReport, Setback> {
    let transport = volume.run.destination.pair.transport;
    let mut sender = control(volume, &movers.sender).await?;
    let mut by = async |path, route| {
        let request = PassRequest { route, ..request.clone() };
        // Until something has happened, this path may yet turn out to be closed.
        let show = |progress| {
            if progress != Progress::default() {
                on_progress(progress, path);
            }
        };
        sender.pass(request, show).await.inspect(|report| on_progress(report.progress, path))
    };
    if transport != Transport::Tunnel && known_path != Some(NetworkPath::Tunnel) {
        let addresses = route::addresses(volume, movers.listener()).await?;
        let route = match volume.run.destination.pair.direct.listener {
            Listener::Destination => Ok(Route::Dial(addresses)),
            Listener::Source => {
                control(volume, &movers.receiver).await?.dial(addresses).await.map(|()| Route::Accept)
            }
        };
        match async { by(NetworkPath::Direct, route?).await }.await {
            Err(error) if error.is_unreachable() && transport == Transport::Auto => {
                info!(%error, "using the tunnel")
            }
            outcome => return outcome.map_err(Setback::Mover),
        }
    }
    let _tunnel = tunnel::open(movers).await?;
    by(NetworkPath::Tunnel, Route::Accept).await.map_err(Setback::Mover)
}

async fn control(volume: &Volume, end: &End) -> Result<Control<PortStream>, Failure> {
    let stream = end.cluster.connect_to_port(&end.pod, CONTROL_PORT).await.map_err(End::lost)?;
    Control::open(stream).await.map_err(|error| failure(volume, error))
}

pub fn failure(volume: &Volume, error: MoverError) -> Failure {
    match error {
        MoverError::EmptySource => {
            let entry = overwrite_entry(&volume.claim.target);
            Failure::permanent(format!("{error}, or add {entry} to spec.overwriteStarted"))
        }
        error if error.is_transient() => Failure::transient(error),
        error => Failure::permanent(error),
    }
}
