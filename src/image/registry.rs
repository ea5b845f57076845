//! Pushing an image to a registry.

use std::error::Error;
use std::path::{Path, PathBuf};
use std::time::Duration;

use http::HeaderValue;
use oci_client::client::{Certificate, CertificateEncoding, ClientConfig, ClientProtocol};
use oci_client::errors::{OciDistributionError as Problem, OciEnvelope, OciErrorCode};
use oci_client::secrets::RegistryAuth;
use oci_client::{Client, Reference, RegistryOperation};

use super::credentials::Credentials;
use super::error::{ImageError, Result};
use super::name::Name;
use super::pack::Image;

const ANSWER: Duration = Duration::from_secs(20);
/// The answer to an upload comes only at its end.
const UPLOAD: Duration = Duration::from_secs(15 * 60);

pub enum Channel {
    /// With a file of authorities to trust beside this machine's.
    Tls(Option<PathBuf>),
    Plain,
}

/// One tag of one repository.
pub struct Registry {
    client: Client,
    name: Name,
    credentials: Option<Credentials>,
}

impl Registry {
    pub async fn log_in(name: &Name, channel: &Channel) -> Result<Self> {
        let credentials = Credentials::find(name)?;
        let registry = Self { client: client(channel)?, name: name.clone(), credentials };
        let answer = registry.soon(registry.client.auth(&name.0, registry.secret(), RegistryOperation::Push));
        answer.await?.map_err(|problem| registry.explain(problem))?;
        Ok(registry)
    }

    /// The digest that the tag has now. Some registries deny a read of a repository that is yet to be made.
    pub async fn digest(&self) -> Result<Option<String>> {
        match self.soon(self.client.fetch_manifest_digest(&self.name.0, self.secret())).await? {
            Ok(digest) => Ok(Some(digest)),
            Err(problem) if matches!(status(&problem), Some(401 | 403 | 404)) => Ok(None),
            Err(problem) => Err(self.explain(problem)),
        }
    }

    /// The tag moves last, so it never names a part of an image.
    pub async fn push(&self, image: &Image) -> Result<()> {
        let (client, tagged) = (&self.client, &self.name.0);
        // In the place of a tag, since the client panics if a push by digest is given no Location.
        let untagged = Reference::with_tag(
            self.name.host().to_owned(),
            self.name.repository().to_owned(),
            image.manifest.digest.clone(),
        );
        let push = async {
            for blob in [&image.config, &image.layer] {
                let contents = futures::stream::iter([Ok(blob.contents.clone())]);
                client
                    .push_blob_stream(tagged, contents, &blob.digest, Some(blob.contents.len() as u64))
                    .await?;
            }
            for (reference, blob) in [(&untagged, &image.manifest), (tagged, &image.index)] {
                let media_type = HeaderValue::from_static(blob.media_type);
                client.push_manifest_raw(reference, blob.contents.clone(), media_type).await?;
            }
            Ok(())
        };
        push.await.map_err(|problem| self.explain(problem))
    }

    fn secret(&self) -> &RegistryAuth {
        self.credentials.as_ref().map_or(&RegistryAuth::Anonymous, |credentials| &credentials.secret)
    }

    async fn soon<T>(&self, call: impl Future<Output = T>) -> Result<T> {
        let cause = format!("it did not answer in {} s", ANSWER.as_secs());
        let silence = ImageError::Unreachable { host: self.name.host().to_owned(), cause };
        tokio::time::timeout(ANSWER, call).await.map_err(|_| silence)
    }

    /// With no URL, since that of an upload can hold a token.
    fn explain(&self, problem: Problem) -> ImageError {
        let (host, repository) = (self.name.host().to_owned(), self.name.repository().to_owned());
        if matches!(status(&problem), Some(401 | 403)) {
            return match &self.credentials {
                Some(Credentials { file, .. }) => ImageError::Denied { host, repository, file: file.clone() },
                None => ImageError::NoCredentials { host },
            };
        }
        let cause = match problem {
            Problem::RequestError(error) => {
                return ImageError::Unreachable { host, cause: root_cause(&error.without_url()) };
            }
            Problem::RegistryError { envelope, .. } => messages(&envelope),
            Problem::ServerError { code, message, .. } => match serde_json::from_str(&message) {
                Ok(envelope) => messages(&envelope),
                Err(_) => format!("it answered {code}"),
            },
            other => other.to_string(),
        };
        ImageError::Refused { host, repository, cause: cause.replace(char::is_control, " ") }
    }
}

fn client(channel: &Channel) -> Result<Client> {
    // It fails only if there is one already.
    #[expect(deprecated, reason = "ring lacks post-quantum key exchange, but is the one provider built in")]
    let _ = rustls::crypto::ring::default_provider().install_default();
    let mut config = ClientConfig {
        // Not every registry takes chunks.
        use_monolithic_push: true,
        connect_timeout: Some(ANSWER),
        read_timeout: Some(UPLOAD),
        user_agent: concat!("drover/", env!("CARGO_PKG_VERSION")),
        ..ClientConfig::default()
    };
    match channel {
        Channel::Plain => config.protocol = ClientProtocol::Http,
        Channel::Tls(Some(file)) => config.extra_root_certificates = authorities(file)?,
        Channel::Tls(None) => {}
    }
    // A plain one first: on a machine with no roots that one fails, where one with a CA of its own would panic.
    let client = Client::try_from(ClientConfig::default()).and_then(|_| Client::try_from(config));
    client.map_err(|problem| ImageError::Tls(root_cause(&problem)))
}

fn authorities(file: &Path) -> Result<Vec<Certificate>> {
    let text = std::fs::read(file).map_err(|error| ImageError::Read(file.to_owned(), error))?;
    let found: Vec<_> = pem::parse_many(text)
        .into_iter()
        .flatten()
        .filter(|block| block.tag() == "CERTIFICATE")
        .map(|block| Certificate { encoding: CertificateEncoding::Der, data: block.into_contents() })
        .collect();
    if found.is_empty() { Err(ImageError::NoCertificate(file.to_owned())) } else { Ok(found) }
}

/// The client keeps the status of only some refusals.
fn status(problem: &Problem) -> Option<u16> {
    use OciErrorCode::{Denied, ManifestUnknown, NameUnknown, NotFound, Unauthorized};
    match problem {
        Problem::ServerError { code, .. } => Some(*code),
        Problem::AuthenticationFailure(_) | Problem::UnauthorizedError { .. } => Some(401),
        Problem::RegistryError { envelope, .. } => match envelope.errors.first()?.code {
            Unauthorized | Denied => Some(403),
            ManifestUnknown | NameUnknown | NotFound => Some(404),
            _ => None,
        },
        _ => None,
    }
}

fn messages(envelope: &OciEnvelope) -> String {
    Vec::from_iter(envelope.errors.iter().map(|error| error.message.as_str())).join(", ")
}

fn root_cause(error: &dyn Error) -> String {
    error.source().map_or_else(|| error.to_string(), root_cause)
}
