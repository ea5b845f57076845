//! Mutual TLS 1.3 with keys made for one transfer.
//!
//! Each side has a self-signed certificate and trusts only the other's. The sender is always the
//! TLS client, whoever dialled.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::{fmt, fs, io};

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio::net::TcpStream;
use tokio_rustls::{TlsAcceptor, TlsConnector};

use super::error::Context;
use super::{MoverError, Result};

const KEY_FILE: &str = "tls.key";
const CERTIFICATE_FILE: &str = "tls.crt";
const PEER_FILE: &str = "peer.crt";

const SENDER_NAME: &str = "sender.drover.invalid";
const RECEIVER_NAME: &str = "receiver.drover.invalid";

pub type TlsStream = tokio_rustls::TlsStream<TcpStream>;

#[derive(Clone, Debug)]
pub struct TransferKeys {
    pub sender: KeyFiles,
    pub receiver: KeyFiles,
}

impl TransferKeys {
    pub fn generate() -> Result<Self> {
        let (sender_key, sender) = self_signed(SENDER_NAME).map_err(unusable)?;
        let (receiver_key, receiver) = self_signed(RECEIVER_NAME).map_err(unusable)?;
        Ok(Self {
            sender: KeyFiles { key: sender_key, certificate: sender.clone(), peer: receiver.clone() },
            receiver: KeyFiles { key: receiver_key, certificate: receiver, peer: sender },
        })
    }
}

/// Returns a key and its certificate, as PEM.
fn self_signed(name: &str) -> Result<(String, String), rcgen::Error> {
    let key = rcgen::KeyPair::generate()?;
    let mut params = rcgen::CertificateParams::new([name.to_owned()])?;
    params.distinguished_name.push(rcgen::DnType::CommonName, name);
    // The keys end with their transfer, so no clock needs a say.
    params.not_before = rcgen::date_time_ymd(1970, 1, 1);
    params.not_after = rcgen::date_time_ymd(9999, 1, 1);
    Ok((key.serialize_pem(), params.self_signed(&key)?.pem()))
}

/// One mover's key and certificate, and the certificate of its one peer.
#[derive(Clone)]
pub struct KeyFiles {
    key: String,
    certificate: String,
    peer: String,
}

impl KeyFiles {
    /// The PEM files that a mover expects in its key directory, by name.
    pub fn files(&self) -> BTreeMap<&'static str, String> {
        BTreeMap::from([
            (KEY_FILE, self.key.clone()),
            (CERTIFICATE_FILE, self.certificate.clone()),
            (PEER_FILE, self.peer.clone()),
        ])
    }

    pub fn read(directory: &Path) -> Result<Self> {
        let read = |name| {
            let path = directory.join(name);
            fs::read_to_string(&path).doing("read", path.display())
        };
        Ok(Self { key: read(KEY_FILE)?, certificate: read(CERTIFICATE_FILE)?, peer: read(PEER_FILE)? })
    }

    pub(super) fn for_sender(&self) -> Result<Tls> {
        let (chain, key) = self.identity()?;
        let config = ClientConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(unusable)?
            .with_root_certificates(self.trusted()?)
            .with_client_auth_cert(chain, key)
            .map_err(unusable)?;
        Ok(Tls::Client(Arc::new(config).into()))
    }

    pub(super) fn for_receiver(&self) -> Result<Tls> {
        let (chain, key) = self.identity()?;
        let verifier = WebPkiClientVerifier::builder_with_provider(self.trusted()?, provider());
        let mut config = ServerConfig::builder_with_provider(provider())
            .with_protocol_versions(&[&TLS13])
            .map_err(unusable)?
            .with_client_cert_verifier(verifier.build().map_err(unusable)?)
            .with_single_cert(chain, key)
            .map_err(unusable)?;
        config.send_tls13_tickets = 0;
        Ok(Tls::Server(Arc::new(config).into()))
    }

    fn identity(&self) -> Result<(Vec<CertificateDer<'static>>, PrivateKeyDer<'static>)> {
        Ok((vec![parse(CERTIFICATE_FILE, &self.certificate)?], parse(KEY_FILE, &self.key)?))
    }

    fn trusted(&self) -> Result<Arc<RootCertStore>> {
        let mut roots = RootCertStore::empty();
        roots.add(parse(PEER_FILE, &self.peer)?).map_err(unusable)?;
        Ok(Arc::new(roots))
    }
}

impl fmt::Debug for KeyFiles {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyFiles").finish_non_exhaustive()
    }
}

/// One side's part in the handshake.
#[derive(Clone)]
pub(super) enum Tls {
    Client(TlsConnector),
    Server(TlsAcceptor),
}

impl Tls {
    pub async fn handshake(&self, stream: TcpStream) -> io::Result<TlsStream> {
        stream.set_nodelay(true)?;
        Ok(match self {
            Self::Client(connector) => {
                let name = ServerName::try_from(RECEIVER_NAME).map_err(io::Error::other)?;
                connector.connect(name, stream).await?.into()
            }
            Self::Server(acceptor) => acceptor.accept(stream).await?.into(),
        })
    }
}

#[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider built in")]
fn provider() -> Arc<CryptoProvider> {
    Arc::new(rustls::crypto::ring::default_provider())
}

fn parse<T: PemObject>(file: &str, pem: &str) -> Result<T> {
    T::from_pem_slice(pem.as_bytes()).map_err(|error| unusable(format_args!("{file}: {error}")))
}

fn unusable(cause: impl fmt::Display) -> MoverError {
    MoverError::Keys(cause.to_string())
}
