//! What a driver must be told about a PersistentVolume.

use std::collections::BTreeMap;

use base64::prelude::{BASE64_STANDARD, Engine};

use crate::api::{Kind, Object, ObjectRef, keys};
use crate::cluster::Cluster;
use crate::csi::{AccessMode, AccessType, Block, Driver, Mode, Mount, VolumeCapability};
use crate::supervision::{Failure, Result};

pub fn handle(volume: &Object) -> String {
    volume.text("/spec/csi/volumeHandle").to_owned()
}

pub fn expand_secret(volume: &Object) -> Option<ObjectRef> {
    let field = |name| volume.at("/spec/csi/controllerExpandSecretRef")[name].as_str();
    Some(Kind::SECRET.at(field("namespace")?, field("name")?))
}

pub fn modify_secret(volume: &Object) -> Option<ObjectRef> {
    let field = |key| volume.annotation(key).filter(|text| !text.is_empty());
    let named = field(keys::MODIFY_SECRET_NAMESPACE).zip(field(keys::MODIFY_SECRET_NAME));
    named.map(|(namespace, name)| Kind::SECRET.at(namespace, name)).or_else(|| expand_secret(volume))
}

pub async fn read_secret(cluster: &Cluster, secret: Option<ObjectRef>) -> Result<BTreeMap<String, String>> {
    let Some(secret) = secret else { return Ok(BTreeMap::new()) };
    let missing = || Failure::transient(format!("the volume's {secret} does not exist; create it"));
    let found = cluster.get(&secret).await?.ok_or_else(missing)?;
    let decode = |(key, value): (&String, &serde_json::Value)| {
        let bytes = BASE64_STANDARD.decode(value.as_str().unwrap_or_default()).ok();
        match bytes.and_then(|bytes| String::from_utf8(bytes).ok()) {
            Some(text) => Ok((key.clone(), text)),
            None => {
                Err(Failure::transient(format!("CSI carries only text; make key {key} of {secret} UTF-8")))
            }
        }
    };
    found.entries("/data").map(decode).collect()
}

pub fn capability(volume: &Object, driver: &Driver) -> VolumeCapability {
    let access_type = if volume.text("/spec/volumeMode") == "Block" {
        AccessType::Block(Block {})
    } else {
        let flags = volume.items("/spec/mountOptions").iter().filter_map(|flag| flag.as_str());
        let fs_type = volume.text("/spec/csi/fsType").to_owned();
        AccessType::Mount(Mount { fs_type, mount_flags: flags.map(str::to_owned).collect() })
    };
    let allows = |mode: &str| volume.items("/spec/accessModes").contains(&mode.into());
    let mode = match (allows("ReadWriteOnce"), allows("ReadWriteOncePod")) {
        _ if allows("ReadWriteMany") => Mode::MultiNodeMultiWriter,
        (false, false) => Mode::MultiNodeReaderOnly,
        _ if !driver.counts_writers => Mode::SingleNodeWriter,
        (true, _) => Mode::SingleNodeMultiWriter,
        (false, true) => Mode::SingleNodeSingleWriter,
    };
    VolumeCapability { access_type: Some(access_type), access_mode: Some(AccessMode { mode: mode.into() }) }
}
