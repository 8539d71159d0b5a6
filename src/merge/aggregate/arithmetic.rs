//! Implements the `sum` and `product` aggregate functions, with Java's rules for overflow and rounding.
//! `Aggregator::fold` calls it for one column at a time.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, i256,
};

use super::aggregator::{Aggregator, Function};
use super::fold::{Fold, Plan};
use crate::error::{Error, Result, bail, error};
use crate::files::max_stored_decimal;

pub(super) fn fold(plan: &Plan, values: &ArrayRef) -> Result<ArrayRef> {
    let Aggregator { fails_on_overflow, is_exact, .. } = *plan.aggregator;
    let on_overflow = if fails_on_overflow { OnOverflow::Fail } else { OnOverflow::Wrap };
    match *values.data_type() {
        DataType::Int8 => fold_primitive::<Int8Type>(plan, values, integer_operation(on_overflow)),
        DataType::Int16 => fold_primitive::<Int16Type>(plan, values, integer_operation(on_overflow)),
        DataType::Int32 => fold_primitive::<Int32Type>(plan, values, integer_operation(on_overflow)),
        DataType::Int64 => fold_primitive::<Int64Type>(plan, values, integer_operation(on_overflow)),
        DataType::Float32 => fold_primitive::<Float32Type>(plan, values, float_operation),
        DataType::Float64 => fold_primitive::<Float64Type>(plan, values, float_operation),
        DataType::Decimal128(precision, scale) => {
            fold_primitive::<Decimal128Type>(plan, values, |operation, left, right| {
                let result = decimal_operation(operation, left, right, precision, scale)?;
                let is_storable = result.is_some_and(|value| value.abs() <= max_stored_decimal(precision));
                if is_exact && !is_storable { Err(overflow_error()) } else { Ok(result) }
            })
        }
        ref other => bail!(Invalid, "values of type {other} cannot be added or multiplied"),
    }
}

fn overflow_error() -> Error {
    error!(
        Invalid,
        "the total overflows the column's type; widen the column with ALTER TABLE ... ALTER COLUMN ... TYPE"
    )
}

#[derive(Clone, Copy)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// As in Java, an integer total wraps around unless the column's `fail-on-overflow_error` option is set.
#[derive(Clone, Copy)]
enum OnOverflow {
    Wrap,
    Fail,
}

fn integer_operation<N: ArrowNativeTypeOp>(on_overflow: OnOverflow) -> impl Fn(Operation, N, N) -> Result<Option<N>> {
    move |operation, left, right| {
        let (checked, wrapped) = match operation {
            Operation::Add => (left.add_checked(right), left.add_wrapping(right)),
            Operation::Subtract => (left.sub_checked(right), left.sub_wrapping(right)),
            Operation::Multiply => (left.mul_checked(right), left.mul_wrapping(right)),
            Operation::Divide if right.is_zero() => return Err(retracted_zero_error()),
            Operation::Divide => (left.div_checked(right), left.div_wrapping(right)),
        };
        match on_overflow {
            OnOverflow::Wrap => Ok(Some(wrapped)),
            OnOverflow::Fail => checked.map(Some).map_err(|_| overflow_error()),
        }
    }
}

fn retracted_zero_error() -> Error {
    error!(Invalid, "a product cannot undo a factor of zero; delete the row, or overwrite it")
}

fn float_operation<N: ArrowNativeTypeOp>(operation: Operation, left: N, right: N) -> Result<Option<N>> {
    let result = match operation {
        Operation::Add => left.add_wrapping(right),
        Operation::Subtract => left.sub_wrapping(right),
        Operation::Multiply => left.mul_wrapping(right),
        Operation::Divide => left.div_wrapping(right),
    };
    // Processors make NaNs with the sign bit set, which Arrow would sort below every number.
    let is_negative_nan = result.partial_cmp(&result).is_none() && result.is_lt(N::ZERO);
    Ok(Some(if is_negative_nan { result.neg_wrapping() } else { result }))
}

/// Applies the operation to unscaled decimals, rounding half up. A result with too many digits is NULL, as in Java,
/// which keeps a sum of up to 18 digits in a long and lets it pass its precision.
fn decimal_operation(operation: Operation, left: i128, right: i128, precision: u8, scale: i8) -> Result<Option<i128>> {
    let wide_left = i256::from_i128(left);
    let wide_right = i256::from_i128(right);
    let one = i256::from_i128(10_i128.pow(scale as u32));
    let divide_half_up = |dividend: i256, divisor: i256| {
        let away = if dividend.is_negative() == divisor.is_negative() { divisor } else { -divisor };
        Result::<_>::Ok((dividend + dividend + away).div_checked(divisor + divisor)?.to_i128())
    };
    let result = match operation {
        Operation::Divide if right == 0 => return Err(retracted_zero_error()),
        Operation::Add => left.checked_add(right),
        Operation::Subtract => left.checked_sub(right),
        Operation::Multiply => divide_half_up(wide_left * wide_right, one)?,
        Operation::Divide => divide_half_up(wide_left * one, wide_right)?,
    };
    let is_stored_as_long = precision <= 18 && matches!(operation, Operation::Add | Operation::Subtract);
    Ok(result.filter(|value| {
        if is_stored_as_long {
            i64::try_from(*value).is_ok()
        } else {
            Decimal128Type::is_valid_decimal_precision(*value, precision)
        }
    }))
}

/// Folds a primitive column, using `apply` for each step.
fn fold_primitive<T: ArrowPrimitiveType>(
    plan: &Plan,
    values: &ArrayRef,
    apply: impl Fn(Operation, T::Native, T::Native) -> Result<Option<T::Native>>,
) -> Result<ArrayRef> {
    let results = plan.run(Arithmetic {
        values: values.as_primitive::<T>(),
        is_sum: plan.aggregator.function == Function::Sum,
        apply,
    })?;
    Ok(Arc::new(results.into_iter().collect::<PrimitiveArray<T>>().with_data_type(values.data_type().clone())))
}

struct Arithmetic<'a, T: ArrowPrimitiveType, F> {
    values: &'a PrimitiveArray<T>,
    is_sum: bool,
    apply: F,
}

impl<T: ArrowPrimitiveType, F: Fn(Operation, T::Native, T::Native) -> Result<Option<T::Native>>> Fold
    for Arithmetic<'_, T, F>
{
    type Value = T::Native;

    fn value(&self, record: usize) -> Option<T::Native> {
        self.values.is_valid(record).then(|| self.values.value(record))
    }

    fn add(&mut self, state: Option<T::Native>, input: Option<T::Native>) -> Result<Option<T::Native>> {
        let Some((left, right)) = state.zip(input) else { return Ok(state.or(input)) };
        (self.apply)(if self.is_sum { Operation::Add } else { Operation::Multiply }, left, right)
    }

    fn retract(&mut self, state: Option<T::Native>, input: Option<T::Native>) -> Result<Option<T::Native>> {
        match (state, input) {
            (Some(left), Some(right)) => {
                (self.apply)(if self.is_sum { Operation::Subtract } else { Operation::Divide }, left, right)
            }
            (None, Some(right)) if self.is_sum => {
                (self.apply)(Operation::Subtract, T::Native::ZERO.neg_wrapping(), right)
            }
            _ => Ok(state),
        }
    }
}
