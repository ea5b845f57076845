//! Stands between a daemon and a real API server, to watch its requests and to spoil some.

use std::sync::Arc;
use std::time::{Duration, Instant};

use base64::prelude::{BASE64_STANDARD, Engine};
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::{Bytes, Incoming};
use hyper_util::rt::TokioIo;
use kube::client::Body;
use parking_lot::Mutex;
use tokio::net::TcpListener;
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

use super::api::{RUNTIME, Side};
use super::*;

/// The source's node, which both the tests and the daemon's pod can reach.
const ADDRESS: &str = "10.77.0.1";

pub enum Fault {
    None,
    Delay(Duration),
    /// A Kubernetes `Status` with this code. A 429 asks for two seconds.
    Refuse(u16),
    /// Not an API server's answer at all.
    Page(u16, &'static str),
    Reset,
    /// The request is carried out, and then the connection is reset.
    LoseReply,
    /// A list of a hundred at a time comes three at a time.
    ShortPages,
    /// The groups are listed as before Kubernetes 1.30, without their kinds.
    OldDiscovery,
}

#[derive(Clone)]
pub struct Seen {
    pub method: String,
    pub url: String,
    /// The name in the body, if any.
    pub name: String,
    pub body: Bytes,
    /// Its bearer token, if any.
    pub token: String,
    /// How many requests like this one came before it.
    pub repeat: usize,
    pub start: Instant,
    pub end: Option<Instant>,
}

struct Relay {
    client: kube::Client,
    decide: Box<dyn Fn(&Seen) -> Fault + Send + Sync>,
    seen: Mutex<Vec<Seen>>,
    /// Ends the connections that are open.
    cut: Mutex<CancellationToken>,
}

pub struct Proxy {
    pub kubeconfig: Value,
    relay: Arc<Relay>,
    _server: AbortOnDropHandle<()>,
}

impl Seen {
    pub fn writes(&self) -> bool {
        self.method != "GET" && !self.url.contains("dryRun=") && !self.url.contains("accessreviews")
    }

    pub fn creates(&self, resource: &str) -> bool {
        self.method == "POST" && self.url.contains(&format!("/{resource}?"))
    }
}

impl Proxy {
    pub fn to(side: &Side, decide: impl Fn(&Seen) -> Fault + Send + Sync + 'static) -> Self {
        let identity = rcgen::generate_simple_self_signed([ADDRESS.to_owned()]).unwrap();
        #[expect(deprecated, reason = "ring is the one provider built in")]
        let provider = Arc::new(rustls::crypto::ring::default_provider());
        let tls = rustls::ServerConfig::builder_with_provider(provider).with_safe_default_protocol_versions();
        let tls = tls.unwrap().with_no_client_auth();
        let tls =
            tls.with_single_cert(vec![identity.cert.der().clone()], identity.signing_key.into()).unwrap();
        let listener = RUNTIME.block_on(TcpListener::bind((ADDRESS, 0))).unwrap();
        let mut kubeconfig = side.kubeconfig();
        kubeconfig["clusters"][0]["cluster"] = json!({
            "server": format!("https://{}", listener.local_addr().unwrap()),
            "certificate-authority-data": BASE64_STANDARD.encode(identity.cert.pem()),
        });
        let relay = Arc::new(Relay {
            client: side.client.clone(),
            decide: Box::new(decide),
            seen: Mutex::default(),
            cut: Mutex::default(),
        });
        let server = RUNTIME.spawn(serve(listener, Arc::new(tls).into(), relay.clone()));
        Self { kubeconfig, relay, _server: AbortOnDropHandle::new(server) }
    }

    /// An administrator's pair through this proxy, and the spec that uses it.
    pub fn pair(&self, scene: &Scene) -> Value {
        scene.pair_in(ADMIN, &self.kubeconfig, json!({}))
    }

    pub fn kubeconfig_file(&self) -> tempfile::NamedTempFile {
        let file = tempfile::NamedTempFile::new().unwrap();
        std::fs::write(&file, self.kubeconfig.to_string()).unwrap();
        file
    }

    pub fn seen(&self, is_wanted: impl Fn(&Seen) -> bool) -> Vec<Seen> {
        self.relay.seen.lock().iter().filter(|seen| is_wanted(seen)).cloned().collect()
    }

    /// Breaks every open connection, watches and forwarded ports too.
    pub fn cut(&self) {
        std::mem::take(&mut *self.relay.cut.lock()).cancel();
    }

