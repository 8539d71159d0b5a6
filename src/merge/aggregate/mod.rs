//! Aggregate functions, with Java's rules for NULLs, late records and retractions.

mod arithmetic;
mod collections;
mod picks;

use datafusion::arrow::array::ArrayRef;

use super::steps::{Action, Steps};
use crate::error::{Error, Result, bail, error};
use crate::files::max_stored_decimal;
use crate::paimon::options::Options;
use crate::paimon::types::{Field, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Function {
    /// Takes every record's value, also a retraction's.
    Key,
    Last,
    LastNonNull,
    First,
    FirstNonNull,
    Min,
    Max,
    Sum,
    Product,
    ListAgg,
    Collect,
    MergeMap,
}

#[derive(Debug, Clone)]
pub(super) struct Aggregator {
    function: Function,
    column: String,
    ignores_retractions: bool,
    /// A column with no aggregate function is untouched by late records.
    ignores_late_records: bool,
    distinct: bool,
    delimiter: String,
    fails_on_overflow: bool,
    /// Whether a decimal total that cannot be stored is an error. Java makes it NULL, and starts again.
    pub is_exact: bool,
}

impl Aggregator {
    pub(super) fn new(name: &str, field: &Field, options: &Options) -> Result<Self> {
        let (column, kind) = (&field.name, field.kind());
        let is_number = kind.integer_digits().is_some() || kind.is_float() || matches!(kind, Kind::Decimal { .. });
        let (function, fits) = match name {
            "primary-key" => (Function::Key, true),
            "last_value" => (Function::Last, true),
            "last_non_null_value" => (Function::LastNonNull, true),
            "first_value" => (Function::First, true),
            "first_non_null_value" | "first_not_null_value" => (Function::FirstNonNull, true),
            "min" => (Function::Min, kind.is_ordered()),
            "max" => (Function::Max, kind.is_ordered()),
            "bool_and" => (Function::Min, *kind == Kind::Boolean),
            "bool_or" => (Function::Max, *kind == Kind::Boolean),
            "sum" => (Function::Sum, is_number),
            "product" => (Function::Product, is_number),
            "listagg" => (Function::ListAgg, kind.is_text()),
            "collect" => (Function::Collect, matches!(kind, Kind::Array(_))),
            "merge_map" => (Function::MergeMap, matches!(kind, Kind::Map(..))),
            _ => bail!(
                Unsupported,
                "aggregate function '{name}' of column \"{column}\" is not supported; leave the column out, or compact the table fully with Java Paimon"
            ),
        };
        if !fits {
            bail!(Invalid, "aggregate function '{name}' does not apply to column \"{column}\" of type {kind}");
        }
        Ok(Self {
            function,
            column: column.clone(),
            ignores_retractions: options.flag(&format!("fields.{column}.ignore-retract"), false)?,
            ignores_late_records: false,
            distinct: options.flag(&format!("fields.{column}.distinct"), false)?,
            delimiter: options.get(&format!("fields.{column}.list-agg-delimiter")).unwrap_or(",").to_owned(),
            fails_on_overflow: options.flag(&format!("fields.{column}.{name}.fail-on-overflow"), false)?,
            is_exact: false,
        })
    }

    pub(super) fn in_order_only(function: Function, field: &Field) -> Self {
        Self {
            function,
            column: field.name.clone(),
            ignores_retractions: false,
            ignores_late_records: true,
            distinct: false,
            delimiter: String::new(),
            fails_on_overflow: false,
            is_exact: false,
        }
    }

    /// Refuses a function that can do nothing with a retraction.
    pub(super) fn check_can_retract(&self) -> Result<()> {
        use Function::{First, FirstNonNull, ListAgg, Max, Min};
        if !self.ignores_retractions && matches!(self.function, First | FirstNonNull | Min | Max | ListAgg) {
            return Err(self.cannot_retract().context(format_args!("column \"{}\"", self.column)));
        }
        Ok(())
    }

    /// Returns whether merging some neighbouring inserts first can change the result, or make it fail.
    pub(super) fn depends_on_grouping(&self, field: &Field, is_in_a_sequence_group: bool) -> bool {
        match self.function {
            // Each step is rounded, or checked.
            Function::Product => self.fails_on_overflow || matches!(field.kind(), Kind::Decimal { .. }),
            Function::Sum | Function::Min | Function::Max => false,
            // Blank values join to NULL.
            Function::ListAgg if !field.data_type.nullable => true,
            _ => is_in_a_sequence_group,
        }
    }

    /// Returns whether a value that comes twice stays as it is.
    pub(super) fn is_idempotent(&self) -> bool {
        !matches!(self.function, Function::Sum | Function::Product | Function::ListAgg)
    }

    /// Returns the largest magnitude of a sum that cannot wrap around. It is unscaled.
    pub(super) fn max_total(&self, field: &Field) -> Option<i128> {
        match field.kind() {
            _ if self.function != Function::Sum => None,
            Kind::Decimal { precision, .. } => Some(max_stored_decimal(*precision)),
            _ if !self.fails_on_overflow => None,
            Kind::TinyInt => Some(i8::MAX.into()),
            Kind::SmallInt => Some(i16::MAX.into()),
            Kind::Int => Some(i32::MAX.into()),
            Kind::BigInt => Some(i64::MAX.into()),
            _ => None,
        }
    }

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
            _ => picks::fold(&plan, values),
        };
        folded.map_err(|error| error.context(format_args!("cannot merge column \"{}\"", self.column)))
    }

    fn cannot_retract(&self) -> Error {
        error!(
            Invalid,
            "its aggregate function cannot undo a retracted record; set option 'fields.{}.ignore-retract' = 'true'",
            self.column
        )
    }
}

/// An aggregate function over one column of records.
trait Fold {
    type Value;

    fn value(&self, record: usize) -> Option<Self::Value>;
    fn add(&mut self, state: Option<Self::Value>, input: Option<Self::Value>) -> Result<Option<Self::Value>>;
    fn retract(&mut self, state: Option<Self::Value>, input: Option<Self::Value>) -> Result<Option<Self::Value>>;
    fn start_key(&mut self) {}
}

struct Plan<'a> {
    aggregator: &'a Aggregator,
    steps: &'a Steps,
    actions: &'a [Action],
    key_of: &'a dyn Fn(usize) -> String,
}

impl Plan<'_> {
    fn run<F: Fold>(&self, mut fold: F) -> Result<Vec<Option<F::Value>>> {
        let Aggregator { function, ignores_retractions, ignores_late_records, .. } = *self.aggregator;
        let mut results = Vec::with_capacity(self.steps.outcomes.len());
        for outcome in &self.steps.outcomes {
            fold.start_key();
            let mut state = None;
            for record in outcome.records.clone() {
                if self.steps.resets[record] {
                    state = fold.value(record);
                }
                let next = match self.actions[record] {
                    Action::Skip => Ok(state),
                    Action::AddLate | Action::RetractLate if ignores_late_records => Ok(state),
                    Action::Retract | Action::RetractLate if ignores_retractions => Ok(state),
                    Action::Retract | Action::RetractLate => fold.retract(state, fold.value(record)),
                    // Java puts a late value first, except in a plain `collect`.
                    Action::AddLate if function != Function::Collect || ignores_retractions => {
                        fold.add(fold.value(record), state)
                    }
                    Action::Add | Action::AddLate => fold.add(state, fold.value(record)),
                };
                state = next.map_err(|error| error.context((self.key_of)(record)))?;
            }
            results.push(state);
        }
        Ok(results)
    }
}
