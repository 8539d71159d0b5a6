//! Describes a finished file, and computes its column bounds from its rows for the formats whose encoders keep none.

use datafusion::arrow::array::{ArrayRef, AsArray};
use datafusion::arrow::datatypes::{Float32Type, Float64Type};
use datafusion::functions_aggregate::min_max::{MaxAccumulator, MinAccumulator};
use datafusion::logical_expr::Accumulator;

use crate::error::Result;
use crate::paimon::datum::Datum;
use crate::paimon::manifest::Bounds;
use crate::paimon::types::Field;

pub(crate) struct WrittenFile {
    pub size: u64,
    /// For each of the layout's fields. Text and binary bounds may be truncated.
    pub bounds: Vec<Bounds>,
}

/// The bounds of each column so far. A type without an order has none.
pub(super) struct BoundsCollector(Vec<Option<ColumnBounds>>);

struct ColumnBounds {
    min: MinAccumulator,
    max: MaxAccumulator,
    nulls: i64,
    has_nan: bool,
}

impl BoundsCollector {
    pub(super) fn new(fields: &[Field]) -> Result<Self> {
        let column = |field: &Field| -> Result<ColumnBounds> {
            let data_type = field.kind().column_type();
            let min = MinAccumulator::try_new(&data_type)?;
            let max = MaxAccumulator::try_new(&data_type)?;
            Ok(ColumnBounds { min, max, nulls: 0, has_nan: false })
        };
        let columns = fields.iter().map(|field| field.kind().is_ordered().then(|| column(field)).transpose());
        Ok(Self(columns.collect::<Result<_>>()?))
    }

    pub(super) fn add(&mut self, columns: &[ArrayRef]) -> Result<()> {
        for (bounds, column) in self.0.iter_mut().zip(columns) {
            let Some(bounds) = bounds else { continue };
            bounds.min.update_batch(std::slice::from_ref(column))?;
            bounds.max.update_batch(std::slice::from_ref(column))?;
            bounds.nulls += column.null_count() as i64;
            bounds.has_nan |= has_nan(column);
        }
        Ok(())
    }

    pub(super) fn finish(self) -> Result<Vec<Bounds>> {
        self.0.into_iter().map(|column| column.map_or(Ok(Bounds::UNKNOWN), ColumnBounds::finish)).collect()
    }
}

impl ColumnBounds {
    fn finish(mut self) -> Result<Bounds> {
        let nulls = Some(self.nulls);
        // Readers disagree on where NaN sorts, and on whether the two zeros are equal.
        if self.has_nan {
            return Ok(Bounds { nulls, ..Bounds::UNKNOWN });
        }
        let bound = |accumulator: &mut dyn Accumulator, zero: f64| -> Result<Datum> {
            let value = Datum::from_array(&accumulator.evaluate()?.to_array()?, 0)?;
            Ok(if value.float() == Some(0.0) { Datum::Float(zero) } else { value })
        };
        Ok(Bounds { min: bound(&mut self.min, -0.0)?, max: bound(&mut self.max, 0.0)?, nulls })
    }
}

pub(super) fn has_nan(column: &ArrayRef) -> bool {
    column.as_primitive_opt::<Float64Type>().is_some_and(|floats| floats.values().iter().any(|value| value.is_nan()))
        || column
            .as_primitive_opt::<Float32Type>()
            .is_some_and(|floats| floats.values().iter().any(|value| value.is_nan()))
}
