//! Holds the state that all partitions of one scan share. `planner` builds it, `open` reads it while tasks run, and
//! `source` shows it in `EXPLAIN`.

use std::sync::Arc;

use super::request::Request;
use super::spatial::QueryWindows;
use super::tasks::{Summary, Unresolved};
use crate::files::ReadContext;
use crate::view::View;

/// What all partitions of one scan have in common.
#[derive(Debug)]
pub(super) struct ScanState {
    pub view: Arc<View>,
    pub context: ReadContext,
    pub summary: Summary,
    pub windows: QueryWindows,
    /// Whether the projection has one of the row address columns.
    pub with_addresses: bool,
    /// Whether every file that is read is Parquet. Otherwise the scan takes no filter over from the plan.
    pub is_all_parquet: bool,
    pub request: Request,
    /// The view's index of each file that is read, and how many of its rows are hidden, if known.
    pub read: Vec<(usize, Option<u64>)>,
    pub unresolved: Unresolved,
}

impl ScanState {
    /// Returns the names and values that `EXPLAIN` shows for the scan.
    pub(super) fn explain_fields(&self) -> Vec<(&'static str, String)> {
        let Self { view, summary, windows, .. } = self;
        let mut explain_fields = vec![
            ("snapshot", view.snapshot_id.map_or("none".to_owned(), |id| id.to_string())),
            ("files_kept", summary.kept.to_string()),
            ("files_skipped", view.total_files.saturating_sub(summary.kept).to_string()),
            ("deletion_vectors", summary.with_stored_vector.to_string()),
            ("files_resolved", summary.resolved.to_string()),
            ("files_merged", summary.merged.to_string()),
        ];
        if windows.len() > 0 {
            explain_fields.push(("spatial_windows", windows.len().to_string()));
        }
        explain_fields
    }
}
