//! One column's aggregate function, and what is known of it before any value is folded.

use super::nested_table::NestedTable;
use crate::error::{Error, Result, bail, error};
use crate::files::max_stored_decimal;
use crate::paimon::config::AggregateConfig;
use crate::paimon::types::{Field, Kind};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::merge) enum Function {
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
    /// `time_field` is the index of the field of a map's value that tells which of two is newer.
    MergeMapWithKeyTime {
        time_field: usize,
    },
    NestedUpdate,
    NestedPartialUpdate,
    Union(SetFormat),
}

/// How a binary column holds a set, or a sketch of one.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(in crate::merge) enum SetFormat {
    Bitmap32,
    Bitmap64,
    HllSketch,
    ThetaSketch,
}

#[derive(Debug, Clone)]
pub(in crate::merge) struct Aggregator {
    pub(super) function: Function,
    pub(super) column: String,
    pub(super) ignores_retractions: bool,
    /// A column with no aggregate function is untouched by late records.
    pub(super) ignores_late_records: bool,
    pub(super) distinct: bool,
    pub(super) delimiter: String,
    pub(super) fails_on_overflow: bool,
    pub(super) nested: NestedTable,
    /// Whether a decimal total that cannot be stored is an error. Java makes it NULL, and starts again.
    pub is_exact: bool,
}

impl Aggregator {
    pub(in crate::merge) fn new(name: &str, field: &Field, config: &AggregateConfig) -> Result<Self> {
        let column = &field.name;
        let kind = field.kind();
        let is_number = kind.integer_digits().is_some() || kind.is_float() || matches!(kind, Kind::Decimal { .. });
        let is_bytes = matches!(kind, Kind::VarBinary(_));
        let is_table = matches!(kind, Kind::Array(element) if matches!(element.kind, Kind::Row(_)));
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
            "merge_map_with_keytime" => {
                (Function::MergeMapWithKeyTime { time_field: time_field(field, config)? }, true)
            }
            "nested_update" => (Function::NestedUpdate, is_table),
            "nested_partial_update" => (Function::NestedPartialUpdate, is_table),
            "rbm32" => (Function::Union(SetFormat::Bitmap32), is_bytes),
            "rbm64" => (Function::Union(SetFormat::Bitmap64), is_bytes),
            "hll_sketch" => (Function::Union(SetFormat::HllSketch), is_bytes),
            "theta_sketch" => (Function::Union(SetFormat::ThetaSketch), is_bytes),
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
            ignores_retractions: config.ignore_retract,
            ignores_late_records: false,
            distinct: config.distinct,
            delimiter: config.delimiter.as_deref().unwrap_or(",").to_owned(),
            fails_on_overflow: match function {
                Function::Sum => config.sum_fails_on_overflow,
                Function::Product => config.product_fails_on_overflow,
                _ => false,
            },
            nested: match function {
                Function::NestedUpdate => NestedTable::for_update(field, config)?,
                Function::NestedPartialUpdate => NestedTable::for_partial_update(field, config)?,
                _ => NestedTable::default(),
            },
            is_exact: false,
        })
    }

    pub(in crate::merge) fn in_order_only(function: Function, field: &Field) -> Self {
        Self {
            function,
            column: field.name.clone(),
            ignores_retractions: false,
            ignores_late_records: true,
            distinct: false,
            delimiter: String::new(),
            fails_on_overflow: false,
            nested: NestedTable::default(),
            is_exact: false,
        }
    }

    /// Refuses a function that can do nothing with a retraction.
    pub(in crate::merge) fn check_can_retract(&self) -> Result<()> {
        use Function::{Collect, Key, Last, LastNonNull, MergeMap, NestedUpdate, Product, Sum};
        let can_retract =
            matches!(self.function, Key | Last | LastNonNull | Sum | Product | Collect | MergeMap | NestedUpdate);
        if !self.ignores_retractions && !can_retract {
            return Err(self.cannot_retract().context(format_args!("column \"{}\"", self.column)));
        }
        Ok(())
    }

    /// Returns whether merging some neighbouring inserts first can change the result, or make it fail.
    pub(in crate::merge) fn depends_on_grouping(&self, field: &Field, is_in_a_sequence_group: bool) -> bool {
        match self.function {
            // Each step is rounded, or checked.
            Function::Product => self.fails_on_overflow || matches!(field.kind(), Kind::Decimal { .. }),
            Function::Sum | Function::Min | Function::Max => false,
            // Blank values join to NULL.
            Function::ListAgg if !field.data_type.nullable => true,
            // A limit turns down a row that would have replaced an older one.
            Function::NestedUpdate if self.nested.count_limit.is_some() => true,
            // A NULL value removes its key only from the values that it meets.
            Function::MergeMapWithKeyTime { .. } => true,
            // Its running estimate depends on the order in which values arrive.
            Function::Union(SetFormat::HllSketch) => true,
            _ => is_in_a_sequence_group,
        }
    }

    /// Returns whether a value that comes twice stays as it is.
    pub(in crate::merge) fn is_idempotent(&self) -> bool {
        !matches!(self.function, Function::Sum | Function::Product | Function::ListAgg)
    }

    /// Returns the largest magnitude of a sum that cannot wrap around. It is unscaled.
    pub(in crate::merge) fn max_total(&self, field: &Field) -> Option<i128> {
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

    pub(super) fn cannot_retract(&self) -> Error {
        error!(
            Invalid,
            "its aggregate function cannot undo a retracted record; set option 'fields.{}.ignore-retract' = 'true'",
            self.column
        )
    }
}

/// Returns the index of the field that `merge_map_with_keytime` compares. By default it is the last one.
fn time_field(field: &Field, config: &AggregateConfig) -> Result<usize> {
    let column = &field.name;
    let fields = match field.kind() {
        Kind::Map(_, value) if let Kind::Row(fields) = &value.kind => &fields[..],
        _ => &[],
    };
    if fields.len() < 2 {
        bail!(
            Invalid,
            "aggregate function 'merge_map_with_keytime' needs a map whose values are rows of two or more fields, and column \"{column}\" has type {}",
            field.kind()
        );
    }
    let index = match &config.ts_field {
        Some(name) => fields.iter().position(|field| field.name == *name),
        None => Some(fields.len() - 1),
    };
    index.filter(|index| fields[*index].kind().is_text()).ok_or_else(|| {
        error!(
            Invalid,
            "aggregate function 'merge_map_with_keytime' compares times as text; set option 'fields.{column}.ts-field' to a text field of the map's values"
        )
    })
}
