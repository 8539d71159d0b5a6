//! Runs the steps that follow a commit: compaction, the commit callback and snapshot expiry.
//! `TableWriter` calls it after each commit. A new step gets a place in [`DUTIES`].

use std::collections::HashSet;

use super::changes::CommitId;
use super::compact::{Compacted, compact};
use super::compaction::{Request, Trigger};
use super::context::WriteContext;
use super::maintenance::{Retention, expire_snapshots};
use crate::error::{Error, ErrorKind, Result, error};
use crate::paimon::table::Table;
use crate::view::{BucketId, TableState};

#[derive(Clone, Copy)]
enum Duty {
    Compact,
    Callback,
    Expire,
}

/// The callback sees the compaction too, and has let go of old snapshots before they expire.
const DUTIES: [Duty; 3] = [Duty::Compact, Duty::Callback, Duty::Expire];

/// A commit of rows.
pub(super) struct RowCommit<'a> {
    pub id: &'a CommitId,
    /// The buckets that it added files to.
    pub buckets: &'a HashSet<BucketId>,
}

/// Runs the duties, and moves `state` on by what they commit. `rows` is `None` after a compaction.
/// Every error from here says that the change itself is committed.
pub(super) async fn after_commit(
    state: &mut TableState,
    rows: Option<RowCommit<'_>>,
    context: &WriteContext,
) -> Result<()> {
    // A failed compaction must not keep the commit from being published.
    let mut outcome = Ok(());
    for duty in DUTIES {
        match (duty, &rows) {
            (Duty::Compact, Some(rows)) => outcome = compact_written_buckets(state, rows, context).await,
            (Duty::Callback, _) if context.callback.applies_to(&state.schema) => {
                context.callback.after_commit(&state.table).await?
            }
            (Duty::Expire, _) if outcome.is_ok() => {
                if let Err(cause) = expire(state, context).await {
                    let name = &state.table.name;
                    log::warn!("table {name}: automatic expiry failed, and the next write tries again: {cause}");
                }
            }
            _ => {}
        }
    }
    outcome
}

/// Runs `CALL sys.compact`, and the duties that follow it.
pub(crate) async fn compact_on_request(table: &Table, request: &Request, context: &WriteContext) -> Result<Compacted> {
    let state = TableState::latest(table).await?;
    super::support::check_writable(&state.schema)?;
    let id = CommitId::fresh(state.schema.config().write()?);
    let (mut state, compacted) = compact(state, &Trigger::Request(request), &id, context).await?;
    after_commit(&mut state, None, context).await?;
    Ok(compacted)
}

/// A failure is an error only where readers cannot see the rows without the compaction.
async fn compact_written_buckets(state: &mut TableState, rows: &RowCommit<'_>, context: &WriteContext) -> Result<()> {
    match compact(state.clone(), &Trigger::Write(rows.buckets), rows.id, context).await {
        Ok((compacted, _)) => *state = compacted,
        Err(cause) if state.schema.config().merge().map_or(true, |merge| merge.hides_level_zero()) => {
            return Err(rows_are_hidden(&state.table, cause));
        }
        Err(cause) => {
            let name = &state.table.name;
            log::warn!("table {name}: automatic compaction failed, and the next write tries again: {cause}");
        }
    }
    Ok(())
}

fn rows_are_hidden(table: &Table, cause: Error) -> Error {
    // A conflict's own advice is to run the statement again.
    let text = if cause.kind() == ErrorKind::Conflict { cause.without_advice().to_owned() } else { cause.to_string() };
    let name = &table.name;
    error!(
        Committed,
        source: cause,
        "the data is committed, but readers see it only after a compaction, which failed: {text}; do not repeat the statement, but run CALL sys.compact('{name}')"
    )
}

async fn expire(state: &TableState, context: &WriteContext) -> Result<()> {
    let config = state.schema.config();
    let retention = config.retention()?;
    let may_have_too_many = state.snapshot_id().is_some_and(|id| id as usize > retention.min_snapshots);
    if may_have_too_many && !config.write()?.write_only {
        expire_snapshots(&state.table, Retention::from(*retention), context).await?;
    }
    Ok(())
}
