//! The two ends of a bridge, as processes. An *entrance* takes a Service's calls, and an *exit* makes them again
//! where that Service really is. A [link](link) between the two carries one call at a time.

mod control;
mod entrance;
mod exit;
mod keys;
mod link;
mod pump;
mod read_ahead;
mod settings;
mod spares;
mod tally;
mod target;
#[cfg(test)]
mod tests;

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

pub use self::control::{Report, Request, ask};
use self::entrance::Entrance;
use self::exit::Exit;
pub use self::keys::KeyFiles;
use self::keys::Keys;
pub use self::settings::{Calls, Link, Order, OwnPorts, Port, Role, Settings};
use self::tally::Tally;

pub struct Options {
    pub settings: PathBuf,
    pub keys: PathBuf,
    /// For an entrance that stands in for one pod: which of the targets that is.
    pub target: u16,
    /// Where to listen, if not everywhere.
    pub address: Option<IpAddr>,
}

/// Takes calls until `closing` resolves, and returns once the last has ended.
pub async fn run(options: Options, closing: impl Future<Output = ()>) -> io::Result<()> {
    let (settings, files) = (Settings::read(&options.settings)?, getrlimit(Resource::Nofile));
    setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files })?;
    let keys = Keys::new(KeyFiles::read(&options.keys)?, settings.role, settings.certificate_lifetime)?;
    let (own, tally) = (settings.own_ports, Arc::new(Tally::new()));
    let control = link::listen(Some(Ipv4Addr::LOCALHOST.into()), own.control)?;
    let links = match settings.link {
        Link::Dial(_) => None,
        Link::Listen => Some(link::listen(options.address, own.link)?),
        Link::Carried => Some(link::listen(Some(Ipv4Addr::LOCALHOST.into()), own.link)?),
    };
    // The kubelet takes this for readiness, so it comes last.
    let health = || link::listen(options.address, own.health).map(|port| link::accept_each(port, drop));
    match settings.role {
        Role::Entrance => {
            let doors = settings.ports.iter().map(|port| link::listen(options.address, port.listen));
            let (doors, health) = (doors.collect::<io::Result<_>>()?, health()?);
            let entrance = Arc::new(Entrance::new(settings, options.target, keys, tally.clone()));
            tokio::select! {
                () = serve_until(entrance.clone().take_calls(doors), closing, &tally) => {}
                () = entrance.keep_linked(links) => {}
                () = entrance.follow(&options.settings) => {}
                () = control::serve(control, tally.clone(), Some(entrance.clone())) => {}
                () = health => {}
            }
        }
        Role::Exit => {
            let (exit, health) = (Arc::new(Exit::new(settings, keys, tally.clone())), health()?);
            tokio::select! {
                () = serve_until(exit.serve(links), closing, &tally) => {}
                () = control::serve(control, tally.clone(), None) => {}
                () = health => {}
            }
        }
    }
    Ok(())
}

async fn serve_until(serve: impl Future<Output = ()>, closing: impl Future<Output = ()>, tally: &Tally) {
    tokio::select! {
        () = serve => {}
        () = closing => {}
    }
    while !tally.is_idle() {
        tokio::time::sleep(Duration::from_millis(200)).await;
    }
}
