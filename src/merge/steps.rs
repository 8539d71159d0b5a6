//! Describes what each record does to each column, under the partial-update and aggregation engines. That depends only
//! on row kinds and sequence groups, so `step_planner` works it out once, and `aggregate` follows it for every column.

use std::ops::Range;

/// What one record does to a column's aggregate.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Action {
    #[default]
    Skip,
    Add,
    /// The record's sequence is below the row's.
    AddLate,
    Retract,
    RetractLate,
}

/// What a key's records add up to.
pub(super) struct Outcome {
    pub records: Range<usize>,
    pub kind: i8,
    /// The record whose sequence number the result takes.
    pub last: usize,
}

/// The actions of a batch of records, and the outcome of each of its keys.
pub(super) struct Steps {
    /// For each record, whether the row is first set to that record's values.
    pub resets: Vec<bool>,
    /// For each record, the action on columns outside any sequence group.
    pub ungrouped: Vec<Action>,
    /// The same for each sequence group.
    pub grouped: Vec<Vec<Action>>,
    pub outcomes: Vec<Outcome>,
}
