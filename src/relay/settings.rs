//! What a relay is told. A bridge stores this, so it is a public format.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Settings {
    pub role: Role,
    pub ports: Vec<Port>,
    /// For an exit: addresses, or names within its first search domain. For an entrance: where local calls go, if
    /// anywhere.
    pub targets: Vec<String>,
    pub link: Link,
    pub own_ports: OwnPorts,
    /// How many processes the entrance has.
    pub entrances: usize,
    pub order: Order,
    /// How long a call may wait.
    #[serde(with = "humantime_serde")]
    pub hold: Duration,
    #[serde(with = "humantime_serde")]
    pub certificate_lifetime: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Role {
    Entrance,
    Exit,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Port {
    /// At the entrance, and at its local target.
    pub listen: u16,
    /// At the exit's targets.
    pub dial: u16,
}

/// How this end comes by its links.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Link {
    Dial(Vec<String>),
    Listen,
    /// A third party joins the two ends' loopback ports.
    Carried,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct OwnPorts {
    pub link: u16,
    pub control: u16,
    pub health: u16,
}

/// Orders come both through a file and through the control port, so the higher number wins.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Order {
    pub number: u64,
    pub calls: Calls,
}

/// What an entrance does with a new call.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Calls {
    Local,
    Hold,
    Forward,
}

impl Settings {
    pub fn read(path: &Path) -> io::Result<Self> {
        let read = || Ok::<_, io::Error>(serde_json::from_slice(&fs::read(path)?)?);
        read().map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
    }
}

impl OwnPorts {
    /// The first from 7470 that are not among `ports`.
    pub fn beside(ports: &[Port]) -> Self {
        let mut free = (7470..u16::MAX).filter(|number| ports.iter().all(|port| port.listen != *number));
        let [link, control, health] = std::array::from_fn(|_| free.next().unwrap_or_default());
        Self { link, control, health }
    }
}

impl Order {
    pub fn then(self, calls: Calls) -> Self {
        Self { number: self.number.saturating_add((calls != self.calls).into()), calls }
    }
}
