//! What to do about a refusal. Drover's own name their remedy, and an API server's do not.

use crate::cluster::wording;
use crate::supervision::Cause;

pub fn advice(reason: &str) -> Option<&'static str> {
    wording::causes_in(reason).find_map(remedy)
}

fn remedy(cause: Cause) -> Option<&'static str> {
    Some(match cause {
        Cause::QuotaExceeded => "Raise that ResourceQuota on the destination.",
        Cause::WebhookDown => {
            "Mend that webhook's backend on the destination, or exempt the namespace from it."
        }
        Cause::Denied => {
            "A policy on the destination refuses these. Exempt them from it, or change them on the way with --transform."
        }
        Cause::PodSecurity => {
            "Relax the namespace's Pod Security labels on the destination, or change the pods with --transform."
        }
        Cause::NamespaceTerminating => "Wait until the namespace has gone from the destination.",
        Cause::Forbidden => {
            "Grant that right on the cluster named. A pair in the admin namespace has them all on its destination."
        }
        Cause::Immutable => {
            "That field cannot be changed in place. Delete the destination's copy, if it holds nothing of value."
        }
        Cause::Invalid => {
            "The destination does not accept these as they are. Change them with --transform, or leave them out with spec.excludeSelectors."
        }
        Cause::UnknownField => {
            "The destination's version of this kind is older. Upgrade it, or remove the field with --transform."
        }
        Cause::ImageNotPulled => {
            "If the image is there, see that it is of the nodes' architecture, and give a private registry's Secret as mover.image_pull_secrets."
        }
        Cause::Panic => "This is a bug in Drover. Please report it, with the daemon's log.",
        Cause::GaveUp => {
            "Check that cluster's health, and the route to it. retry.give_up_after sets how long Drover keeps trying."
        }
        _ => return None,
    })
}
