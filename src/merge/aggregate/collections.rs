//! Implements the `listagg`, `collect` and `merge_map` aggregate functions, which join strings, arrays and maps.
//! `Aggregator::fold` calls it for one column at a time.

use std::collections::HashSet;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, StringViewArray, UInt32Array};
use datafusion::arrow::buffer::{NullBuffer, OffsetBuffer};
use datafusion::arrow::compute::take;
use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::row::{RowConverter, Rows, SortField};

use super::aggregator::{Aggregator, Function};
use super::fold::{Fold, Plan};
use crate::error::{Result, bail};
use crate::paimon::paths::is_java_whitespace;

pub(super) fn list_agg(plan: &Plan, values: &ArrayRef) -> Result<ArrayRef> {
    let joined = plan.run(ListAgg { aggregator: plan.aggregator, values: values.as_string_view() })?;
    Ok(Arc::new(joined.into_iter().collect::<StringViewArray>()))
}

struct ListAgg<'a> {
    aggregator: &'a Aggregator,
    values: &'a StringViewArray,
}

impl Fold for ListAgg<'_> {
    type Value = String;

    fn value(&self, record: usize) -> Option<String> {
        self.values.is_valid(record).then(|| self.values.value(record).to_owned())
    }

    fn add(&mut self, state: Option<String>, input: Option<String>) -> Result<Option<String>> {
        let has_text = |text: &str| !text.chars().all(is_java_whitespace);
        let Some(input) = input.filter(|text| has_text(text)) else { return Ok(state) };
        let Some(mut joined) = state.filter(|text| has_text(text)) else { return Ok(Some(input)) };
        let delimiter = self.aggregator.delimiter.as_str();
        if !self.aggregator.distinct {
            return Ok(Some(joined + delimiter + &input));
        }
        for token in input.split(delimiter).filter(|token| has_text(token)) {
            if !joined.split(delimiter).any(|known| known == token) {
                joined = joined + delimiter + token;
            }
        }
        Ok(Some(joined))
    }

    fn retract(&mut self, _: Option<String>, _: Option<String>) -> Result<Option<String>> {
        Err(self.aggregator.cannot_retract())
    }
}

pub(super) fn collect(plan: &Plan, values: &ArrayRef) -> Result<ArrayRef> {
    let list = values.as_list::<i32>();
    lists_of(list, fold_items(plan, list, list.offsets(), list.values())?)
}

pub(super) fn merge_map(plan: &Plan, values: &ArrayRef) -> Result<ArrayRef> {
    let map = values.as_map();
    maps_of(map, fold_items(plan, map, map.offsets(), map.keys())?)
}

/// Builds arrays from indexes into the elements of `source`.
pub(super) fn lists_of(source: &ListArray, lists: Vec<Option<Vec<u32>>>) -> Result<ArrayRef> {
    let DataType::List(element) = source.data_type() else { bail!(Invalid, "only arrays can be collected") };
    let (offsets, items, nulls) = flatten(lists);
    let elements = take(source.values(), &UInt32Array::from(items), None)?;
    Ok(Arc::new(ListArray::try_new(Arc::clone(element), offsets, elements, Some(nulls))?))
}

/// Builds maps from indexes into the entries of `source`.
pub(super) fn maps_of(source: &MapArray, maps: Vec<Option<Vec<u32>>>) -> Result<ArrayRef> {
    let DataType::Map(entry, sorted) = source.data_type() else { bail!(Invalid, "only maps can be merged") };
    let (offsets, items, nulls) = flatten(maps);
    let entries = take(source.entries(), &UInt32Array::from(items), None)?.as_struct().clone();
    Ok(Arc::new(MapArray::try_new(Arc::clone(entry), offsets, entries, Some(nulls), *sorted)?))
}

/// Returns the offsets, the items and the validity of some collections.
pub(super) fn flatten<T>(collections: Vec<Option<Vec<T>>>) -> (OffsetBuffer<i32>, Vec<T>, NullBuffer) {
    let offsets = OffsetBuffer::from_lengths(collections.iter().map(|items| items.as_ref().map_or(0, Vec::len)));
    let nulls = collections.iter().map(Option::is_some).collect();
    (offsets, collections.into_iter().flatten().flatten().collect(), nulls)
}

/// Returns the indexes of one record's elements or entries, or `None` if its collection is NULL.
pub(super) fn items_of(collections: &dyn Array, offsets: &[i32], record: usize) -> Option<Vec<u32>> {
    collections.is_valid(record).then(|| (offsets[record] as u32..offsets[record + 1] as u32).collect())
}

/// Returns the rows of these columns in a form that compares as bytes, with NULL first.
pub(super) fn encode(columns: &[ArrayRef]) -> Result<Rows> {
    let fields = columns.iter().map(|column| SortField::new(column.data_type().clone())).collect();
    Ok(RowConverter::new(fields)?.convert_columns(columns)?)
}

/// Returns the folded collections, with their items as indexes into the input's.
fn fold_items(
    plan: &Plan,
    collections: &dyn Array,
    offsets: &[i32],
    compared: &ArrayRef,
) -> Result<Vec<Option<Vec<u32>>>> {
    let encoded_items = encode(std::slice::from_ref(compared))?;
    plan.run(Items { aggregator: plan.aggregator, collections, offsets, encoded_items })
}

/// Folds the elements of arrays, or the entries of maps, by their indexes.
struct Items<'a> {
    aggregator: &'a Aggregator,
    collections: &'a dyn Array,
    offsets: &'a [i32],
    /// Each element or map key, in a form that compares as bytes.
    encoded_items: Rows,
}

impl Items<'_> {
    fn encoded_item(&self, item: u32) -> &[u8] {
        self.encoded_items.row(item as usize).data()
    }

    fn without_keys_of(&self, mut items: Vec<u32>, others: &[u32]) -> Vec<u32> {
        let removed: HashSet<_> = others.iter().map(|item| self.encoded_item(*item)).collect();
        items.retain(|item| !removed.contains(self.encoded_item(*item)));
        items
    }
}

impl Fold for Items<'_> {
    type Value = Vec<u32>;

    fn value(&self, record: usize) -> Option<Vec<u32>> {
        items_of(self.collections, self.offsets, record)
    }

    fn add(&mut self, state: Option<Vec<u32>>, input: Option<Vec<u32>>) -> Result<Option<Vec<u32>>> {
        if state.is_none() && input.is_none() {
            return Ok(None);
        }
        let mut items = state.unwrap_or_default();
        let input = input.unwrap_or_default();
        if self.aggregator.function == Function::MergeMap {
            items = self.without_keys_of(items, &input);
        }
        items.extend(input);
        if self.aggregator.distinct {
            let mut seen = HashSet::new();
            items.retain(|item| seen.insert(self.encoded_item(*item)));
        }
        Ok(Some(items))
    }

    fn retract(&mut self, state: Option<Vec<u32>>, input: Option<Vec<u32>>) -> Result<Option<Vec<u32>>> {
        let Some(mut items) = state else { return Ok(None) };
        let input = input.unwrap_or_default();
        if self.aggregator.function == Function::MergeMap {
            return Ok(Some(self.without_keys_of(items, &input)));
        }
        for retracted in input {
            if let Some(index) = items.iter().position(|item| self.encoded_item(*item) == self.encoded_item(retracted))
            {
                items.remove(index);
            }
        }
        Ok(Some(items))
    }
}
