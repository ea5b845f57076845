//! Mutual TLS 1.3. Each end has an authority made for this bridge, and trusts only the other's.
//!
//! A bridge must outlast whoever made it, so each relay issues its own short-lived certificates.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant, SystemTime};
use std::{fs, io};

use parking_lot::Mutex;
use rcgen::{BasicConstraints, CertificateParams, DnType, IsCa, Issuer, KeyPair};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName};
use rustls::server::WebPkiClientVerifier;
use rustls::version::TLS13;
use rustls::{ClientConfig, RootCertStore, ServerConfig};
use tokio_rustls::{TlsAcceptor, TlsConnector, TlsStream};

use super::read_ahead::ReadAhead;
use super::settings::Role;

const KEY_FILE: &str = "authority.key";
const PEER_FILE: &str = "peer.crt";
const NAME: &str = "relay.drover.invalid";
/// Ends with different protocols fail their handshake.
const PROTOCOL: &[u8] = b"drover-bridge/1";
/// How far the other cluster's clocks may be behind.
const SKEW: Duration = Duration::from_secs(3600);

type Fallible<T> = Result<T, Box<dyn std::error::Error + Send + Sync>>;

/// The key of one end's authority, and the certificate of the other's.
pub struct KeyFiles {
    key: String,
    peer: String,
}

pub struct Keys {
    files: KeyFiles,
    role: Role,
    lifetime: Duration,
    /// With when it was made.
    current: Mutex<(Tls, Instant)>,
}

/// The entrance is always the client, whoever dialled.
#[derive(Clone)]
enum Tls {
    Client(TlsConnector),
    Server(TlsAcceptor),
}

impl KeyFiles {
    /// The entrance's, and the exit's.
    pub fn generate() -> Result<[Self; 2], rcgen::Error> {
        let one = |role| {
            let key = KeyPair::generate()?;
            Ok::<_, rcgen::Error>((key.serialize_pem(), authority(role).self_signed(&key)?.pem()))
        };
        let (entrance, exit) = (one(Role::Entrance)?, one(Role::Exit)?);
        Ok([Self { key: entrance.0, peer: exit.1 }, Self { key: exit.0, peer: entrance.1 }])
    }

    /// The PEM files that a relay expects in its key directory, by name.
    pub fn files(&self) -> BTreeMap<&'static str, &str> {
        BTreeMap::from([(KEY_FILE, &*self.key), (PEER_FILE, &*self.peer)])
    }

    pub(super) fn read(directory: &Path) -> io::Result<Self> {
        let read = |name| {
            let path = directory.join(name);
            fs::read_to_string(&path)
                .map_err(|error| io::Error::other(format!("cannot read {}: {error}", path.display())))
        };
        Ok(Self { key: read(KEY_FILE)?, peer: read(PEER_FILE)? })
    }

    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider built in")]
    fn issue(&self, role: Role, lifetime: Duration) -> Fallible<Tls> {
        let (key, mut params, now) =
            (KeyPair::generate()?, CertificateParams::new([NAME.into()])?, SystemTime::now());
        (params.not_before, params.not_after) = ((now - SKEW).into(), (now + lifetime).into());
        let issuer = Issuer::new(authority(role), KeyPair::from_pem(&self.key)?);
        let chain = vec![params.signed_by(&key, &issuer)?.der().clone()];
        let (key, mut roots) = (PrivateKeyDer::try_from(key.serialize_der())?, RootCertStore::empty());
        roots.add(CertificateDer::from_pem_slice(self.peer.as_bytes())?)?;
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        if role == Role::Entrance {
            let builder = ClientConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
            let mut config = builder.with_root_certificates(roots).with_client_auth_cert(chain, key)?;
            config.alpn_protocols = vec![PROTOCOL.into()];
            return Ok(Tls::Client(Arc::new(config).into()));
        }
        let verifier = WebPkiClientVerifier::builder_with_provider(roots.into(), provider.clone()).build()?;
        let builder = ServerConfig::builder_with_provider(provider).with_protocol_versions(&[&TLS13])?;
        let mut config = builder.with_client_cert_verifier(verifier).with_single_cert(chain, key)?;
        (config.alpn_protocols, config.send_tls13_tickets) = (vec![PROTOCOL.into()], 0);
        Ok(Tls::Server(Arc::new(config).into()))
    }
}

impl Keys {
    pub fn new(files: KeyFiles, role: Role, lifetime: Duration) -> io::Result<Self> {
        let current = Mutex::new((files.issue(role, lifetime).map_err(unusable)?, Instant::now()));
        Ok(Self { files, role, lifetime, current })
    }

    pub async fn handshake(&self, stream: ReadAhead) -> io::Result<TlsStream<ReadAhead>> {
        Ok(match self.current()? {
            Tls::Client(connector) => {
                connector.connect(ServerName::try_from(NAME).map_err(unusable)?, stream).await?.into()
            }
            Tls::Server(acceptor) => acceptor.accept(stream).await?.into(),
        })
    }

    /// A new key and certificate take over when a third of the lifetime has passed.
    fn current(&self) -> io::Result<Tls> {
        let mut current = self.current.lock();
        if current.1.elapsed() > self.lifetime / 3 {
            *current = (self.files.issue(self.role, self.lifetime).map_err(unusable)?, Instant::now());
        }
        Ok(current.0.clone())
    }
}

fn authority(role: Role) -> CertificateParams {
    let mut params = CertificateParams::default();
    params.distinguished_name.push(DnType::CommonName, format!("Drover {role:?}"));
    params.is_ca = IsCa::Ca(BasicConstraints::Constrained(0));
    params
}

fn unusable(cause: impl std::fmt::Display) -> io::Error {
    io::Error::other(format!("the bridge's keys are unusable: {cause}"))
}
