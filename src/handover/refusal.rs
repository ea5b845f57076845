//! Why a side may not be stopped, started or written to. Each reads as said of a namespace.

use crate::api::{Author, Mark};

#[derive(Clone, Debug, PartialEq, thiserror::Error)]
pub enum Refusal {
    #[error(
        "it may be stale at the source, since {0}; to migrate it all the same, delete its ConfigMap {name}",
        name = Mark::NAME
    )]
    StaleSource(String),
    #[error(
        "it failed over to the destination at {0}, which is now the active side; fail back, or to overwrite it, \
         delete its ConfigMap {name} there",
        name = Mark::NAME
    )]
    FailedOver(String),
    #[error(
        "{} is in the middle of stopping it; let that end, or if its process has gone, repeat its command or run \
         `drover cancel`",
        .0.name
    )]
    Held(Author),
    #[error(
        "{} is cutting over to it; let that end, or if its process has gone, repeat its command or run `drover cancel`",
        .0.name
    )]
    Reserved(Author),
    #[error(
        "it was started again at the source, or its mark was changed there, so the destination was left as it was; \
         see that only one side runs"
    )]
    HoldLost,
    #[error("somebody parked it on the destination before it was ready")]
    Parked,
    #[error(
        "somebody else has started, stopped or handed it over meanwhile; see where it runs before you start it again"
    )]
    Overtaken,
    #[error("it has been parked for that failover already")]
    Fenced,
    #[error("the Migration was changed or deleted in mid-cutover")]
    Withdrawn,
    #[error(
        "the Migration has lost its decision, and its mark does not say which run of that name made it; see where \
         the application runs, and then delete the source's ConfigMap {name} to bring the source back",
        name = Mark::NAME
    )]
    Undecidable,

    // Of an activation.
    #[error(
        "{0}, so the data here may be stale; to go back to it all the same, and lose what was written there, stop \
         that side and pass --force"
    )]
    StaleSide(String),
    #[error(
        "this side was parked after it had taken over, and the other may have been started since; see that it has \
         not, and pass --force"
    )]
    MaybeStale,
    #[error(
        "nothing shows that the other side has stopped; name that with --source-context, or to start this side whether \
         or not it has, pass --skip-source"
    )]
    Unseen,
    #[error(
        "{0} still runs on the other side; cut over instead, or stop that with `drover deactivate --all`, or to run \
         both, pass --skip-source"
    )]
    Running(String),
    #[error(
        "its source has stopped because {0}; migrate from there instead, or to run both, pass --skip-source"
    )]
    ThirdSide(String),
}
