//! Rewrites comparisons of a time or timestamp with a literal so that they are exact. `session` registers the
//! rewrite.
//!
//! Left alone, DataFusion would cut the literal to the column's precision, and would drop an offset against an
//! unzoned column. Either selects the wrong rows, also for `DELETE`.

use datafusion::arrow::array::timezone::Tz;
use datafusion::arrow::compute::kernels::cast_utils::{string_to_datetime, string_to_time_nanoseconds};
use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{Between, BinaryExpr, InList};
use datafusion::logical_expr::expr_rewriter::FunctionRewrite;
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, binary_expr, lit};

use super::time_zone::{in_session_zone, is_comparison};
use crate::error::bail;
use crate::paimon::arrow_types::{nanos_per, non_utc_time_zone};

#[derive(Debug)]
pub(super) struct TimeLiteralRewrite;

impl FunctionRewrite for TimeLiteralRewrite {
    fn name(&self) -> &str {
        "paimon_time_literals"
    }

    fn rewrite(&self, expr: Expr, schema: &DFSchema, config: &ConfigOptions) -> Result<Transformed<Expr>> {
        match non_utc_time_zone(config) {
            Some(zone) => {
                in_session_zone(expr, schema, zone)?.transform_data(|expr| Self::compare_exactly(expr, schema))
            }
            None => Self::compare_exactly(expr, schema),
        }
    }
}

impl TimeLiteralRewrite {
    fn compare_exactly(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
        let rewritten = match &expr {
            Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) => match op.swap() {
                Some(swapped) => match rewrite_comparison(left, *op, right, schema)? {
                    Some(rewritten) => Some(rewritten),
                    None => rewrite_comparison(right, swapped, left, schema)?,
                },
                None => None,
            },
            Expr::Between(Between { expr, negated, low, high }) => {
                match (
                    rewrite_comparison(expr, Operator::GtEq, low, schema)?,
                    rewrite_comparison(expr, Operator::LtEq, high, schema)?,
                ) {
                    (None, None) => None,
                    (above, below) => {
                        let between = above
                            .unwrap_or_else(|| expr.clone().gt_eq(*low.clone()))
                            .and(below.unwrap_or_else(|| expr.clone().lt_eq(*high.clone())));
                        Some(if *negated { !between } else { between })
                    }
                }
            }
            Expr::InList(in_list) => rewrite_in_list(in_list, schema)?,
            _ => None,
        };
        Ok(rewritten.map_or(Transformed::no(expr), Transformed::yes))
    }
}

/// A literal in a column's type: the greatest value that is not above it, and whether that is the literal itself.
struct FlooredLiteral {
    value: Expr,
    is_exact: bool,
}

/// A string, or a typed literal such as `TIMESTAMP '...'`.
struct TimeLiteral<'a> {
    text: &'a str,
    /// The nanoseconds that its type counts in.
    step: i64,
    /// The zone of the first cast that gives it one.
    zone: Option<&'a str>,
}

fn time_literal(expr: &Expr) -> Option<TimeLiteral<'_>> {
    match expr {
        Expr::Literal(value, _) => Some(TimeLiteral { text: value.try_as_str()??, step: 1, zone: None }),
        Expr::Cast(cast) => {
            let (unit, zone) = match cast.field.data_type() {
                DataType::Timestamp(unit, zone) => (unit, zone.as_deref()),
                DataType::Time64(unit) => (unit, None),
                _ => return None,
            };
            let inner = time_literal(&cast.expr)?;
            Some(TimeLiteral { step: inner.step.max(nanos_per(*unit)), zone: inner.zone.or(zone), ..inner })
        }
        _ => None,
    }
}

fn has_offset(timestamp: &str) -> bool {
    timestamp
        .trim()
        .get(11..)
        .is_some_and(|time| time.contains(|c: char| c.is_ascii_alphabetic() || c == '+' || c == '-'))
}

