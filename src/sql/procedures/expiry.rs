//! The procedures that remove what a table no longer needs. `write::maintenance` does the work.

use super::procedure::{Call, Procedure, ProcedureOutput, counts};
use crate::error::Result;
use crate::paimon::config::RetentionConfig;
use crate::paimon::types::Kind;
use crate::write::maintenance::{self, OrphanAction, Retention};

pub(super) const PROCEDURES: &[Procedure] = &[
    Procedure {
        name: "expire_snapshots",
        parameters: &[&["retain_max"], &["retain_min"], &["older_than"], &["max_deletes"]],
        run: |call| Box::pin(expire_snapshots(call)),
    },
    Procedure {
        name: "remove_orphan_files",
        parameters: &[&["older_than"], &["dry_run"]],
        run: |call| Box::pin(remove_orphan_files(call)),
    },
];

/// A day, as in Java, which is longer than any write should take.
const DEFAULT_ORPHAN_AGE_MILLIS: i64 = 24 * 3600 * 1000;

async fn expire_snapshots(call: &Call<'_>) -> Result<ProcedureOutput> {
    let Call { table, arguments, context, .. } = call;
    let configured = *table.schema.config().retention()?;
    let max_snapshots = arguments.number("retain_max")?.unwrap_or(configured.max_snapshots);
    let config = RetentionConfig {
        min_snapshots: arguments.number("retain_min")?.unwrap_or(configured.min_snapshots.min(max_snapshots)),
        max_snapshots,
        expire_limit: arguments.number("max_deletes")?.unwrap_or(usize::MAX),
        ..configured
    };
    let retention =
        Retention { config, older_than: arguments.instant("older_than")?.unwrap_or(config.cutoff_millis()) };
    Ok(counts(&[("expired_snapshots", maintenance::expire_snapshots(&table.handle, retention, context).await? as i64)]))
}

async fn remove_orphan_files(call: &Call<'_>) -> Result<ProcedureOutput> {
    let Call { table, arguments, context, .. } = call;
    let older_than =
        arguments.instant("older_than")?.unwrap_or(chrono::Utc::now().timestamp_millis() - DEFAULT_ORPHAN_AGE_MILLIS);
    let action = if arguments.flag("dry_run")? { OrphanAction::DryRun } else { OrphanAction::Delete };
    let orphans = maintenance::remove_orphan_files(&table.handle, older_than, action, context).await?;
    let rows = orphans.into_iter().map(|(file, size)| vec![file.to_string().into(), (size as i64).into()]);
    let columns = vec![("file_path", Kind::STRING), ("file_size_in_bytes", Kind::BigInt)];
    Ok(ProcedureOutput { columns, rows: rows.collect() })
}
