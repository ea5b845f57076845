//! Running commands in pods, through the API server.

use std::time::Duration;

use k8s_openapi::api::core::v1::Pod;
use kube::api::{Api, AttachParams};
use tokio::io::AsyncReadExt;

use super::error::{Problem, Result};
use super::{Cluster, ClusterError};
use crate::api::ObjectRef;

const LONGEST_OUTPUT: u64 = 4096;

pub struct Exit {
    pub code: i32,
    /// The start of standard output.
    pub output: String,
}

impl Cluster {
    /// Runs a command to its end. Only the connection is retried, never a command that began.
    pub async fn exec(
        &self,
        pod: &ObjectRef,
        container: &str,
        command: &[&str],
        patience: Duration,
    ) -> Result<Exit> {
        let action = format!("run a command in {pod}");
        let options = AttachParams::default().container(container).stderr(false);
        let pods = Api::<Pod>::namespaced(self.client.clone(), pod.namespace());
        let attach = async || Ok(pods.exec(&pod.name, command.iter().copied(), &options).await?);
        let mut process = self.retrying(&action, attach).await?;
        let (stdout, status) = (process.stdout(), process.take_status());
        let finish = async {
            let (mut stdout, mut output) = (stdout?, Vec::new());
            (&mut stdout).take(LONGEST_OUTPUT).read_to_end(&mut output).await.ok()?;
            tokio::io::copy(&mut stdout, &mut tokio::io::sink()).await.ok()?;
            Some((status?.await?, String::from_utf8_lossy(&output).into_owned()))
        };
        let cause = match tokio::time::timeout(patience, finish).await {
            Ok(Some((status, output))) => {
                let causes = status.details.and_then(|details| details.causes).unwrap_or_default();
                let failed = causes.into_iter().find(|cause| cause.reason.as_deref() == Some("ExitCode"));
                let succeeded = (status.status.as_deref() == Some("Success")).then_some(0);
                match succeeded.or_else(|| failed?.message?.parse().ok()) {
                    Some(code) => return Ok(Exit { code, output }),
                    None => Problem::not_run(status.message.unwrap_or_default()),
                }
            }
            Ok(None) => Problem::Unreachable("the connection closed before the command ended".to_owned()),
            Err(_) => Problem::Overran(patience),
        };
        Err(ClusterError { action, cause, given_up: None })
    }
}
