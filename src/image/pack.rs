//! The image: a layer, its configuration, a manifest, and an index that names its platform.

use std::io::{self, Write};

use bytes::Bytes;
use flate2::Compression;
use flate2::write::GzEncoder;
use oci_client::config::Architecture;
use oci_client::manifest::{
    IMAGE_CONFIG_MEDIA_TYPE, IMAGE_LAYER_GZIP_MEDIA_TYPE, OCI_IMAGE_INDEX_MEDIA_TYPE, OCI_IMAGE_MEDIA_TYPE,
};
use ring::digest::{SHA256, digest};
use serde_json::{Value, json};

use super::error::{ImageError, Result};
use super::layer::{self, LIBRARIES, PROGRAMS};
use super::program::Program;

pub struct Image {
    pub(super) layer: Blob,
    pub(super) config: Blob,
    pub(super) manifest: Blob,
    /// With it, a node of another architecture refuses the pull, and says why.
    pub(super) index: Blob,
}

pub(super) struct Blob {
    pub media_type: &'static str,
    pub digest: String,
    pub contents: Bytes,
}

impl Image {
    pub fn of_this_program() -> Result<Self> {
        let files = layer::of(&Program::running()?).map_err(ImageError::Pack)?;
        let layer = Blob::new(IMAGE_LAYER_GZIP_MEDIA_TYPE, compress(&files).map_err(ImageError::Pack)?);
        let config = json!({
            "os": "linux",
            "architecture": Self::architecture(),
            "config": {
                // Numeric, so that the kubelet can check runAsNonRoot.
                "User": "65532:65532",
                "Env": [format!("PATH={PROGRAMS}"), format!("LD_LIBRARY_PATH={LIBRARIES}")],
                "Cmd": ["drover", "daemon"],
                "Labels": {"org.opencontainers.image.version": env!("CARGO_PKG_VERSION")},
            },
            "rootfs": {"type": "layers", "diff_ids": [sha256(&files)]},
        });
        let config = Blob::new(IMAGE_CONFIG_MEDIA_TYPE, config.to_string());
        let manifest = Blob::listing(
            OCI_IMAGE_MEDIA_TYPE,
            json!({"config": config.descriptor(), "layers": [layer.descriptor()]}),
        );
        let mut entry = manifest.descriptor();
        entry["platform"] = json!({"os": "linux", "architecture": Self::architecture()});
        Ok(Self { layer, config, manifest, index: Blob::index(entry) })
    }

    /// As runtimes spell it, such as `amd64`.
    pub fn architecture() -> String {
        Architecture::default().to_string()
    }

    pub fn digest(&self) -> &str {
        &self.index.digest
    }

    /// What a node downloads.
    pub fn bytes(&self) -> u64 {
        self.blobs().iter().map(|blob| blob.contents.len() as u64).sum()
    }

    pub(super) fn blobs(&self) -> [&Blob; 4] {
        [&self.layer, &self.config, &self.manifest, &self.index]
    }
}

impl Blob {
    fn new(media_type: &'static str, contents: impl Into<Bytes>) -> Self {
        let contents = contents.into();
        Self { media_type, digest: sha256(&contents), contents }
    }

    fn listing(media_type: &'static str, mut document: Value) -> Self {
        (document["schemaVersion"], document["mediaType"]) = (2.into(), media_type.into());
        Self::new(media_type, document.to_string())
    }

    pub fn index(entry: Value) -> Self {
        Self::listing(OCI_IMAGE_INDEX_MEDIA_TYPE, json!({"manifests": [entry]}))
    }

    pub fn descriptor(&self) -> Value {
        json!({"mediaType": self.media_type, "digest": self.digest, "size": self.contents.len()})
    }
}

fn compress(contents: &[u8]) -> io::Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(contents)?;
    encoder.finish()
}

fn sha256(contents: &[u8]) -> String {
    let hex: String = digest(&SHA256, contents).as_ref().iter().map(|byte| format!("{byte:02x}")).collect();
    format!("sha256:{hex}")
}
