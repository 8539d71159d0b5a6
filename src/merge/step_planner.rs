//! Works out the [`Steps`] of a batch of records from their row kinds and sequence groups, by the rules of the
//! partial-update and aggregation engines. `combine` calls it before it folds the columns.

use std::ops::Range;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::row::{RowConverter, Rows, SortField};

use super::keys::columns_named;
use super::rules::MergeRules;
use super::steps::{Action, Outcome, Steps};
use crate::error::{Result, bail};
use crate::paimon::config::MergeEngine;
use crate::paimon::schema::row_kind::{DELETE, INSERT, is_retraction};

/// Tracks the sequence of one sequence group while a key's records are applied.
struct GroupSequence {
    columns: Vec<ArrayRef>,
    rows: Rows,
    /// The record whose sequence the row has now.
    current: Option<usize>,
}

impl GroupSequence {
    /// Returns whether the record is in order, and if so makes its sequence the current one. Returns `None` if it has
    /// no sequence and leaves the group alone.
    fn advance(&mut self, record: usize) -> Option<bool> {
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
    /// Returns the steps of `batch`. `keys` are the ranges of it that hold each key's records, in merge order.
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
                MergeEngine::PartialUpdate => steps.plan_partial_update(rules, kinds, records, &mut sequences)?,
                _ => steps.plan_aggregation(rules, kinds, records),
            };
            steps.outcomes.push(outcome);
        }
        Ok(steps)
    }

    fn plan_aggregation(&mut self, rules: &MergeRules, kinds: &[i8], records: Range<usize>) -> Outcome {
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

    fn plan_partial_update(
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
        let mut has_addition = false;
        let mut is_removed = false;
        let mut last = records.start;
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
                actions[record] = match (sequence.advance(record), retracts) {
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
