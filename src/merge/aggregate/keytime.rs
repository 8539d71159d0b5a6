//! Implements the `merge_map_with_keytime` aggregate function, which keeps the newest value of each key of a map.
//! `Aggregator::fold` calls it for one column at a time.

use std::collections::HashMap;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, MapArray, StringArray};
use datafusion::arrow::row::Rows;

use super::aggregator::Aggregator;
use super::collections::{encode, items_of, maps_of};
use super::fold::{Fold, Plan};
use crate::error::Result;

pub(super) fn merge_map(plan: &Plan, values: &ArrayRef, time_field: usize) -> Result<ArrayRef> {
    let maps = values.as_map();
    let keys = encode(std::slice::from_ref(maps.keys()))?;
    let times = maps.values().as_struct().column(time_field).as_string();
    maps_of(maps, plan.run(NewestValues { aggregator: plan.aggregator, maps, keys, times })?)
}

/// Folds the entries of maps by their indexes.
struct NewestValues<'a> {
    aggregator: &'a Aggregator,
    maps: &'a MapArray,
    keys: Rows,
    times: &'a StringArray,
}

impl NewestValues<'_> {
    fn time(&self, entry: u32) -> Option<&str> {
        let entry = entry as usize;
        (self.maps.values().is_valid(entry) && self.times.is_valid(entry)).then(|| self.times.value(entry))
    }

    /// Returns whether an entry has a time, and a later one than the kept entry. Java compares UTF-16 code units.
    fn is_newer(&self, entry: u32, kept: Option<u32>) -> bool {
        let kept = kept.and_then(|kept| self.time(kept));
        self.time(entry).is_some_and(|time| kept.is_none_or(|kept| time.encode_utf16().gt(kept.encode_utf16())))
    }
}

impl Fold for NewestValues<'_> {
    type Value = Vec<u32>;

    fn value(&self, record: usize) -> Option<Vec<u32>> {
        items_of(self.maps, self.maps.offsets(), record)
    }

    fn add(&mut self, state: Option<Vec<u32>>, input: Option<Vec<u32>>) -> Result<Option<Vec<u32>>> {
        let Some(state) = state else { return Ok(input) };
        let Some(input) = input else { return Ok(Some(state)) };
        let stored = state.len();
        let mut slots: Vec<Option<u32>> = Vec::new();
        let mut positions = HashMap::new();
        for (index, entry) in state.into_iter().chain(input).enumerate() {
            let position = *positions.entry(self.keys.row(entry as usize)).or_insert(slots.len());
            if position == slots.len() {
                slots.push(None);
            }
            if index < stored || self.is_newer(entry, slots[position]) {
                slots[position] = Some(entry);
            } else if self.maps.values().is_null(entry as usize) {
                slots[position] = None;
            }
        }
        Ok(Some(slots.into_iter().flatten().collect()))
    }

    fn retract(&mut self, _: Option<Vec<u32>>, _: Option<Vec<u32>>) -> Result<Option<Vec<u32>>> {
        Err(self.aggregator.cannot_retract())
    }
}
