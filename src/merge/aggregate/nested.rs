//! Implements the `nested_update` and `nested_partial_update` aggregate functions, which treat an array of rows as a
//! table. Rows stay in the order in which their keys first came. `Aggregator::fold` calls it for one column at a time.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, StructArray, UInt32Array};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::Rows;

use super::aggregator::Aggregator;
use super::collections::{encode, flatten, items_of, lists_of};
use super::fold::{Fold, Plan};
use crate::error::{Result, bail};
use crate::paimon::config::NullKeyStrategy;

pub(super) fn update(plan: &Plan, values: &ArrayRef) -> Result<ArrayRef> {
    let tables = Tables::new(plan.aggregator, values);
    let nested = &plan.aggregator.nested;
    let limit = nested.count_limit.unwrap_or(usize::MAX);
    let folded = if nested.key.is_empty() {
        plan.run(Append { tables, limit, encoded_rows: None })?
    } else {
        let sequences = if nested.sequence.is_empty() { None } else { Some(tables.encode(&nested.sequence)?) };
        plan.run(Upsert { tables, limit, keys: tables.encode(&nested.key)?, sequences })?
    };
    lists_of(tables.lists, folded)
}

pub(super) fn partial_update(plan: &Plan, values: &ArrayRef) -> Result<ArrayRef> {
    let DataType::List(element) = values.data_type() else { bail!(Invalid, "only an array can be a nested table") };
    let tables = Tables::new(plan.aggregator, values);
    let folded = plan.run(PartialUpdate { tables, keys: tables.encode(&plan.aggregator.nested.key)? })?;
    let (offsets, rows, nulls) = flatten(folded);
    let field_values = |(field, column): (usize, &ArrayRef)| {
        take(column, &UInt32Array::from_iter_values(rows.iter().map(|row| row.sources[field])), None)
    };
    let columns = tables.rows.columns().iter().enumerate().map(field_values).collect::<Result<_, _>>()?;
    let rows = StructArray::try_new(tables.rows.fields().clone(), columns, None)?;
    Ok(Arc::new(ListArray::try_new(Arc::clone(element), offsets, Arc::new(rows), Some(nulls))?))
}

/// Refuses a row with a NULL in its key, where the options make that an error.
pub(super) fn check_keys(aggregator: &Aggregator, values: &ArrayRef) -> Result<()> {
    if aggregator.nested.null_key_strategy != Some(NullKeyStrategy::Error) {
        return Ok(());
    }
    let tables = Tables::new(aggregator, values);
    let mut rows = (0..values.len()).filter_map(|record| tables.rows_of(record)).flatten();
    rows.try_for_each(|row| tables.takes_part(row).map(drop))
}

/// The nested tables of a batch of records. A row is known by its index among the rows of all of them.
#[derive(Clone, Copy)]
struct Tables<'a> {
    aggregator: &'a Aggregator,
    lists: &'a ListArray,
    rows: &'a StructArray,
}

impl<'a> Tables<'a> {
    fn new(aggregator: &'a Aggregator, values: &'a ArrayRef) -> Self {
        let lists = values.as_list::<i32>();
        Self { aggregator, lists, rows: lists.values().as_struct() }
    }

    fn rows_of(&self, record: usize) -> Option<Vec<u32>> {
        items_of(self.lists, self.lists.offsets(), record)
    }

    fn encode(&self, fields: &[usize]) -> Result<Rows> {
        encode(&fields.iter().map(|field| Arc::clone(self.rows.column(*field))).collect::<Vec<_>>())
    }

    fn is_present(&self, row: u32) -> bool {
        self.rows.is_valid(row as usize)
    }

    /// Returns `false` for a NULL row, and for one that is ignored because of a NULL in its key.
    fn takes_part(&self, row: u32) -> Result<bool> {
        if !self.is_present(row) {
            return Ok(false);
        }
        let nested = &self.aggregator.nested;
        let has_null_key = nested.key.iter().any(|field| self.rows.column(*field).is_null(row as usize));
        match nested.null_key_strategy {
            Some(NullKeyStrategy::Ignore) if has_null_key => Ok(false),
            Some(NullKeyStrategy::Error) if has_null_key => bail!(
                Invalid,
                "a nested row has NULL in its key; give it a value, or set option 'fields.{}.nested-key-null-strategy' to 'merge' or 'ignore'",
                self.aggregator.column
            ),
            _ => Ok(true),
        }
    }
}

/// `nested_update` without a key.
struct Append<'a> {
    tables: Tables<'a>,
    limit: usize,
    /// Only a retraction compares whole rows, so the first one encodes them.
    encoded_rows: Option<Rows>,
}

