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
    let DataType::List(element) = values.data_type() else { bail!(Invalid, "only arrays can be collected") };
    let list = values.as_list::<i32>();
    let (offsets, items, nulls) = fold_items(plan, list, list.offsets(), list.values())?;
    Ok(Arc::new(ListArray::try_new(Arc::clone(element), offsets, take(list.values(), &items, None)?, nulls)?))
}

pub(super) fn merge_map(plan: &Plan, values: &ArrayRef) -> Result<ArrayRef> {
    let DataType::Map(entry, sorted) = values.data_type() else { bail!(Invalid, "only maps can be merged") };
    let map = values.as_map();
    let (offsets, items, nulls) = fold_items(plan, map, map.offsets(), map.keys())?;
    Ok(Arc::new(MapArray::try_new(
        Arc::clone(entry),
        offsets,
        take(map.entries(), &items, None)?.as_struct().clone(),
        nulls,
        *sorted,
    )?))
}

/// Returns the parts of the folded collections, with their items as indexes into the input's.
fn fold_items(
    plan: &Plan,
    collections: &dyn Array,
    offsets: &[i32],
    compared: &ArrayRef,
) -> Result<(OffsetBuffer<i32>, UInt32Array, Option<NullBuffer>)> {
    let encoded_items = RowConverter::new(vec![SortField::new(compared.data_type().clone())])?
        .convert_columns(&[Arc::clone(compared)])?;
    let folded = plan.run(Items { aggregator: plan.aggregator, collections, offsets, encoded_items })?;
    let offsets = OffsetBuffer::from_lengths(folded.iter().map(|items| items.as_ref().map_or(0, Vec::len)));
    let nulls = folded.iter().map(Option::is_some).collect();
    Ok((offsets, UInt32Array::from_iter_values(folded.into_iter().flatten().flatten()), Some(nulls)))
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
        self.collections
            .is_valid(record)
            .then(|| (self.offsets[record] as u32..self.offsets[record + 1] as u32).collect())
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
