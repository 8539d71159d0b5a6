//! Defines the functions for relations and distances between two shapes, on top of `planar` and `sphere`.
//!
//! `geodatafusion` has most of these, but it swaps the arguments when the first is a constant, and fails on an empty
//! point or a constant NULL.

use std::borrow::Cow;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, BinaryArray, BooleanArray, Float64Array};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Float64Type};
use datafusion::common::ScalarValue;
use datafusion::error::Result as EngineResult;
use datafusion::logical_expr::expr::ScalarFunction;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::arguments::{as_wkb, check_not_plain_binary, check_planar, common_system, invoke_guarded, plain_field};
use crate::error::{Result, bail};
use crate::files::strict_cast;
use crate::geo::planar::{Relation, Shape};
use crate::geo::sphere::Surface;
use crate::geo::{CoordinateSystem, Extent};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Comparison {
    Relation(Relation),
    Distance,
    IsWithinDistance,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct ComparisonFunction {
    name: &'static str,
    comparison: Comparison,
    signature: Signature,
}

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    let comparisons = [
        ("st_intersects", Comparison::Relation(Relation::Intersects)),
        ("st_disjoint", Comparison::Relation(Relation::Disjoint)),
        ("st_contains", Comparison::Relation(Relation::Contains)),
        ("st_within", Comparison::Relation(Relation::Within)),
        ("st_covers", Comparison::Relation(Relation::Covers)),
        ("st_coveredby", Comparison::Relation(Relation::CoveredBy)),
        ("st_equals", Comparison::Relation(Relation::Equals)),
        ("st_touches", Comparison::Relation(Relation::Touches)),
        ("st_crosses", Comparison::Relation(Relation::Crosses)),
        ("st_overlaps", Comparison::Relation(Relation::Overlaps)),
        ("st_distance", Comparison::Distance),
        ("st_dwithin", Comparison::IsWithinDistance),
    ];
    comparisons.into_iter().map(|(name, comparison)| {
        let argument_count = if comparison == Comparison::IsWithinDistance { 3 } else { 2 };
        let signature = Signature::any(argument_count, Volatility::Immutable);
        ScalarUDF::new_from_impl(ComparisonFunction { name, comparison, signature })
    })
}

impl ComparisonFunction {
    /// Returns the surface to measure on, or `None` for the plane. A relation between geographies is an error.
    fn surface(&self, fields: &[FieldRef]) -> Result<Option<Surface>> {
        let system = common_system(fields)?;
        if matches!(self.comparison, Comparison::Relation(_)) {
            check_planar(&system)?;
        }
        Surface::of(&system)
    }

    fn evaluate(&self, args: &ScalarFunctionArgs, rows: usize) -> Result<ArrayRef> {
        check_not_plain_binary(&args.arg_fields)?;
        let surface = self.surface(&args.arg_fields)?;
        let operand = |index: usize| Operand::new(&args.args[index], &args.arg_fields[index]);
        let operands = [operand(0)?, operand(1)?];
        Ok(match self.comparison {
            Comparison::Relation(relation) => {
                let relates = |_, left: &Shape, right: &Shape| left.relates(relation, right).map(Some);
                Arc::new(for_each_pair::<BooleanArray, _>(&operands, rows, relates)?)
            }
            Comparison::Distance => Arc::new(for_each_pair::<Float64Array, _>(&operands, rows, |_, left, right| {
                surface.map_or_else(|| Ok(left.distance(right)), |surface| surface.distance(left, right))
            })?),
            Comparison::IsWithinDistance => {
                let max_distances = strict_cast(&args.args[2].to_array(rows)?, &DataType::Float64)?;
                let max_distances = max_distances.as_primitive::<Float64Type>();
                Arc::new(for_each_pair::<BooleanArray, _>(&operands, rows, |row, left, right| {
                    Ok(match (max_distances.value(row), surface) {
                        _ if max_distances.is_null(row) => None,
                        (max_distance, _) if max_distance < 0.0 || max_distance.is_nan() => {
                            bail!(Invalid, "the distance cannot be {max_distance}")
                        }
                        (max_distance, None) => Some(left.is_within_distance(right, max_distance)),
                        (max_distance, Some(surface)) => {
                            Some(surface.distance(left, right)?.is_some_and(|gap| gap <= max_distance))
                        }
                    })
                })?)
            }
        })
    }
}