    pub fn forget(&self) {
        self.relay.seen.lock().iter_mut().for_each(|seen| seen.method = "GET".into());
    }

    /// The most of these requests that were ever in flight at once.
    pub fn peak(&self, is_wanted: impl Fn(&Seen) -> bool) -> usize {
        let all = self.seen(is_wanted);
        let during = |moment| {
            all.iter().filter(|seen| seen.start <= moment && seen.end.is_none_or(|end| moment < end)).count()
        };
        all.iter().map(|seen| during(seen.start)).max().unwrap_or(0)
    }
}

async fn serve(listener: TcpListener, tls: tokio_rustls::TlsAcceptor, relay: Arc<Relay>) {
    let mut connections = tokio::task::JoinSet::new();
    while let Ok((stream, _)) = listener.accept().await {
        let (tls, relay) = (tls.clone(), relay.clone());
        stream.set_nodelay(true).unwrap();
        while connections.try_join_next().is_some() {}
        let cut = relay.cut.lock().clone();
        connections.spawn(cut.run_until_cancelled_owned(async move {
            let service = hyper::service::service_fn(|request| relay.pass_on(request));
            let stream = TokioIo::new(tls.accept(stream).await.ok()?);
            hyper::server::conn::http1::Builder::new()
                .serve_connection(stream, service)
                .with_upgrades()
                .await
                .ok()
        }));
    }
}

impl Relay {
    async fn pass_on(&self, mut request: Request<Incoming>) -> anyhow::Result<Response<Body>> {
        let near = hyper::upgrade::on(&mut request);
        let (mut head, body) = request.into_parts();
        let body = body.collect().await?.to_bytes();
        let token =
            head.headers.remove("authorization").map(|value| value.to_str().unwrap().replace("Bearer ", ""));
        let (index, fault) =
            self.note(head.method.to_string(), head.uri.to_string(), body.clone(), token.unwrap_or_default());
        head.headers.remove("host");
        if let Fault::ShortPages = fault {
            head.uri = head.uri.to_string().replace("limit=100", "limit=3").parse()?;
        }
        if let Fault::OldDiscovery = fault {
            head.headers.remove("accept");
        }
        let send = self.client.send(Request::from_parts(head, Body::from(body)));
        let answer =
            |code, body: String| Response::builder().status(code).body(Body::from(body.into_bytes()));
        let mut response = match fault {
            Fault::None | Fault::ShortPages | Fault::OldDiscovery => send.await?,
            Fault::Delay(delay) => {
                tokio::time::sleep(delay).await;
                send.await?
            }
            Fault::Refuse(code) => {
                let mut response =
                    answer(code, json!({"kind": "Status", "code": code, "message": "injected"}).to_string())?;
                response.headers_mut().extend((code == 429).then(|| (http::header::RETRY_AFTER, 2.into())));
                response
            }
            Fault::Page(code, page) => {
                let mut response = answer(code, page.to_owned())?;
                response.headers_mut().insert("location", "/elsewhere".parse()?);
                response
            }
            Fault::Reset => anyhow::bail!("reset"),
            Fault::LoseReply => anyhow::bail!("lost {}", send.await?.status()),
        };
        if response.status() == http::StatusCode::SWITCHING_PROTOCOLS {
            let (far, cut) = (hyper::upgrade::on(&mut response), self.cut.lock().clone());
            tokio::spawn(cut.run_until_cancelled_owned(async {
                let (near, far) = tokio::try_join!(near, far).ok()?;
                tokio::io::copy_bidirectional(&mut TokioIo::new(near), &mut TokioIo::new(far)).await.ok()
            }));
        }
        self.seen.lock()[index].end = Some(Instant::now());
        Ok(response)
    }

    fn note(&self, method: String, url: String, body: Bytes, token: String) -> (usize, Fault) {
        let name =
            text(&serde_json::from_slice::<Value>(&body).unwrap_or_default()["metadata"]["name"]).to_owned();
        let mut all = self.seen.lock();
        let repeat =
            all.iter().filter(|seen| (&seen.method, &seen.url, &seen.name) == (&method, &url, &name)).count();
        let seen = Seen { method, url, name, body, token, repeat, start: Instant::now(), end: None };
        let fault = (self.decide)(&seen);
        all.push(seen);
        (all.len() - 1, fault)
    }
}
