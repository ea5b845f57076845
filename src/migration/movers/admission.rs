//! Finding, by dry runs, a shape in which a namespace admits one of Drover's pods.

use super::pod::MoverPod;
use super::variants::{borrowed, has_a_user, variants};
use crate::api::{Kind, Object};
use crate::cluster::{Persist, Query};
use crate::plan::placement::Consumer;
use crate::supervision::{Cause, Failure, Result};

impl MoverPod {
    pub async fn create_pod(&self, pod: Object, consumer: &Consumer) -> Result<()> {
        match self.create(Kind::POD, pod.clone()).await {
            Err(failure) if !failure.is_transient() => {
                self.create(Kind::POD, self.admissible(&pod, consumer).await??).await
            }
            outcome => outcome,
        }
    }

    /// Gives the refusal, if there would be one. No answer is an error.
    pub async fn dry_run_pod(&self, pod: Object, consumer: &Consumer) -> Result<Option<Failure>> {
        // A run that is taken up again may have it already, and a quota would count it twice.
        if self.cluster.get_if_allowed(&self.pod).await?.is_some()
            || self.cluster.dry_run_creation(&Kind::POD, &pod).await.is_ok()
        {
            return Ok(None);
        }
        Ok(self.admissible(&pod, consumer).await?.err())
    }

    /// The first of its variants that the server would admit, or else its refusal. No answer is an error.
    async fn admissible(&self, pod: &Object, consumer: &Consumer) -> Result<Result<Object>> {
        let limit_ranges =
            self.cluster.list_if_allowed(&Query::within(&Kind::LIMIT_RANGE, self.pod.namespace())).await?;
        let mut refusals: Vec<Failure> = Vec::new();
        for of_one_user in variants(pod, consumer, &limit_ranges) {
            for variant in of_one_user {
                let error = match self.cluster.create(&Kind::POD, &variant, Persist::DryRun).await {
                    Ok(admitted) if has_a_user(&admitted) => {
                        return self.give_back(variant, pod, consumer).await.map(Ok);
                    }
                    Ok(_) => break,
                    Err(error) => error,
                };
                // The application's account may be yet to arrive.
                let is_unanswered =
                    !error.is_verdict() || error.is_conflict() || error.is_passing() && refusals.is_empty();
                match error.refusal() {
                    _ if is_unanswered => return Err(error.into_write_failure()),
                    Some(Cause::WebhookDown) => return Ok(Err(error.into())),
                    _ => refusals.push(error.into()),
                }
            }
            // A quota is asked last, so only room is lacking, and other movers may be about to leave.
            if let Some(full) = refusals.iter().find(|refusal| refusal.cause() == Some(Cause::QuotaExceeded))
            {
                return Ok(Err(Failure::transient(full).caused_by(Cause::QuotaExceeded)));
            }
        }
        let first = refusals
            .into_iter()
            .next()
            .unwrap_or_else(|| Failure::permanent("admission takes away its user"));
        Ok(Err(match first.cause() {
            Some(Cause::PodSecurity | Cause::SecurityContextConstraint) => first.about(
                "a mover must run as root or as its workload's user; set runAsUser on the workload, or allow Pod \
                 Security's baseline level in the namespace",
            ),
            _ => first,
        }))
    }

    /// Keeps of the application's labels and annotations only what admission insists on, and then a key alone where
    /// that will do. With the rest, its Services and its controller would take the pod for one of theirs.
    async fn give_back(&self, mut variant: Object, plain: &Object, consumer: &Consumer) -> Result<Object> {
        for (pointer, _) in borrowed(plain, consumer) {
            for value in [None, Some("drover")] {
                let mut lesser = variant.clone();
                lesser.set(&pointer, value);
                if lesser == variant {
                    break;
                }
                match self.cluster.create(&Kind::POD, &lesser, Persist::DryRun).await {
                    Ok(_) => {
                        variant = lesser;
                        break;
                    }
                    Err(error)
                        if error.is_verdict()
                            && error.refusal().is_none_or(|cause| {
                                cause != Cause::QuotaExceeded && cause != Cause::WebhookDown
                            }) => {}
                    Err(error) => return Err(Failure::transient(error)),
                }
            }
        }
        Ok(variant)
    }
}
