//! What each record does to each column, under the partial-update and aggregation engines.
//!
//! That depends only on row kinds and sequence groups, so it is worked out once for all columns.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::row::{RowConverter, Rows, SortField};

use super::keys::columns_named;
use super::rules::MergeRules;
use crate::error::{Result, bail};
use crate::paimon::options::MergeEngine;
use crate::paimon::schema::row_kind::{DELETE, INSERT, is_retraction};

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

pub(super) struct Steps {
    /// For each record, whether the row is first set to that record's values.
    pub resets: Vec<bool>,
    /// For each record, the action on columns outside any sequence group.
    pub ungrouped: Vec<Action>,
    /// The same for each sequence group.
    pub grouped: Vec<Vec<Action>>,
    pub outcomes: Vec<Outcome>,
}

struct GroupSequence {
    columns: Vec<ArrayRef>,
    rows: Rows,
    /// The record whose sequence the row has now.
    current: Option<usize>,
}

impl GroupSequence {
    /// Whether the record is in order, or `None` if it has no sequence and leaves the group alone.
    fn admit(&mut self, record: usize) -> Option<bool> {
        if self.columns.iter().all(|column| column.is_null(record)) {
            return None;
        }
        let in_order = self.current.is_none_or(|current| self.rows.row(record) >= self.rows.row(current));
        if in_order {
            self.current = Some(record);
        }
        Some(in_order)
    }
}

impl Steps {
    /// `keys` are the ranges of `batch` that hold each key's records, in merge order.
    pub(super) fn plan(
        rules: &MergeRules,
        batch: &RecordBatch,
        kinds: &[i8],
        keys: impl Iterator<Item = Range<usize>>,
    ) -> Result<Self> {
        let mut sequences = Vec::new();
        for group in &rules.groups {
            let columns = columns_named(batch, &group.sequence)?;
            let converter =
                RowConverter::new(columns.iter().map(|column| SortField::new(column.data_type().clone())).collect())?;
            sequences.push(GroupSequence { rows: converter.convert_columns(&columns)?, columns, current: None });
        }
        let actions = vec![Action::Skip; kinds.len()];
        let mut steps = Self {
            resets: vec![false; kinds.len()],
            grouped: vec![actions.clone(); sequences.len()],
            ungrouped: actions,
            outcomes: Vec::new(),
        };
        for records in keys {
            let outcome = match rules.engine {
                MergeEngine::PartialUpdate => steps.partial_update(rules, kinds, records, &mut sequences)?,
                _ => steps.aggregation(rules, kinds, records),
            };
            steps.outcomes.push(outcome);
        }
        Ok(steps)
    }

    fn aggregation(&mut self, rules: &MergeRules, kinds: &[i8], records: Range<usize>) -> Outcome {
        for record in records.clone() {
            match kinds[record] {
                DELETE if rules.delete_removes_row => self.resets[record] = true,
                kind if is_retraction(kind) => self.ungrouped[record] = Action::Retract,
                _ => self.ungrouped[record] = Action::Add,
            }
        }
        let last = records.end - 1;
        Outcome { records, kind: if self.resets[last] { DELETE } else { INSERT }, last }
    }

    fn partial_update(
        &mut self,
        rules: &MergeRules,
        kinds: &[i8],
        records: Range<usize>,
        sequences: &mut [GroupSequence],
    ) -> Result<Outcome> {
        let set_all = |sequences: &mut [GroupSequence], record| {
            sequences.iter_mut().for_each(|sequence| sequence.current = record)
        };
        set_all(sequences, None);
        let (mut has_addition, mut is_removed, mut last) = (false, false, records.start);
        for record in records.clone() {
            let retracts = is_retraction(kinds[record]);
            is_removed = false;
            if retracts && record == records.start {
                self.resets[record] = true;
                set_all(sequences, Some(record));
            }
            if retracts && rules.ignore_delete {
                continue;
            }
            last = record;
            if !retracts {
                has_addition = true;
                self.ungrouped[record] = Action::Add;
            } else if sequences.is_empty() {
                if !rules.delete_removes_row {
                    bail!(Invalid, "a partial-update table holds a delete record; set option 'ignore-delete' = 'true'");
                }
                is_removed = kinds[record] == DELETE;
            }
            for ((sequence, actions), group) in sequences.iter_mut().zip(&mut self.grouped).zip(&rules.groups) {
                actions[record] = match (sequence.admit(record), retracts) {
                    (None, _) => Action::Skip,
                    (Some(true), false) => Action::Add,
                    (Some(false), false) => Action::AddLate,
                    (Some(true), true) => Action::Retract,
                    (Some(false), true) => Action::RetractLate,
                };
                is_removed |= actions[record] == Action::Retract && kinds[record] == DELETE && group.delete_removes_row;
            }
            if is_removed {
                self.resets[record] = true;
                self.grouped.iter_mut().for_each(|actions| actions[record] = Action::Skip);
                set_all(sequences, Some(record));
            }
        }
        Ok(Outcome { records, kind: if is_removed || !has_addition { DELETE } else { INSERT }, last })
    }
}
