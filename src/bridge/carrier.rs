//! A bridge's tunnel: joins its relays' link ports through the two API servers. Their TLS runs inside it.

use std::cell::{Cell, RefCell};
use std::collections::HashMap;
use std::rc::Rc;
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt, copy_bidirectional};
use tokio::time::sleep;
use tokio_util::task::AbortOnDropHandle;
use tracing::debug;

use super::end::End;
use crate::api::{Kind, ObjectRef, keys};
use crate::cluster::{Cluster, PortStream, Query};
use crate::supervision::{Failure, Result, spawn};

/// Connections that wait at each of the entrance's pods.
const LANES: usize = 4;
const RELIST: Duration = Duration::from_secs(3);
const PAUSE: Duration = Duration::from_millis(500);

struct Tunnel {
    near: Cluster,
    far: Cluster,
    port: u16,
    exits: RefCell<Vec<ObjectRef>>,
    turn: Cell<usize>,
}

/// The ends that need a tunnel.
pub fn tunnelled() -> Query {
    Query::all(&Kind::CONFIG_MAP).labelled(keys::TUNNELLED)
}

/// `end` is on `cluster`. Fails if the other end is not on `other`, and otherwise never returns.
pub async fn carry(end: &End, cluster: &Cluster, other: &Cluster) -> Result<()> {
    let partner = end
        .other(other)
        .await?
        .ok_or_else(|| Failure::transient(format!("its other end is not on {}", other.name())))?;
    let [(entrance, near), (exit, far)] = if end.is_an_entrance() {
        [(end, cluster), (&partner, other)]
    } else {
        [(&partner, other), (end, cluster)]
    };
    let (exits, turn) = Default::default();
    let tunnel = Rc::new(Tunnel {
        near: near.once(),
        far: far.once(),
        port: exit.settings.own_ports.link,
        exits,
        turn,
    });
    let mut lanes: HashMap<String, Vec<AbortOnDropHandle<()>>> = HashMap::new();
    loop {
        let (entrances, exits) = tokio::try_join!(entrance.running_pods(near), exit.running_pods(far))?;
        tunnel.exits.replace(
            exits.iter().filter(|pod| !pod.is_terminating()).map(|pod| pod.reference(&Kind::POD)).collect(),
        );
        lanes.retain(|uid, _| entrances.iter().any(|pod| pod.uid() == uid));
        for pod in &entrances {
            let open = |_| AbortOnDropHandle::new(spawn(tunnel.clone().keep_lane(pod.reference(&Kind::POD))));
            lanes.entry(pod.uid().to_owned()).or_insert_with(|| (0..LANES).map(open).collect());
        }
        sleep(RELIST).await;
    }
}

impl Tunnel {
    async fn keep_lane(self: Rc<Self>, entrance: ObjectRef) {
        loop {
            if let Err(failure) = self.join_one(&entrance).await {
                debug!(%failure, "a bridge's tunnel has lost a link");
                sleep(PAUSE).await;
            }
        }
    }

    /// An entrance speaks first, and only when it wants a link.
    async fn join_one(&self, entrance: &ObjectRef) -> Result<()> {
        let mut near = self.near.connect_to_port_in_bulk(entrance, self.port).await?;
        let first = near.read_u8().await.map_err(Failure::transient)?;
        let mut far = self.reach_exit().await?;
        // Off the actors' thread.
        tokio::spawn(async move {
            far.write_u8(first).await?;
            copy_bidirectional(&mut near, &mut far).await
        });
        Ok(())
    }

    async fn reach_exit(&self) -> Result<PortStream> {
        let turn = self.turn.replace(self.turn.get().wrapping_add(1));
        let exit = self.exits.borrow().iter().cycle().nth(turn % 1024).cloned();
        Ok(self
            .far
            .connect_to_port_in_bulk(&exit.ok_or_else(|| Failure::transient("no exit runs"))?, self.port)
            .await?)
    }
}
