//! The endpoints that the kubelet probes, and Prometheus scrapes.

use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anyhow::Context;
use axum::Router;
use axum::extract::State;
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use prometheus_client::registry::Registry;
use tokio::net::TcpListener;
use tracing::{error, info};

#[derive(Clone, Default)]
pub struct Health(Arc<AtomicBool>);

impl Health {
    pub fn set_ready(&self) {
        self.0.store(true, Ordering::Relaxed);
    }
}

/// `setting` is where the address came from.
pub async fn serve(address: SocketAddr, setting: &str, metrics: Registry) -> anyhow::Result<Health> {
    let listener = TcpListener::bind(address).await;
    let listener = listener.with_context(|| format!("cannot listen on {address}; change {setting}"))?;
    info!(address = %listener.local_addr()?, "listening");
    let health = Health::default();
    let routes = Router::new().route("/healthz", get("ok\n")).route("/readyz", get(readiness));
    // The stock resizer's liveness probe. A leader here that cannot renew stands down by itself.
    let routes = routes.route("/healthz/leader-election", get("ok\n"));
    let metrics = Arc::new(metrics);
    let routes = routes.route("/metrics", get(move || std::future::ready(scrape(&metrics))));
    let routes = routes.with_state(health.clone());
    tokio::spawn(async move {
        if let Err(error) = axum::serve(listener, routes).await {
            error!(%error, "no longer listening");
        }
    });
    Ok(health)
}

async fn readiness(State(Health(is_ready)): State<Health>) -> (StatusCode, &'static str) {
    if is_ready.load(Ordering::Relaxed) {
        (StatusCode::OK, "ok\n")
    } else {
        (StatusCode::SERVICE_UNAVAILABLE, "still starting; the log says what it waits for\n")
    }
}

fn scrape(metrics: &Registry) -> Response {
    let mut text = String::new();
    match prometheus_client::encoding::text::encode(&mut text, metrics) {
        Ok(()) => {
            ([(header::CONTENT_TYPE, "application/openmetrics-text; version=1.0.0; charset=utf-8")], text)
                .into_response()
        }
        Err(_) => StatusCode::INTERNAL_SERVER_ERROR.into_response(),
    }
}
