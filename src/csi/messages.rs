//! The messages of package `csi.v1`, with only the fields that Drover uses. Declaring them here
//! spares the build a protobuf compiler.

use std::collections::BTreeMap;

use prost::{Enumeration, Message, Oneof};

#[derive(Message)]
pub struct Empty {}

#[derive(Message)]
pub struct ProbeReply {
    /// A `BoolValue`. Absent means ready.
    #[prost(message, optional, tag = "1")]
    pub ready: Option<bool>,
}

#[derive(Message)]
pub struct PluginInfo {
    #[prost(string, tag = "1")]
    pub name: String,
}

/// The plugin, its controller and its node all answer in this shape, each with its own numbers.
#[derive(Message)]
pub struct Capabilities {
    #[prost(message, repeated, tag = "1")]
    all: Vec<Capability>,
}

#[derive(Message)]
struct Capability {
    #[prost(message, optional, tag = "1")]
    offer: Option<Offer>,
}

#[derive(Message)]
struct Offer {
    #[prost(int32, tag = "1")]
    number: i32,
}

impl Capabilities {
    pub fn has(&self, number: i32) -> bool {
        self.all.iter().flat_map(|capability| &capability.offer).any(|offer| offer.number == number)
    }
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct ModifyRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(btree_map = "string, string", tag = "2")]
    pub secrets: BTreeMap<String, String>,
    #[prost(btree_map = "string, string", tag = "3")]
    pub mutable_parameters: BTreeMap<String, String>,
}

#[derive(Message)]
#[prost(skip_debug)]
pub struct ExpandRequest {
    #[prost(string, tag = "1")]
    pub volume_id: String,
    #[prost(message, optional, tag = "2")]
    pub capacity_range: Option<CapacityRange>,
    #[prost(btree_map = "string, string", tag = "3")]
    pub secrets: BTreeMap<String, String>,
    #[prost(message, optional, tag = "4")]
    pub volume_capability: Option<VolumeCapability>,
}

#[derive(Message)]
pub struct ExpandReply {
    #[prost(int64, tag = "1")]
    pub capacity_bytes: i64,
    #[prost(bool, tag = "2")]
    pub node_expansion_required: bool,
}

#[derive(Message)]
pub struct CapacityRange {
    #[prost(int64, tag = "1")]
    pub required_bytes: i64,
}

#[derive(Message)]
pub struct VolumeCapability {
    #[prost(oneof = "AccessType", tags = "1, 2")]
    pub access_type: Option<AccessType>,
    #[prost(message, optional, tag = "3")]
    pub access_mode: Option<AccessMode>,
}

#[derive(Oneof)]
pub enum AccessType {
    #[prost(message, tag = "1")]
    Block(Block),
    #[prost(message, tag = "2")]
    Mount(Mount),
}

#[derive(Message)]
pub struct Block {}

#[derive(Message)]
pub struct Mount {
    #[prost(string, tag = "1")]
    pub fs_type: String,
    #[prost(string, repeated, tag = "2")]
    pub mount_flags: Vec<String>,
}

#[derive(Message)]
pub struct AccessMode {
    #[prost(enumeration = "Mode", tag = "1")]
    pub mode: i32,
}

#[derive(Clone, Copy, Debug, PartialEq, Enumeration)]
pub enum Mode {
    Unknown = 0,
    SingleNodeWriter = 1,
    MultiNodeReaderOnly = 3,
    MultiNodeMultiWriter = 5,
    SingleNodeSingleWriter = 6,
    SingleNodeMultiWriter = 7,
}