impl Fold for Append<'_> {
    type Value = Vec<u32>;

    fn value(&self, record: usize) -> Option<Vec<u32>> {
        self.tables.rows_of(record)
    }

    fn add(&mut self, state: Option<Vec<u32>>, input: Option<Vec<u32>>) -> Result<Option<Vec<u32>>> {
        let Some(input) = input else { return Ok(state) };
        let mut rows = state.unwrap_or_default();
        let room = self.limit.saturating_sub(rows.len());
        if room > 0 {
            rows.retain(|row| self.tables.is_present(*row));
            rows.extend(input.into_iter().filter(|row| self.tables.is_present(*row)).take(room));
        }
        Ok(Some(rows))
    }

    fn retract(&mut self, state: Option<Vec<u32>>, input: Option<Vec<u32>>) -> Result<Option<Vec<u32>>> {
        let Some(input) = input else { return Ok(state) };
        let Some(mut rows) = state else { return Ok(None) };
        let tables = self.tables;
        let encoded = match &mut self.encoded_rows {
            Some(encoded) => &*encoded,
            empty => &*empty.insert(encode(tables.rows.columns())?),
        };
        let present = input.into_iter().filter(|row| tables.is_present(*row));
        let retracted: HashSet<_> = present.map(|row| encoded.row(row as usize)).collect();
        rows.retain(|row| tables.is_present(*row) && !retracted.contains(&encoded.row(*row as usize)));
        Ok(Some(rows))
    }
}

/// `nested_update` with a key.
struct Upsert<'a> {
    tables: Tables<'a>,
    limit: usize,
    keys: Rows,
    sequences: Option<Rows>,
}

impl Upsert<'_> {
    /// Returns one row for each key. The limit turns down only the new keys of `input`.
    fn upsert(&self, state: Vec<u32>, input: Vec<u32>, sequences: Option<&Rows>) -> Result<Vec<u32>> {
        let mut rows = Vec::with_capacity(state.len() + input.len());
        let mut positions = HashMap::with_capacity(rows.capacity());
        let state = state.into_iter().map(|row| (row, usize::MAX));
        for (row, limit) in state.chain(input.into_iter().map(|row| (row, self.limit))) {
            if !self.tables.takes_part(row)? {
                continue;
            }
            match positions.entry(self.keys.row(row as usize)) {
                Entry::Occupied(position) => {
                    let kept: &mut u32 = &mut rows[*position.get()];
                    if sequences.is_none_or(|sequences| sequences.row(row as usize) >= sequences.row(*kept as usize)) {
                        *kept = row;
                    }
                }
                Entry::Vacant(position) if rows.len() < limit => {
                    position.insert(rows.len());
                    rows.push(row);
                }
                Entry::Vacant(_) => {}
            }
        }
        Ok(rows)
    }
}

impl Fold for Upsert<'_> {
    type Value = Vec<u32>;

    fn value(&self, record: usize) -> Option<Vec<u32>> {
        self.tables.rows_of(record)
    }

    fn add(&mut self, state: Option<Vec<u32>>, input: Option<Vec<u32>>) -> Result<Option<Vec<u32>>> {
        let Some(input) = input else { return Ok(state) };
        self.upsert(state.unwrap_or_default(), input, self.sequences.as_ref()).map(Some)
    }

    /// A retraction goes by the key alone, whatever its sequence says.
    fn retract(&mut self, state: Option<Vec<u32>>, input: Option<Vec<u32>>) -> Result<Option<Vec<u32>>> {
        let Some(input) = input else { return Ok(state) };
        let Some(state) = state else { return Ok(None) };
        let mut retracted = HashSet::new();
        for row in input {
            if self.tables.takes_part(row)? {
                retracted.insert(self.keys.row(row as usize));
            }
        }
        let mut rows = self.upsert(state, Vec::new(), None)?;
        rows.retain(|row| !retracted.contains(&self.keys.row(*row as usize)));
        Ok(Some(rows))
    }
}

/// A row that is put together from several rows with one key.
struct PartialRow {
    /// The first of them.
    first: u32,
    /// For each field, the row that gives its value.
    sources: Vec<u32>,
}

struct PartialUpdate<'a> {
    tables: Tables<'a>,
    keys: Rows,
}

impl Fold for PartialUpdate<'_> {
    type Value = Vec<PartialRow>;

    fn value(&self, record: usize) -> Option<Vec<PartialRow>> {
        let whole = |row| PartialRow { first: row, sources: vec![row; self.tables.rows.num_columns()] };
        let rows = self.tables.rows_of(record)?.into_iter();
        Some(rows.filter(|row| self.tables.is_present(*row)).map(whole).collect())
    }

    fn add(&mut self, state: Option<Self::Value>, input: Option<Self::Value>) -> Result<Option<Self::Value>> {
        let Some(input) = input else { return Ok(state) };
        let mut rows: Vec<PartialRow> = Vec::new();
        let mut positions = HashMap::new();
        for row in state.into_iter().flatten().chain(input) {
            if !self.tables.takes_part(row.first)? {
                continue;
            }
            let position = *positions.entry(self.keys.row(row.first as usize)).or_insert(rows.len());
            let Some(kept) = rows.get_mut(position) else {
                rows.push(row);
                continue;
            };
            for ((kept, source), column) in kept.sources.iter_mut().zip(row.sources).zip(self.tables.rows.columns()) {
                if column.is_valid(source as usize) {
                    *kept = source;
                }
            }
        }
        Ok(Some(rows))
    }

    fn retract(&mut self, _: Option<Self::Value>, _: Option<Self::Value>) -> Result<Option<Self::Value>> {
        Err(self.tables.aggregator.cannot_retract())
    }
}
