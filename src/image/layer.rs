//! The image's files, and where each goes.

use std::collections::BTreeSet;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

use pem::{EncodeConfig, LineEnding, Pem};
use tar::{Builder, EntryType, Header};

use super::program::Program;

pub const PROGRAMS: &str = "/usr/local/bin";
/// One directory for all, since each distribution's loader has other defaults.
pub const LIBRARIES: &str = "/usr/local/lib";

pub struct File<'a> {
    path: PathBuf,
    mode: u32,
    contents: &'a [u8],
}

impl<'a> File<'a> {
    pub fn plain(path: impl AsRef<Path>, contents: &'a [u8]) -> Self {
        let path = path.as_ref();
        Self { path: path.strip_prefix("/").unwrap_or(path).to_owned(), mode: 0o644, contents }
    }

    fn executable(path: impl AsRef<Path>, contents: &'a [u8]) -> Self {
        Self { mode: 0o755, ..Self::plain(path, contents) }
    }
}

/// Gives an uncompressed tar.
pub fn of(program: &Program) -> io::Result<Vec<u8>> {
    let roots = roots();
    let mut files = vec![
        File::executable(Path::new(PROGRAMS).join("drover"), &program.executable),
        File::plain("/etc/nsswitch.conf", b"hosts: files dns\n"),
        File::plain("/etc/ssl/certs/ca-certificates.crt", roots.as_bytes()),
    ];
    files.extend(program.loader.iter().map(|(path, contents)| File::executable(path, contents)));
    let libraries = program.libraries.iter();
    files.extend(libraries.map(|(name, contents)| File::plain(Path::new(LIBRARIES).join(name), contents)));
    write_tar(&files, Vec::new())
}

/// Mozilla's, as compiled in. This machine's own could name its owner, or trust a proxy of theirs.
fn roots() -> String {
    let roots = webpki_root_certs::TLS_SERVER_ROOT_CERTS.iter();
    let roots: Vec<_> = roots.map(|root| Pem::new("CERTIFICATE", root.to_vec())).collect();
    pem::encode_many_config(&roots, EncodeConfig::new().set_line_ending(LineEnding::LF))
}

/// Everything is root's, and of time zero. Directories are listed, so that no runtime's umask decides their mode.
pub fn write_tar<W: Write>(files: &[File], output: W) -> io::Result<W> {
    let mut tar = Builder::new(output);
    let mut append = |kind, mode, path: &Path, contents: &[u8]| {
        let mut header = Header::new_gnu();
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_size(contents.len() as u64);
        header.set_uid(0);
        header.set_gid(0);
        header.set_mtime(0);
        tar.append_data(&mut header, path, contents)
    };
    let directories: BTreeSet<_> = files.iter().flat_map(|file| file.path.ancestors().skip(1)).collect();
    for directory in directories.into_iter().filter(|path| !path.as_os_str().is_empty()) {
        append(EntryType::Directory, 0o755, directory, &[])?;
    }
    for file in files {
        append(EntryType::Regular, file.mode, &file.path, file.contents)?;
    }
    tar.into_inner()
}
