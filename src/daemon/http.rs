//! The probes, the metrics and the page.

use std::net::{IpAddr, SocketAddr};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use axum::Router;
use axum::extract::connect_info::{ConnectInfo, Connected};
use axum::extract::{Request, State};
use axum::http::uri::Authority;
use axum::http::{StatusCode, header};
use axum::middleware::{self, Next};
use axum::response::{Html, IntoResponse, Response};
use axum::routing::get;
use axum::serve::IncomingStream;
use tokio::net::TcpListener;
use tracing::{error, info};

use super::overview::Overview;
use super::{metrics, page};
use crate::config::Audience;
use crate::supervision::actors;

const OPEN_METRICS: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
const ONLY_OUR_OWN: &str = "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; img-src data:; frame-ancestors 'none'";

#[derive(Clone, Default)]
pub struct Health(Arc<AtomicBool>);

/// Both ends count, since a mesh's sidecar passes other pods' requests on from a loopback address.
#[derive(Clone, Copy)]
struct IsLoopback(bool);

impl Health {
    pub fn set_ready(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

impl Connected<IncomingStream<'_, TcpListener>> for IsLoopback {
    fn connect_info(stream: IncomingStream<'_, TcpListener>) -> Self {
        let is_loopback = |address: &SocketAddr| address.ip().to_canonical().is_loopback();
        Self(is_loopback(stream.remote_addr()) && stream.io().local_addr().as_ref().is_ok_and(is_loopback))
    }
}

/// `setting` is where the address came from. With no overview there is no page.
pub async fn serve(address: SocketAddr, setting: &str, overview: Option<Overview>) -> anyhow::Result<Health> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}; change {setting}"))?;
    info!(address = %listener.local_addr()?, "listening");
    let health = Health::default();
    let routes = Router::new()
        .route("/healthz", get("ok\n"))
        // The stock resizer's liveness probe. A leader here that cannot renew stands down by itself.
        .route("/healthz/leader-election", get("ok\n"))
        .route("/readyz", get(readiness).with_state(health.clone()))
        .route("/metrics", get(scrape).with_state(overview.clone()))
        .merge(overview.map(page_routes).unwrap_or_default());
    tokio::spawn(async move {
        if let Err(error) =
            axum::serve(listener, routes.into_make_service_with_connect_info::<IsLoopback>()).await
        {
            error!(%error, "no longer listening");
        }
    });
    Ok(health)
}

fn page_routes(overview: Overview) -> Router {
    let asset = |kind: &'static str, text: &'static str| get(([(header::CONTENT_TYPE, kind)], text));
    Router::new()
        .route("/", get(show))
        .route("/page.css", asset("text/css", page::STYLE))
        .route("/page.js", asset("text/javascript", page::SCRIPT))
        .route_layer(middleware::from_fn_with_state(overview.clone(), admit))
        .with_state(overview)
}

async fn readiness(State(Health(is_ready)): State<Health>) -> (StatusCode, &'static str) {
    if is_ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "still starting; the log says what it waits for\n")
    }
}

async fn scrape(State(overview): State<Option<Overview>>) -> Response {
    let text = match overview {
        Some(overview) => metrics::render(Some((&overview.snapshot().await, &overview.settings.pools))),
        None => metrics::render(None),
    };
    text.map(|text| ([(header::CONTENT_TYPE, OPEN_METRICS)], text))
        .map_err(|_| StatusCode::INTERNAL_SERVER_ERROR)
        .into_response()
}

async fn show(State(overview): State<Overview>) -> impl IntoResponse {
    let page = page::render(&overview.snapshot().await, &overview.settings.pools, &actors());
    ([(header::CONTENT_SECURITY_POLICY, ONLY_OUR_OWN), (header::CACHE_CONTROL, "no-store")], Html(page))
}

async fn admit(
    State(overview): State<Overview>,
    ConnectInfo(IsLoopback(is_loopback)): ConnectInfo<IsLoopback>,
    request: Request,
    next: Next,
) -> Response {
    let refusal = match overview.settings.now().http.page {
        Audience::Anybody => return next.run(request).await,
        Audience::Loopback if is_loopback && names_loopback(&request) => return next.run(request).await,
        Audience::Loopback => {
            "The page is served only to localhost. Run `drover dashboard`, or change http.page.\n"
        }
        Audience::Nobody => "The page is turned off by http.page.\n",
    };
    (StatusCode::FORBIDDEN, refusal).into_response()
}

/// Any web site can make its own name lead to 127.0.0.1, and then read what is there.
fn names_loopback(request: &Request) -> bool {
    let named =
        request.headers().get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    named.is_some_and(|named| {
        named.host() == "localhost"
            || named
                .host()
                .trim_matches(['[', ']'])
                .parse()
                .is_ok_and(|address: IpAddr| address.is_loopback())
    })
}
