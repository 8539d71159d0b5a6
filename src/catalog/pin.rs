//! Keeps one state of a table for all scans of one query. Table providers and system tables ask here.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;

use datafusion::catalog::Session;
use tokio::sync::OnceCell;

use super::write_target::WriteTarget;
use crate::cache::{Cache, Fingerprint};
use crate::error::Result;
use crate::paimon::table::Table;
use crate::view::TableState;

#[derive(Debug, Default)]
pub(super) struct SnapshotPin {
    state: OnceCell<TableState>,
    /// How many scans of the table the query has planned.
    pub scans: AtomicUsize,
    /// How many of the scans have left out level 0.
    pub scans_without_level_zero: AtomicUsize,
}

/// Returns a value that the scans of one table in one query share. A query is identified by its session and start time.
pub(super) fn shared_in_query<T: Default + Send + Sync + 'static>(
    session: &dyn Session,
    cache: &Cache,
    table: impl std::hash::Hash,
) -> Arc<T> {
    match session.execution_props().query_execution_start_time {
        Some(start) => cache.shared(Fingerprint::of((table, session.session_id(), start))),
        None => Arc::default(),
    }
}

/// Returns the branch's newest state for this query. It stays the same while the returned pin is held.
pub(super) async fn pin_latest(session: &dyn Session, table: &Table) -> Result<(TableState, Arc<SnapshotPin>)> {
    if let Some(target) = WriteTarget::of(session, table) {
        return Ok((target.state.clone(), Arc::default()));
    }
    let pin: Arc<SnapshotPin> = shared_in_query(session, &table.cache, &table.branch_root);
    let state = pin.state.get_or_try_init(|| TableState::latest(table)).await?.clone();
    Ok((state, pin))
}
