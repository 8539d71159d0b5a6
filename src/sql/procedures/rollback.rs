//! The procedures that take a table back to an earlier version. `write::maintenance` does the work.

use super::procedure::{Call, Procedure, ProcedureOutput, counts};
use crate::error::{Result, bail};
use crate::paimon::types::Kind;
use crate::view::Version;
use crate::write::maintenance;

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
];

async fn rollback_to(call: &Call<'_>) -> Result<ProcedureOutput> {
    let Call { table, arguments, context, .. } = call;
    let version = match (arguments.version("tag"), arguments.number("snapshot_id")?) {
        (Some(version), None) => version,
        (None, Some(id)) => Version::Snapshot(id),
        _ => bail!(Invalid, "a rollback takes either a tag or a snapshot_id"),
    };
    let done = maintenance::rollback_to(&table.handle, &version, context).await?;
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
