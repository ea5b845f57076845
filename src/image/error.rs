//! Why an image was not made, saved or pushed.

use std::io;
use std::path::PathBuf;

pub type Result<T, E = ImageError> = std::result::Result<T, E>;

#[derive(Debug, thiserror::Error)]
pub enum ImageError {
    #[error("cannot read {0}: {1}")]
    Read(PathBuf, io::Error),
    #[error("cannot find {0}, which this program needs; if it has just been upgraded, run the command again")]
    NoLibrary(String),
    #[error("this process was started through {0}, which would be packed in its place; run drover itself")]
    NotItself(String),
    #[error("cannot pack the image: {0}")]
    Pack(io::Error),
    #[error("cannot write {0}: {1}; name a file in a directory that you may write to, and that has room")]
    Write(PathBuf, io::Error),
    #[error("{0} is not a regular file; name one, such as drover.tar")]
    NotAFile(PathBuf),
    #[error("{0} holds no certificate; --ca-file takes one in PEM")]
    NoCertificate(PathBuf),
    #[error("cannot set up TLS: {0}; see that this machine has CA roots, and that --ca-file is sound")]
    Tls(String),
    #[error("{file} gives no credentials for {host}: {cause}; mend that, or log in again")]
    Credentials { file: PathBuf, host: String, cause: String },
    #[error(
        "cannot reach {host}: {cause}; check its name, and pass --ca-file if it has a private CA, or \
         --plain-http if it has no TLS"
    )]
    Unreachable { host: String, cause: String },
    #[error(
        "{host} wants credentials, and none were found; log in with `docker login {host}`, or with podman"
    )]
    NoCredentials { host: String },
    #[error(
        "{host} refused the credentials from {file}; log in again, as somebody who may push to {repository}"
    )]
    Denied { host: String, repository: String, file: PathBuf },
    #[error("{host} did not take the image: {cause}; see that it is a registry, and has {repository}")]
    Refused { host: String, repository: String, cause: String },
}
