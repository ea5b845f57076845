//! Credentials that are replaced while a process runs, as in a kubeconfig that is written again.

use std::sync::Arc;
use std::time::Duration;

use futures::future::BoxFuture;
use http::{Request, Response, StatusCode};
use kube::client::Body;
use parking_lot::Mutex;
use tokio::time::Instant;

use super::{Cluster, client};

/// Requests that were in flight are refused together, and a login plugin may be slow.
const ONE_EPISODE: Duration = Duration::from_secs(2);

struct Renewal {
    client: Mutex<kube::Client>,
    last_try: Mutex<Option<Instant>>,
    server: Arc<str>,
    reread: Box<dyn Fn() -> BoxFuture<'static, Option<kube::Config>> + Send + Sync>,
}

impl Cluster {
    /// Takes the credentials that `reread` gives whenever its own are refused, in its watches too.
    pub fn renewing(
        self,
        reread: impl Fn() -> BoxFuture<'static, Option<kube::Config>> + Send + Sync + 'static,
    ) -> Self {
        let (client, server) = (self.client.clone().into(), self.server.clone());
        let renewal =
            Arc::new(Renewal { client, last_try: Mutex::default(), server, reread: Box::new(reread) });
        let service = tower::service_fn(move |request| renewal.clone().send(request));
        Self { client: kube::Client::new(service, self.default_namespace()), ..self }
    }
}

impl Renewal {
    async fn send(self: Arc<Self>, request: Request<Body>) -> Result<Response<Body>, kube::Error> {
        let client = self.client.lock().clone();
        let response = client.send(request).await?;
        if response.status() == StatusCode::UNAUTHORIZED && self.is_due() {
            self.renew().await;
        }
        Ok(response)
    }

    fn is_due(&self) -> bool {
        let mut last_try = self.last_try.lock();
        let is_due = last_try.is_none_or(|last| last.elapsed() >= ONE_EPISODE);
        *last_try = last_try.filter(|_| !is_due).or(Some(Instant::now()));
        is_due
    }

    async fn renew(&self) -> Option<()> {
        // The file may by now have another current context, and so lead to another cluster.
        let access = (self.reread)().await.filter(|access| access.cluster_url == *self.server)?;
        let renewed = tokio::task::spawn_blocking(|| client(access).ok()).await.ok()??;
        *self.client.lock() = renewed;
        Some(())
    }
}
