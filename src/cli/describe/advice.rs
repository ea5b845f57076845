//! What to do about a refusal. Drover's own name their remedy, and an API server's do not.

/// The first whose phrase is in the reason applies.
const ADVICE: [(&str, &str); 11] = [
    ("exceeded quota", "Raise that ResourceQuota on the destination."),
    (
        "failed calling webhook",
        "Mend that webhook's backend on the destination, or exempt the namespace from it.",
    ),
    (
        "denied",
        "A policy on the destination refuses these. Exempt them from it, or change them on the way with --transform.",
    ),
    (
        "violates PodSecurity",
        "Relax the namespace's Pod Security labels on the destination, or change the pods with --transform.",
    ),
    ("is being terminated", "Wait until the namespace has gone from the destination."),
    (
        "is forbidden",
        "Grant that right on the cluster named. A pair in the admin namespace has them all on its destination.",
    ),
    (
        "immutable",
        "That field cannot be changed in place. Delete the destination's copy, if it holds nothing of value.",
    ),
    (
        "is invalid",
        "The destination does not accept these as they are. Change them with --transform, or leave them out with spec.excludeSelectors.",
    ),
    (
        "unknown field",
        "The destination's version of this kind is older. Upgrade it, or remove the field with --transform.",
    ),
    ("panicked", "This is a bug in Drover. Please report it, with the daemon's log."),
    (
        "gave up after",
        "Check that cluster's health, and the route to it. retry.give_up_after sets how long Drover keeps trying.",
    ),
];

pub fn advice(reason: &str) -> Option<&'static str> {
    ADVICE.iter().find(|(phrase, _)| reason.contains(phrase)).map(|(_, advice)| *advice)
}
