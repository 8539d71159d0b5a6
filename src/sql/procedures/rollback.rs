//! The procedures that take a table back to an earlier version. `write::maintenance` does the work.

use super::procedure::{Call, Procedure, ProcedureOutput, counts};
use crate::error::{Result, bail};
use crate::paimon::types::Kind;
use crate::view::{TableState, Version};
use crate::write::{maintenance, sync_partitions};

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "rollback_to",
        parameters: &[&["tag", "version"], &["snapshot_id", "snapshot"]],
        run: |call| Box::pin(rollback_to(call)),
    },
    Procedure {
        name: "rollback",
        parameters: &[&["tag", "version"], &["snapshot_id", "snapshot"]],
        run: |call| Box::pin(rollback_to(call)),
    },
    Procedure {
        name: "rollback_to_timestamp",
        parameters: &[&["timestamp"]],
        run: |call| Box::pin(rollback_to_timestamp(call)),
    },
];

async fn rollback_to(call: &Call<'_>) -> Result<ProcedureOutput> {
    let arguments = call.arguments;
    let version = match (arguments.version("tag"), arguments.number("snapshot_id")?) {
        (Some(version), None) => version,
        (None, Some(id)) => Version::Snapshot(id),
        _ => bail!(Invalid, "a rollback takes either a tag or a snapshot_id"),
    };
    roll_back(call, version).await
}

async fn rollback_to_timestamp(call: &Call<'_>) -> Result<ProcedureOutput> {
    // A time could stand for another snapshot by the time the rollback looks again.
    let then = TableState::at(&call.table.handle, &Version::TimestampMillis(call.arguments.epoch_millis("timestamp")?))
        .await?;
    roll_back(call, Version::Snapshot(then.snapshot_id().unwrap_or_default())).await
}

async fn roll_back(call: &Call<'_>, version: Version) -> Result<ProcedureOutput> {
    let done = maintenance::rollback_to(&call.table.handle, &version, &call.context).await?;
    sync_partitions(&call.table.handle).await?;
    let mut output = counts(&[
        ("previous_snapshot_id", done.previous_snapshot_id),
        ("current_snapshot_id", done.current_snapshot_id),
    ]);
    if !done.deleted_tags.is_empty() {
        output.columns.push(("deleted_tags", Kind::STRING));
        output.rows[0].push(done.deleted_tags.join(", ").into());
    }
    Ok(output)
}
