//! Letting held calls go to the destination.

use futures::future::try_join_all;

use crate::bridge::End;
use crate::migration::context::MigrationContext;
use crate::relay::Calls;
use crate::supervision::Result;

/// As [`Step::ForwardCalls`](crate::handover::Step). An entrance that has been called home since holds nothing.
pub async fn forward_calls(
    migration: &MigrationContext,
    namespaces: impl IntoIterator<Item = &String>,
) -> Result<()> {
    let source = &migration.shared.source;
    let forward = async |namespace: &String| {
        let mut ends = End::within(source, namespace).await?;
        ends.retain(|end| end.is_an_entrance() && end.record.run == migration.uid);
        try_join_all(ends.iter().map(|end| end.order(source, Calls::Forward, |calls| calls == Calls::Hold)))
            .await
    };
    try_join_all(namespaces.into_iter().map(forward)).await.map(drop)
}
