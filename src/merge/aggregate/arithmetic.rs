//! `sum` and `product`.

use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, ArrowNativeTypeOp, ArrowPrimitiveType, AsArray, PrimitiveArray};
use datafusion::arrow::datatypes::{
    DataType, Decimal128Type, DecimalType, Float32Type, Float64Type, Int8Type, Int16Type, Int32Type, Int64Type, i256,
};

use super::{Fold, Function, Plan};
use crate::error::{Result, bail};

pub(super) fn fold(plan: &Plan, values: &ArrayRef) -> Result<ArrayRef> {
    match *values.data_type() {
        DataType::Int8 => run::<Int8Type>(plan, values, integer),
        DataType::Int16 => run::<Int16Type>(plan, values, integer),
        DataType::Int32 => run::<Int32Type>(plan, values, integer),
        DataType::Int64 => run::<Int64Type>(plan, values, integer),
        DataType::Float32 => run::<Float32Type>(plan, values, float),
        DataType::Float64 => run::<Float64Type>(plan, values, float),
        DataType::Decimal128(precision, scale) => run::<Decimal128Type>(plan, values, |operation, left, right| {
            decimal(operation, left, right, precision, scale)
        }),
        ref other => bail!(Invalid, "values of type {other} cannot be added or multiplied"),
    }
}

#[derive(Clone, Copy)]
enum Operation {
    Add,
    Subtract,
    Multiply,
    Divide,
}

/// Overflow is an error, as in Java.
fn integer<N: ArrowNativeTypeOp>(operation: Operation, left: N, right: N) -> Result<Option<N>> {
    Ok(Some(match operation {
        Operation::Add => left.add_checked(right)?,
        Operation::Subtract => left.sub_checked(right)?,
        Operation::Multiply => left.mul_checked(right)?,
        Operation::Divide => left.div_checked(right)?,
    }))
}

fn float<N: ArrowNativeTypeOp>(operation: Operation, left: N, right: N) -> Result<Option<N>> {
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

/// Rounds half up. A result with too many digits is NULL, as in Java.
fn decimal(operation: Operation, left: i128, right: i128, precision: u8, scale: i8) -> Result<Option<i128>> {
    let (wide_left, wide_right, one) =
        (i256::from_i128(left), i256::from_i128(right), i256::from_i128(10_i128.pow(scale as u32)));
    let rounded = |dividend: i256, divisor: i256| {
        let away = if dividend.is_negative() == divisor.is_negative() { divisor } else { -divisor };
        Result::<_>::Ok((dividend + dividend + away).div_checked(divisor + divisor)?.to_i128())
    };
    let result = match operation {
        Operation::Add => left.checked_add(right),
        Operation::Subtract => left.checked_sub(right),
        Operation::Multiply => rounded(wide_left * wide_right, one)?,
        Operation::Divide => rounded(wide_left * one, wide_right)?,
    };
    Ok(result.filter(|value| Decimal128Type::is_valid_decimal_precision(*value, precision)))
}

fn run<T: ArrowPrimitiveType>(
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