impl ScalarUDFImpl for ComparisonFunction {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> EngineResult<DataType> {
        Ok(if self.comparison == Comparison::Distance { DataType::Float64 } else { DataType::Boolean })
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> EngineResult<FieldRef> {
        self.surface(args.arg_fields).map_err(|error| error.context(self.name))?;
        Ok(plain_field(self.name, self.return_type(&[])?))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        invoke_guarded(self.name, &args, |rows| self.evaluate(&args, rows))
    }
}

enum Operand {
    Constant(Option<Shape>),
    Column(BinaryArray),
}

impl Operand {
    fn new(value: &ColumnarValue, field: &Field) -> Result<Self> {
        Ok(match value {
            ColumnarValue::Array(array) => Self::Column(as_wkb(array, field)?),
            ColumnarValue::Scalar(value) => Self::Constant(constant_shape(value, field)?),
        })
    }

    fn get(&self, row: usize) -> Result<Option<Cow<'_, Shape>>> {
        match self {
            Self::Constant(shape) => Ok(shape.as_ref().map(Cow::Borrowed)),
            Self::Column(column) if column.is_null(row) => Ok(None),
            Self::Column(column) => Ok(Some(Cow::Owned(Shape::from_wkb(column.value(row))?))),
        }
    }
}

fn constant_shape(value: &ScalarValue, field: &Field) -> Result<Option<Shape>> {
    as_wkb(&value.to_array()?, field)?.iter().flatten().next().map(Shape::from_wkb).transpose()
}

/// Builds an array from `evaluate` on each row's two shapes, with NULL where either is NULL.
fn for_each_pair<A: FromIterator<Option<T>>, T>(
    [left, right]: &[Operand; 2],
    rows: usize,
    evaluate: impl Fn(usize, &Shape, &Shape) -> Result<Option<T>>,
) -> Result<A> {
    let of_row =
        |row| left.get(row)?.zip(right.get(row)?).map_or(Ok(None), |(left, right)| evaluate(row, &left, &right));
    Ok((0..rows).map(of_row).collect::<Result<Vec<_>>>()?.into_iter().collect())
}

/// For a call that compares a geometry column with a constant, returns the column, a box, and how near to that box a
/// value must be for the call to be true.
pub(crate) fn filter_window<'a>(call: &ScalarFunction, columns: &'a [FieldRef]) -> Option<(&'a str, Extent, f64)> {
    let max_distance = match (call.func.inner().downcast_ref::<ComparisonFunction>()?.comparison, call.args.get(2)) {
        // Two empty shapes are equal, and have no box.
        (Comparison::Relation(Relation::Disjoint | Relation::Equals), _) => return None,
        (Comparison::Relation(_), _) => 0.0,
        (Comparison::IsWithinDistance, Some(Expr::Literal(max_distance, _))) => {
            match max_distance.cast_to(&DataType::Float64) {
                Ok(ScalarValue::Float64(Some(max_distance))) if max_distance >= 0.0 => max_distance,
                _ => return None,
            }
        }
        _ => return None,
    };
    let ([Expr::Column(column), Expr::Literal(value, metadata), ..]
    | [Expr::Literal(value, metadata), Expr::Column(column), ..]) = &call.args[..]
    else {
        return None;
    };
    let column = columns.iter().find(|field| *field.name() == column.name && CoordinateSystem::of(field).is_some())?;
    let metadata = metadata.as_ref().map(|metadata| metadata.to_hashmap()).unwrap_or_default();
    let literal = Arc::new(Field::new("", value.data_type(), true).with_metadata(metadata));
    // What is an error on any row is left to be one.
    let fields = [Arc::clone(column), Arc::clone(&literal)];
    check_not_plain_binary(&fields).ok()?;
    check_planar(&common_system(&fields).ok()?).ok()?;
    Some((column.name(), constant_shape(value, &literal).ok()??.extent, max_distance))
}
