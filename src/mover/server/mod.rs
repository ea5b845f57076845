//! A long-lived mover: a data port for its peer, and a control port for the daemon.
//!
//! The control port asks for no credentials. It is bound to loopback, so reaching it takes the
//! right to forward ports to the mover's pod.

mod activity;
mod blocking;
mod receiver;
mod sender;
mod session;
mod turn;

use std::net::{IpAddr, Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use tokio::net::TcpListener;
use tokio::select;
use tokio::sync::mpsc;
use tokio::task::JoinSet;

use self::activity::Activity;
use self::receiver::Receiver;
use self::sender::Sender;
use self::session::Mover;
use super::error::Context;
use super::keys::Tls;
use super::volume::Volume;
use super::{Budget, KeyFiles, Result, net, volume};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Sender,
    Receiver,
}

#[derive(Clone, Debug)]
pub struct ServerOptions {
    pub role: Role,
    /// A directory or a block device.
    pub path: PathBuf,
    pub keys: KeyFiles,
    /// `None` means every address.
    pub data_address: Option<IpAddr>,
    pub data_port: u16,
    pub control_port: u16,
    /// How long to go without a control connection or a transfer before ending.
    pub idle_exit: Duration,
    pub budget: Budget,
}

pub struct Server {
    options: ServerOptions,
    tls: Tls,
    data: TcpListener,
    control: TcpListener,
}

impl Server {
    /// Checks the volume and the keys, and starts to listen.
    pub fn bind(options: ServerOptions) -> Result<Self> {
        volume::raise_limits();
        Volume::for_reading(&options.path)?;
        let tls = match options.role {
            Role::Sender => options.keys.for_sender()?,
            Role::Receiver => options.keys.for_receiver()?,
        };
        let data = net::listen(options.data_address, options.data_port)?;
        let control = net::listen(Some(Ipv4Addr::LOCALHOST.into()), options.control_port)?;
        Ok(Self { options, tls, data, control })
    }

    pub fn data_address(&self) -> Result<SocketAddr> {
        self.data.local_addr().doing("find", "the data port")
    }

    pub fn control_address(&self) -> Result<SocketAddr> {
        self.control.local_addr().doing("find", "the control port")
    }

    /// Serves until it has been idle for long enough. Dropping the future stops all its work.
    pub async fn run(self) {
        let Self { options: ServerOptions { role, path, idle_exit, budget, .. }, tls, data, control } = self;
        let activity = Activity::default();
        let (admitted, peers) = mpsc::channel(4);
        let mut tasks = JoinSet::new();
        let mover = Arc::new(match role {
            Role::Sender => Mover::Sender(Sender::new(path, tls.clone(), peers, budget)),
            Role::Receiver => {
                let receiver = Arc::new(Receiver::new(path, tls.clone(), admitted.clone(), budget));
                tasks.spawn(Arc::clone(&receiver).serve(peers, activity.clone()));
                Mover::Receiver(receiver)
            }
        });
        let sessions = async {
            loop {
                let stream = net::accept(&control).await;
                while tasks.try_join_next().is_some() {}
                let (mover, busy) = (Arc::clone(&mover), activity.begin());
                tasks.spawn(async move {
                    let Err(ending) = session::serve(stream, mover, idle_exit).await;
                    tracing::debug!(%ending, "a control connection ended");
                    drop(busy);
                });
            }
        };
        select! {
            never = net::admit(data, tls, admitted) => match never {},
            () = sessions => {}
            () = activity.idle_for(idle_exit) => {}
        }
    }
}
