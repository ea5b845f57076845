//! The part of CSI that a resizer speaks: gRPC to a storage driver, over a Unix socket.

mod error;
mod messages;
mod socket;

pub use error::CallError;
pub use messages::{
    AccessMode, AccessType, Block, CapacityRange, ExpandReply, ExpandRequest, Mode, ModifyRequest, Mount,
    VolumeCapability,
};
pub use socket::Socket;
pub use tonic::Code;

use self::messages::{Capabilities, Empty, PluginInfo, ProbeReply};

const CONTROLLER_SERVICE: i32 = 1;
const CONTROLLER_EXPANDS: i32 = 9;
const SINGLE_NODE_MULTI_WRITER: i32 = 13;
const CONTROLLER_MODIFIES: i32 = 14;
const NODE_EXPANDS: i32 = 3;

/// A driver that has said what it is.
pub struct Driver {
    socket: Socket,
    pub name: String,
    pub modifies: bool,
    pub expansion: Option<Expansion>,
    /// Whether it knows the modes that set ReadWriteOncePod apart from ReadWriteOnce.
    pub counts_writers: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Expansion {
    Controller,
    NodeOnly,
}

impl Driver {
    /// Fails for as long as the driver is absent or not ready.
    pub async fn meet(socket: &Socket) -> Result<Self, CallError> {
        let probe: ProbeReply = socket.call("/csi.v1.Identity/Probe", Empty {}).await?;
        if probe.ready == Some(false) {
            return Err(CallError::new(Code::Unavailable, "the driver is not ready"));
        }
        let PluginInfo { name } = socket.call("/csi.v1.Identity/GetPluginInfo", Empty {}).await?;
        let ask = async |method| match socket.call::<_, Capabilities>(method, Empty {}).await {
            Err(error) if error.code == Code::Unimplemented => Ok(Capabilities::default()),
            answer => answer,
        };
        let mut controller = Capabilities::default();
        if ask("/csi.v1.Identity/GetPluginCapabilities").await?.has(CONTROLLER_SERVICE) {
            controller = ask("/csi.v1.Controller/ControllerGetCapabilities").await?;
        }
        let expansion = if controller.has(CONTROLLER_EXPANDS) {
            Some(Expansion::Controller)
        } else {
            ask("/csi.v1.Node/NodeGetCapabilities").await?.has(NODE_EXPANDS).then_some(Expansion::NodeOnly)
        };
        Ok(Self {
            socket: socket.clone(),
            name,
            modifies: controller.has(CONTROLLER_MODIFIES),
            expansion,
            counts_writers: controller.has(SINGLE_NODE_MULTI_WRITER),
        })
    }

    pub async fn modify(&self, request: ModifyRequest) -> Result<(), CallError> {
        let secrets = request.secrets.clone();
        let reply = self.socket.call("/csi.v1.Controller/ControllerModifyVolume", request).await;
        reply.map(|Empty {}| ()).map_err(|error| error.without(secrets.values()))
    }

    pub async fn expand(&self, request: ExpandRequest) -> Result<ExpandReply, CallError> {
        let secrets = request.secrets.clone();
        let reply = self.socket.call("/csi.v1.Controller/ControllerExpandVolume", request).await;
        reply.map_err(|error| error.without(secrets.values()))
    }
}
