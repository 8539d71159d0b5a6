//! What follows a commit: compaction, publication and expiry.

use std::collections::HashSet;

use super::commit::CommitId;
use super::compaction::{self, Trigger};
use super::context::WriteContext;
use super::maintenance::{Retention, expire_snapshots};
use crate::error::{Error, ErrorKind, Result, error};
use crate::paimon::options::Options;
use crate::paimon::table::Table;
use crate::publish::publish_commit;
use crate::view::BucketId;

pub(super) fn is_write_only(options: &Options) -> Result<bool> {
    options.flag("write-only", options.flag("write.compaction-skip", false)?)
}

/// Every error from here says that the change itself is committed.
pub(super) async fn after_commit(
    table: &Table,
    id: &CommitId,
    written: &HashSet<BucketId>,
    context: &WriteContext,
) -> Result<()> {
    let schema = table.schemas().await.map_err(|cause| unpublished(table, &cause))?.latest;
    let compacted = compaction::run(table, &Trigger::Write(written), id, context).await;
    publish(table, context).await?;
    match compacted {
        Err(cause) if schema.is_keyed() && schema.options.hides_level_zero().unwrap_or(true) => {
            // A conflict's own advice is to run the statement again.
            let cause =
                if cause.kind() == ErrorKind::Conflict { cause.without_advice().to_owned() } else { cause.to_string() };
            let name = &table.name;
            return Err(error!(
                Committed,
                "the data is committed, but readers see it only after a compaction, which failed: {cause}; do not repeat the statement, but run CALL sys.compact('{name}')"
            ));
        }
        Err(cause) => {
            log::warn!("table {}: automatic compaction failed, and the next write tries again: {cause}", table.name)
        }
        Ok(_) => {}
    }
    expire(table, &schema.options, context).await;
    Ok(())
}

pub(super) async fn expire(table: &Table, options: &Options, context: &WriteContext) {
    let expire = async {
        if is_write_only(options)? {
            Ok(0)
        } else {
            expire_snapshots(table, Retention::of_table(options)?, context).await
        }
    };
    if let Err(cause) = expire.await {
        log::warn!("table {}: automatic expiry failed, and the next write tries again: {cause}", table.name);
    }
}

/// Publishes a change that is already committed.
pub(super) async fn publish(table: &Table, context: &WriteContext) -> Result<()> {
    publish_commit(table, context.pool()).await.map_err(|cause| unpublished(table, &cause))
}

pub(super) fn unpublished(table: &Table, cause: &Error) -> Error {
    let name = &table.name;
    error!(
        Committed,
        "the change to table {name} is committed, but publishing it to Iceberg failed: {cause}; do not repeat the statement: the next commit catches up, and so does CALL sys.publish_iceberg('{name}')"
    )
}
