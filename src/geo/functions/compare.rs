//! Relations and distances between two shapes.
//!
//! `geodatafusion` has most of these, but it swaps the arguments when the first is a constant, and fails on
//! an empty point or a constant NULL.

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

use super::arguments::{as_wkb, check_planar, check_typed, common_system, plain_field, run};
use crate::error::{Result, bail};
use crate::files::strict_cast;
use crate::geo::planar::{Relation, Shape};
use crate::geo::sphere::Surface;
use crate::geo::{Extent, System};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
enum Question {
    Relation(Relation),
    Distance,
    IsWithinDistance,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct Compare {
    name: &'static str,
    question: Question,
    signature: Signature,
}

pub(super) fn functions() -> impl Iterator<Item = ScalarUDF> {
    let questions = [
        ("st_intersects", Question::Relation(Relation::Intersects)),
        ("st_disjoint", Question::Relation(Relation::Disjoint)),
        ("st_contains", Question::Relation(Relation::Contains)),
        ("st_within", Question::Relation(Relation::Within)),
        ("st_covers", Question::Relation(Relation::Covers)),
        ("st_coveredby", Question::Relation(Relation::CoveredBy)),
        ("st_equals", Question::Relation(Relation::Equals)),
        ("st_touches", Question::Relation(Relation::Touches)),
        ("st_crosses", Question::Relation(Relation::Crosses)),
        ("st_overlaps", Question::Relation(Relation::Overlaps)),
        ("st_distance", Question::Distance),
        ("st_dwithin", Question::IsWithinDistance),
    ];
    questions.into_iter().map(|(name, question)| {
        let signature = Signature::any(2 + usize::from(question == Question::IsWithinDistance), Volatility::Immutable);
        ScalarUDF::new_from_impl(Compare { name, question, signature })
    })
}

impl Compare {
    fn surface(&self, fields: &[FieldRef]) -> Result<Option<Surface>> {
        let system = common_system(fields)?;
        if matches!(self.question, Question::Relation(_)) {
            check_planar(&system)?;
        }
        Surface::of(&system)
    }

    fn answer(&self, args: &ScalarFunctionArgs, rows: usize) -> Result<ArrayRef> {
        check_typed(&args.arg_fields)?;
        let surface = self.surface(&args.arg_fields)?;
        let side = |index: usize| Side::new(&args.args[index], &args.arg_fields[index]);
        let sides = [side(0)?, side(1)?];
        Ok(match self.question {
            Question::Relation(relation) => {
                let relates = |_, left: &Shape, right: &Shape| left.relates(relation, right).map(Some);
                Arc::new(for_each_pair::<BooleanArray, _>(&sides, rows, relates)?)
            }
            Question::Distance => Arc::new(for_each_pair::<Float64Array, _>(&sides, rows, |_, left, right| {
                surface.map_or_else(|| Ok(left.distance(right)), |surface| surface.distance(left, right))
            })?),
            Question::IsWithinDistance => {
                let reaches = strict_cast(&args.args[2].to_array(rows)?, &DataType::Float64)?;
                let reaches = reaches.as_primitive::<Float64Type>();
                Arc::new(for_each_pair::<BooleanArray, _>(&sides, rows, |row, left, right| {
                    Ok(match (reaches.value(row), surface) {
                        _ if reaches.is_null(row) => None,
                        (reach, _) if reach < 0.0 || reach.is_nan() => bail!(Invalid, "the distance cannot be {reach}"),
                        (reach, None) => Some(left.is_within_distance(right, reach)),
                        (reach, Some(surface)) => Some(surface.distance(left, right)?.is_some_and(|gap| gap <= reach)),
                    })
                })?)
            }
        })
    }
}

impl ScalarUDFImpl for Compare {
    fn name(&self) -> &str {
        self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> EngineResult<DataType> {
        Ok(if self.question == Question::Distance { DataType::Float64 } else { DataType::Boolean })
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> EngineResult<FieldRef> {
        self.surface(args.arg_fields).map_err(|error| error.context(self.name))?;
        Ok(plain_field(self.name, self.return_type(&[])?))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> EngineResult<ColumnarValue> {
        run(self.name, &args, |rows| self.answer(&args, rows))
    }
}

enum Side {
    Constant(Option<Shape>),
    Column(BinaryArray),
}

impl Side {
    fn new(value: &ColumnarValue, field: &Field) -> Result<Self> {
        Ok(match value {
            ColumnarValue::Array(array) => Self::Column(as_wkb(array, field)?),
            ColumnarValue::Scalar(value) => Self::Constant(constant(value, field)?),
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

fn constant(value: &ScalarValue, field: &Field) -> Result<Option<Shape>> {
    as_wkb(&value.to_array()?, field)?.iter().flatten().next().map(Shape::from_wkb).transpose()
}

fn for_each_pair<A: FromIterator<Option<T>>, T>(
    [left, right]: &[Side; 2],
    rows: usize,
    answer: impl Fn(usize, &Shape, &Shape) -> Result<Option<T>>,
) -> Result<A> {
    let of_row = |row| left.get(row)?.zip(right.get(row)?).map_or(Ok(None), |(left, right)| answer(row, &left, &right));
    Ok((0..rows).map(of_row).collect::<Result<Vec<_>>>()?.into_iter().collect())
}

/// For a call that compares a geometry column with a constant: the column, a box, and how near to
/// that box a value must be for the call to be true.
pub(crate) fn reach_of<'a>(call: &ScalarFunction, columns: &'a [FieldRef]) -> Option<(&'a str, Extent, f64)> {
    let reach = match (call.func.inner().downcast_ref::<Compare>()?.question, call.args.get(2)) {
        // Two empty shapes are equal, and have no box.
        (Question::Relation(Relation::Disjoint | Relation::Equals), _) => return None,
        (Question::Relation(_), _) => 0.0,
        (Question::IsWithinDistance, Some(Expr::Literal(reach, _))) => match reach.cast_to(&DataType::Float64) {
            Ok(ScalarValue::Float64(Some(reach))) if reach >= 0.0 => reach,
            _ => return None,
        },
        _ => return None,
    };
    let ([Expr::Column(column), Expr::Literal(value, metadata), ..]
    | [Expr::Literal(value, metadata), Expr::Column(column), ..]) = &call.args[..]
    else {
        return None;
    };
    let column = columns.iter().find(|field| *field.name() == column.name && System::of(field).is_some())?;
    let metadata = metadata.as_ref().map(|metadata| metadata.to_hashmap()).unwrap_or_default();
    let literal = Arc::new(Field::new("", value.data_type(), true).with_metadata(metadata));
    // What is an error on any row is left to be one.
    let fields = [Arc::clone(column), Arc::clone(&literal)];
    check_typed(&fields).and(common_system(&fields)).and_then(|system| check_planar(&system)).ok()?;
    Some((column.name(), constant(value, &literal).ok()??.extent, reach))
}
