//! Aggregate functions, with Java's rules for NULLs, late records and retractions. `combine` applies them to each
//! column of a partial-update or aggregation table.

mod aggregator;
mod arithmetic;
mod bitmap64;
mod collections;
mod fold;
mod keytime;
mod nested;
mod nested_table;
mod picks;
mod sketches;
mod unions;

pub(super) use aggregator::{Aggregator, Function};
use datafusion::arrow::array::ArrayRef;

use self::fold::Plan;
use super::steps::{Action, Steps};
use crate::error::Result;

impl Aggregator {
    /// Returns one value for each of the steps' outcomes. `key_of` describes a record's key, for errors.
    pub(super) fn fold(
        &self,
        values: &ArrayRef,
        steps: &Steps,
        actions: &[Action],
        key_of: &dyn Fn(usize) -> String,
    ) -> Result<ArrayRef> {
        let plan = Plan { aggregator: self, steps, actions, key_of };
        let folded = match self.function {
            Function::Sum | Function::Product => arithmetic::fold(&plan, values),
            Function::ListAgg => collections::list_agg(&plan, values),
            Function::Collect => collections::collect(&plan, values),
            Function::MergeMap => collections::merge_map(&plan, values),
            Function::MergeMapWithKeyTime { time_field } => keytime::merge_map(&plan, values, time_field),
            Function::NestedUpdate => nested::update(&plan, values),
            Function::NestedPartialUpdate => nested::partial_update(&plan, values),
            Function::Union(format) => unions::fold(&plan, values, format),
            _ => picks::fold(&plan, values),
        };
        folded.map_err(|error| error.context(format_args!("cannot merge column \"{}\"", self.column)))
    }

    /// Refuses new values on which every later merge of their key would fail.
    pub(super) fn check_inputs(&self, values: &ArrayRef) -> Result<()> {
        match self.function {
            Function::NestedUpdate | Function::NestedPartialUpdate => nested::check_keys(self, values),
            Function::Union(format) => unions::check(values, format),
            _ => Ok(()),
        }
    }
}
