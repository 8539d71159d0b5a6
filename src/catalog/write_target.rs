//! Tells scans which table the running statement writes. `sql` sets it, and `PaimonTable` looks it up.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use datafusion::catalog::Session;

use crate::paimon::table::Table;
use crate::view::TableState;

/// The state of the table that a statement writes. It is an extension of the session's configuration, so that every
/// scan of that table, in a subquery, a view or another catalog too, reads the rows that the commit builds on.
#[derive(Debug)]
pub(crate) struct WriteTarget {
    pub state: TableState,
    /// Whether the statement has planned a scan of the table.
    pub is_scanned: AtomicBool,
}

impl WriteTarget {
    pub(crate) fn new(state: TableState) -> Self {
        Self { state, is_scanned: AtomicBool::new(false) }
    }

    /// Returns the session's write target if it is this branch of this table.
    pub(super) fn of(session: &dyn Session, table: &Table) -> Option<Arc<Self>> {
        session.config().get_extension::<Self>().filter(|target| target.state.table.branch_root == table.branch_root)
    }
}
