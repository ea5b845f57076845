//! The vocabulary shared with clusters: Drover's resources, other people's objects, and the
//! labels and annotations that Drover reads and writes. Everything stored under these names is
//! a public format.

mod action;
pub mod age;
mod app_wrapper;
mod audit;
mod bridge;
mod claims;
pub mod clock;
mod cluster_pair;
mod crds;
mod cutover;
mod domain;
mod forecast;
pub mod keys;
mod kind;
mod lenient;
mod mark;
mod migration;
mod migration_status;
pub mod names;
mod object;
mod offspring;
pub mod overflow;
mod packed;
mod reclass;
mod registration;
mod rehearsal;
mod rule;
mod schedule;
mod schemas;
pub mod text;
mod transformation;
mod waves;

pub use action::{
    ActionResource, ActionSpec, ActionStage, ActionState, ActionStatus, FailbackParameter, FailoverParameter,
    NamespaceOutcome,
};
pub use app_wrapper::{
    AppWrapper, GenericItem, PendingPod, Requeuing, WrapperCondition, WrapperSpec, WrapperState,
    WrapperStatus,
};
pub use audit::{AuditStatus, Contents, Difference, Evidence};
pub use bridge::{BridgeOptions, Direction, PlannedBridge};
pub use claims::{
    ATTRIBUTES_CLASS, CLAIM_CAPACITY, CLAIM_SIZE, CURRENT_CLASS, CopyState, MODIFY_ERROR, Modification,
    RECLAIM_POLICY, RESIZE_ERROR, RESIZE_PENDING, RESIZE_STATE, Staged, WholeCopy,
};
pub use cluster_pair::{
    ClusterPair, ClusterPairSpec, ClusterPairStatus, DirectOptions, Listener, NetworkPath, PairState,
    ServiceType, Transport,
};
pub use crds::crds;
pub use cutover::{CutoverOptions, CutoverPhase, CutoverStatus, Handoff, STOP_BY, WAIT_FOR_GO};
pub use domain::{
    ClusterDomainUpdate, ClusterDomainsStatus, Domain, DomainState, DomainUpdateSpec, Domains, SyncStatus,
    UpdateStatus,
};
pub use forecast::{
    Action, Awaited, Check, Counts, Draw, Estimate, FieldChange, Finding, FindingSeverity, Forecast,
    LeftBehind, PlannedChange,
};
pub(crate) use kind::kind;
pub use kind::{Kind, KindNames};
pub use mark::{Active, Author, Mark, Record};
pub use migration::{Migration, MigrationSpec, OnConflict};
pub use migration_status::{
    ClassEntry, ClassState, Condition, Consistency, HeldContainer, MigrationStatus, ResourceEntry,
    RuleCleanup, Stage, State, VolumeEntry, is_final,
};
pub use object::{Object, ObjectRef, Owner};
pub use packed::Packed;
pub use reclass::{Reclass, ReclassStatus, Reclassed};
pub use registration::{
    BUILT_IN_KINDS, Field, RegisteredKind, Registration, Sign, Suspend, SuspendType, built_in_registrations,
};
pub use rehearsal::{Origin, Rehearsal, RehearsalStatus, Rehearsals, span};
pub use rule::{Rule, RuleAction, RuleItem};
pub use schedule::{
    DEFAULT_POLICY, MigrationSchedule, NamespacedSchedulePolicy, Policy, Recurrence, SchedulePolicy,
    ScheduleSpec, ScheduleStatus, ScheduledRun, built_in_policies, keeps_movers, schedule_state,
};
pub use transformation::{
    RegistryRewrite, ResourceTransformation, TransformPath, TransformSpec, TransformSpecs,
    TransformationStatus,
};
pub use waves::{
    Group, GroupState, GroupStatus, MigrationPlan, PlanSpec, PlanState, PlanStatus, PlanSummary,
    PlanTemplate, Wave, WaveStatus, Window,
};