/// Rounds the literal down to the column's precision. Returns `None` unless a time literal is compared with a time or
/// timestamp that is not one.
fn floor_to_column_type(column: &Expr, literal: &Expr, schema: &DFSchema) -> Result<Option<FlooredLiteral>> {
    let Some(TimeLiteral { text, step, zone: own_zone }) = time_literal(literal) else { return Ok(None) };
    if time_literal(column).is_some() {
        return Ok(None);
    }
    let Ok(data_type) = column.get_type(schema) else { return Ok(None) };
    let (nanos, unit) = match &data_type {
        DataType::Timestamp(_, None) if has_offset(text) => {
            bail!(
                Invalid,
                "'{text}' has an offset, but {} is a TIMESTAMP without a time zone; leave the offset out, or compare with a TIMESTAMP_LTZ",
                column.schema_name()
            )
        }
        DataType::Timestamp(unit, zone) if zone.as_deref().is_none_or(|zone| zone == "UTC") => {
            let literal_zone = if zone.is_some() { own_zone } else { None };
            let read_in: Tz = literal_zone.unwrap_or("+00:00").parse()?;
            let at = string_to_datetime(&read_in, text.trim())?;
            (i128::from(at.timestamp()) * 1_000_000_000 + i128::from(at.timestamp_subsec_nanos()), *unit)
        }
        DataType::Time32(TimeUnit::Millisecond) => {
            (string_to_time_nanoseconds(text.trim())?.into(), TimeUnit::Millisecond)
        }
        _ => return Ok(None),
    };
    let nanos = nanos - nanos.rem_euclid(step.into());
    let unit = i128::from(nanos_per(unit));
    let Ok(count) = i64::try_from(nanos.div_euclid(unit)) else {
        bail!(Invalid, "'{text}' lies outside the range of {}", column.schema_name())
    };
    let count = if matches!(data_type, DataType::Time32(_)) {
        ScalarValue::Int32(Some(count as i32))
    } else {
        ScalarValue::Int64(Some(count))
    };
    Ok(Some(FlooredLiteral { value: lit(count.cast_to(&data_type)?), is_exact: nanos.rem_euclid(unit) == 0 }))
}

/// Returns an exact form of `column op literal`, or `None` if the comparison needs no rewrite.
fn rewrite_comparison(column: &Expr, op: Operator, literal: &Expr, schema: &DFSchema) -> Result<Option<Expr>> {
    let Some(FlooredLiteral { value, is_exact }) = floor_to_column_type(column, literal, schema)? else {
        return Ok(None);
    };
    let column = column.clone();
    // The column holds nothing between the floor and the next value, where the literal lies.
    Ok(Some(match op {
        _ if is_exact => binary_expr(column, op, value),
        Operator::Lt | Operator::LtEq => column.lt_eq(value),
        Operator::Gt | Operator::GtEq => column.gt(value),
        Operator::Eq => column.clone().gt(value.clone()).and(column.lt(value)),
        Operator::NotEq => column.clone().gt(value.clone()).or(column.lt_eq(value)),
        _ => lit(op == Operator::IsDistinctFrom),
    }))
}

/// Returns the `IN` list without the literals that the column cannot hold, or `None` if it has no time literal.
fn rewrite_in_list(in_list: &InList, schema: &DFSchema) -> Result<Option<Expr>> {
    let InList { expr: column, list, negated } = in_list;
    let floors = list.iter().map(|item| floor_to_column_type(column, item, schema)).collect::<Result<Vec<_>>>()?;
    if floors.iter().all(Option::is_none) {
        return Ok(None);
    }
    let mut possible = Vec::new();
    for (floor, item) in floors.into_iter().zip(list) {
        match floor {
            None => possible.push(item.clone()),
            Some(FlooredLiteral { value, is_exact: true }) => possible.push(value),
            Some(_) => {}
        }
    }
    if possible.is_empty() {
        let op = if *negated { Operator::NotEq } else { Operator::Eq };
        return rewrite_comparison(column, op, &list[0], schema);
    }
    Ok(Some(Expr::InList(InList::new(column.clone(), possible, *negated))))
}
