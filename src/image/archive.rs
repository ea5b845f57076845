//! An image in a file: an OCI layout, with the manifest that older Dockers read beside it.

use std::path::{Path, PathBuf};
use std::{fs, io};

use serde_json::json;
use tempfile::NamedTempFile;

use super::error::{ImageError, Result};
use super::layer::{File, write_tar};
use super::name::Name;
use super::pack::{Blob, Image};

pub struct Archive(PathBuf);

impl Archive {
    /// Refuses what a rename would destroy, such as a device. A link is followed.
    pub fn at(path: &Path) -> Result<Self> {
        if path == "-" || path.metadata().is_ok_and(|found| !found.is_file()) {
            return Err(ImageError::NotAFile(path.to_owned()));
        }
        Ok(Self(path.canonicalize().unwrap_or_else(|_| path.to_owned())))
    }

    /// An earlier file stays as it is until the new one is whole.
    pub fn save(&self, image: &Image, name: &Name) -> Result<()> {
        let save = || {
            let mut draft = self.draft()?;
            write(image, name, draft.as_file_mut())?;
            if let Ok(earlier) = self.0.metadata() {
                draft.as_file().set_permissions(earlier.permissions())?;
            }
            draft.as_file().sync_all()?;
            draft.persist(&self.0).map(drop).map_err(|failure| failure.error)
        };
        save().map_err(|error| ImageError::Write(self.0.clone(), error))
    }

    fn draft(&self) -> io::Result<NamedTempFile> {
        let directory = self.0.parent().unwrap_or(Path::new("."));
        // Made as any file is, so that the umask decides who may read it.
        tempfile::Builder::new().prefix(".drover-").make_in(directory, |path| fs::File::create_new(path))
    }
}

fn write(image: &Image, name: &Name, output: impl io::Write) -> io::Result<()> {
    let path = |blob: &Blob| format!("blobs/{}", blob.digest.replace(':', "/"));
    let mut entry = image.index.descriptor();
    entry["annotations"] = json!({
        "io.containerd.image.name": name.to_string(),
        "org.opencontainers.image.ref.name": name.tag(),
    });
    let index = Blob::index(entry);
    let for_docker =
        json!([{"Config": path(&image.config), "RepoTags": [name.to_string()], "Layers": [path(&image.layer)]}])
            .to_string();
    let mut files = vec![
        File::plain("oci-layout", br#"{"imageLayoutVersion":"1.0.0"}"#),
        File::plain("index.json", &index.contents),
        File::plain("manifest.json", for_docker.as_bytes()),
    ];
    files.extend(image.blobs().map(|blob| File::plain(path(blob), &blob.contents)));
    write_tar(&files, output).map(drop)
}
