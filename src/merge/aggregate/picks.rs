//! Implements the aggregate functions whose result is one record's value: the first, the last, `min` and `max`. They
//! fold record indexes, so they work for any type. `Aggregator::fold` calls it for one column at a time.

use datafusion::arrow::array::{Array, ArrayRef, DynComparator, UInt32Array, make_comparator};
use datafusion::arrow::compute::{SortOptions, take};

use super::aggregator::{Aggregator, Function};
use super::fold::{Fold, Plan};
use crate::error::Result;

pub(super) fn fold(plan: &Plan, values: &ArrayRef) -> Result<ArrayRef> {
    let needs_order = matches!(plan.aggregator.function, Function::Min | Function::Max);
    let compare = if needs_order { Some(make_comparator(values, values, SortOptions::default())?) } else { None };
    let picked = plan.run(Pick { aggregator: plan.aggregator, values, compare, has_first: false })?;
    Ok(take(values, &UInt32Array::from(picked), None)?)
}

struct Pick<'a> {
    aggregator: &'a Aggregator,
    values: &'a ArrayRef,
    compare: Option<DynComparator>,
    has_first: bool,
}

impl Fold for Pick<'_> {
    type Value = u32;

    fn value(&self, record: usize) -> Option<u32> {
        self.values.is_valid(record).then_some(record as u32)
    }

    fn add(&mut self, state: Option<u32>, input: Option<u32>) -> Result<Option<u32>> {
        let function = self.aggregator.function;
        Ok(match (function, state.zip(input).zip(self.compare.as_ref())) {
            (Function::Key | Function::Last, _) => input,
            (Function::First | Function::FirstNonNull, _) if self.has_first => state,
            (Function::FirstNonNull, _) if input.is_none() => state,
            (Function::First | Function::FirstNonNull, _) => {
                self.has_first = true;
                input
            }
            (_, Some(((kept, next), compare)))
                if compare(kept as usize, next as usize).is_lt() == (function == Function::Min) =>
            {
                state
            }
            _ => input.or(state),
        })
    }

    fn retract(&mut self, state: Option<u32>, input: Option<u32>) -> Result<Option<u32>> {
        match self.aggregator.function {
            Function::Key => Ok(input),
            Function::Last => Ok(None),
            Function::LastNonNull if input.is_none() => Ok(state),
            Function::LastNonNull => Ok(None),
            _ => Err(self.aggregator.cannot_retract()),
        }
    }

    fn start_key(&mut self) {
        self.has_first = false;
    }
}
