//! Defines the report that `sync` returns: the status of each table, and what became of each change.

use std::fmt;

use serde::Serialize;

/// A table's state after a run. It prints and serializes as `IN_SYNC`, `READ_FAILED` and so on.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "SCREAMING_SNAKE_CASE")]
#[non_exhaustive]
pub enum Status {
    /// It matched its declaration already.
    InSync,
    /// It was created or changed, and matches now.
    Applied,
    /// It still differs, because of a dry run or a drop that was not allowed.
    Drift,
    /// It needs a change that is not safe, so none was made.
    Blocked,
    /// Its declaration is not valid.
    InvalidDeclaration,
    /// Its schema cannot be read in full, so nothing was planned.
    ReadFailed,
    /// The planned change was refused or failed.
    ExecutionFailed,
}

impl Status {
    /// Whether something went wrong, as opposed to being in sync or having drifted.
    pub fn is_failure(self) -> bool {
        !matches!(self, Self::InSync | Self::Applied | Self::Drift)
    }
}

/// What became of one change.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Disposition {
    /// It was not made in this run.
    Planned,
    /// It was made.
    Applied,
    /// It drops a column, which was not allowed.
    Withheld,
    /// It cannot be made safely.
    Blocked,
}

/// One difference between a table and its declaration.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Change {
    /// What would remove the difference, and why it is withheld or blocked if it is.
    pub description: String,
    /// What became of it.
    pub disposition: Disposition,
}

impl Change {
    pub(super) fn new(description: String, disposition: Disposition) -> Self {
        Self { description, disposition }
    }
}

/// The plan for one table, and its result.
#[derive(Debug, Clone, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct TableOutcome {
    /// `database.table`
    pub table: String,
    /// Its state now.
    pub status: Status,
    /// The plan.
    pub changes: Vec<Change>,
    /// Why it failed.
    pub error: Option<String>,
}

impl TableOutcome {
    pub(super) fn new(table: &str) -> Self {
        Self { table: table.to_owned(), status: Status::InvalidDeclaration, changes: Vec::new(), error: None }
    }

    /// Marks the planned changes as applied.
    pub(super) fn mark_applied(&mut self) {
        for change in &mut self.changes {
            if change.disposition == Disposition::Planned {
                change.disposition = Disposition::Applied;
            }
        }
    }

    pub(super) fn set_status_from_changes(&mut self) {
        self.status = match &self.changes[..] {
            [] => Status::InSync,
            changes if changes.iter().all(|change| change.disposition == Disposition::Applied) => Status::Applied,
            _ => Status::Drift,
        };
    }
}

fn write_name(value: impl Serialize, f: &mut fmt::Formatter<'_>) -> fmt::Result {
    f.pad(serde_json::to_value(value).unwrap_or_default().as_str().unwrap_or_default())
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}

impl fmt::Display for Disposition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write_name(self, f)
    }
}
