//! Talking to running movers, and finding their data a way across.

use tracing::info;

use super::pair::Movers;
use super::pod::MoverPod;
use super::{route, tunnel};
use crate::api::{self, Listener, NetworkPath, Transport};
use crate::cluster::PortStream;
use crate::migration::claim::Claim;
use crate::mover::{
    CONTROL_PORT, Contents, Control, MoverError, PassReport, PassRequest, Progress, Route, Summary,
};
use crate::plan::overwrite_entry;
use crate::supervision::{Failure, Result};

/// Why a pass did not end.
pub enum PassError {
    /// The movers were never told to begin.
    BeforeStart(Failure),
    Mover(MoverError),
    /// This pod needs the volume on another node than the sender's.
    WantedElsewhere(String),
    /// The next attempt goes on from what has arrived.
    NewBandwidth,
}

impl From<Failure> for PassError {
    fn from(failure: Failure) -> Self {
        Self::BeforeStart(failure)
    }
}

pub async fn inspect(claim: &Claim, receiver: &MoverPod, checkpoint: Option<&str>) -> Result<Contents> {
    connect(claim, receiver).await?.inspect(checkpoint).await.map_err(|error| failure(claim, error))
}

pub async fn measure(claim: &Claim, sender: &MoverPod, enough: u64) -> Result<u64> {
    connect(claim, sender).await?.measure(enough).await.map_err(|error| failure(claim, error))
}

pub async fn commit(claim: &Claim, receiver: &MoverPod, checkpoint: &str) -> Result<PassReport> {
    connect(claim, receiver).await?.commit(checkpoint).await.map_err(|error| failure(claim, error))
}

pub async fn confirm(claim: &Claim, sender: &MoverPod, checkpoint: &str) -> Result<Option<String>> {
    connect(claim, sender).await?.confirm(checkpoint).await.map_err(|error| failure(claim, error))
}

pub async fn accept(claim: &Claim, receiver: &MoverPod) -> Result<String> {
    connect(claim, receiver).await?.accept().await.map_err(|error| failure(claim, error))
}

pub async fn discard(claim: &Claim, receiver: &MoverPod) -> Result<()> {
    connect(claim, receiver).await?.discard().await.map_err(|error| failure(claim, error))
}

pub async fn tidy(claim: &Claim, receiver: &MoverPod) -> Result<()> {
    connect(claim, receiver).await?.tidy().await.map_err(|error| failure(claim, error))
}

/// `known_path` is the way that an earlier pass found.
pub async fn pass(
    claim: &Claim,
    movers: &Movers,
    request: PassRequest,
    known_path: Option<NetworkPath>,
    mut on_progress: impl FnMut(Progress, NetworkPath),
) -> Result<PassReport, PassError> {
    let transport = claim.run.clusters.remote.pair.transport;
    let mut sender = connect(claim, &movers.sender).await?;
    let mut by = async |path, route| {
        let request = PassRequest { route, ..request.clone() };
        // Report a path only once there is progress, since it may yet turn out to be closed.
        let show = |progress| {
            if progress != Progress::default() {
                on_progress(progress, path);
            }
        };
        let report = sender.pass(request, show).await;
        report.inspect(|report| on_progress(report.progress, path))
    };
    if transport != Transport::Tunnel && known_path != Some(NetworkPath::Tunnel) {
        let route = match claim.run.clusters.remote.pair.direct.listener {
            Listener::Destination => Ok(Route::Dial(route::addresses(claim, &movers.receiver).await?)),
            Listener::Source => {
                let addresses = route::addresses(claim, &movers.sender).await?;
                connect(claim, &movers.receiver).await?.dial(addresses).await.map(|()| Route::Accept)
            }
        };
        match async { by(NetworkPath::Direct, route?).await }.await {
            Err(error) if error.is_unreachable() && transport == Transport::Auto => {
                info!(%error, "using the tunnel")
            }
            outcome => return outcome.map_err(PassError::Mover),
        }
    }
    let _tunnel = tunnel::open(movers).await?;
    by(NetworkPath::Tunnel, Route::Accept).await.map_err(PassError::Mover)
}

pub async fn connect(claim: &Claim, mover: &MoverPod) -> Result<Control<PortStream>> {
    let stream = mover.cluster.connect_to_port(&mover.pod, CONTROL_PORT).await.map_err(MoverPod::lost)?;
    Control::open(stream).await.map_err(|error| failure(claim, error))
}

pub fn contents(Summary { files, bytes, digest }: Summary) -> api::Contents {
    api::Contents { count: files, bytes, digest }
}

pub fn failure(claim: &Claim, error: MoverError) -> Failure {
    match error {
        MoverError::EmptySource => {
            let entry = overwrite_entry(&claim.item.target);
            Failure::permanent(format!("{error}, or add {entry} to spec.overwriteStarted"))
        }
        error if error.is_transient() => Failure::transient(error),
        error => Failure::permanent(error),
    }
}
