//! Joins the movers' data ports through the daemon. Their TLS runs inside it.

use std::net::IpAddr;
use std::time::Duration;

use tokio::io::copy_bidirectional_with_sizes;
use tokio::net::TcpStream;
use tokio::time::timeout;
use tokio_util::either::Either;
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use super::pair::Movers;
use super::pod::MoverPod;
use crate::cluster::PortStream;
use crate::mover::DATA_PORT;
use crate::supervision::Result;

const BUFFER: usize = 256 << 10;
/// Ample within one cluster. A network policy that drops the attempt costs each pass this much.
const NEIGHBOURLY: Duration = Duration::from_millis(250);

/// Carries data until it is dropped. If it breaks, the sender says so.
pub async fn open(movers: &Movers) -> Result<AbortOnDropHandle<()>> {
    let (mut near, mut far) = tokio::try_join!(reach_sender(movers), forward(&movers.receiver))?;
    // Off the actors' thread.
    Ok(AbortOnDropHandle::new(tokio::spawn(async move {
        let _ = copy_bidirectional_with_sizes(&mut near, &mut far, BUFFER, BUFFER).await;
    })))
}

/// The sender is in the daemon's own cluster, whose API server can usually be spared the data.
async fn reach_sender(movers: &Movers) -> Result<Either<TcpStream, PortStream>> {
    // From outside the cluster, a pod's address may be somebody else's.
    if let Some(address) =
        movers.senders_pod.text("/status/podIP").parse().ok().filter(|_| movers.sender.cluster.is_around_us())
    {
        match timeout(NEIGHBOURLY, dial(address)).await {
            Ok(Ok(stream)) => return Ok(Either::Left(stream)),
            _ => debug!(%address, "the sender cannot be dialled, so its port will be forwarded"),
        }
    }
    forward(&movers.sender).await.map(Either::Right)
}

/// A mesh's proxy accepts any connection, so it counts only once the sender has begun its handshake.
async fn dial(address: IpAddr) -> std::io::Result<TcpStream> {
    let stream = TcpStream::connect((address, DATA_PORT)).await?;
    stream.set_nodelay(true)?;
    match stream.peek(&mut [0]).await? {
        0 => Err(std::io::ErrorKind::UnexpectedEof.into()),
        _ => Ok(stream),
    }
}

async fn forward(end: &MoverPod) -> Result<PortStream> {
    end.cluster.connect_to_port_in_bulk(&end.pod, DATA_PORT).await.map_err(MoverPod::lost)
}
