//! Reads a time without an offset in the session's time zone wherever it meets a `TIMESTAMP_LTZ`, as Spark does.
//!
//! Such a column's Arrow type is in UTC, so DataFusion alone would read the time in UTC. The rewrite in
//! `time_literals` calls this first.

use datafusion::arrow::datatypes::{DataType, TimeUnit};
use datafusion::common::DFSchema;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::error::Result;
use datafusion::logical_expr::expr::{BinaryExpr, Cast, TryCast};
use datafusion::logical_expr::{Expr, ExprSchemable, Operator, cast, try_cast};

use super::type_planner::CAST_TO_LTZ;
use crate::paimon::arrow_types::{is_instant, is_wall_clock};

pub(super) fn is_comparison(op: Operator) -> bool {
    use Operator::{Eq, Gt, GtEq, IsDistinctFrom, IsNotDistinctFrom, Lt, LtEq, NotEq};
    matches!(op, Eq | NotEq | Lt | LtEq | Gt | GtEq | IsDistinctFrom | IsNotDistinctFrom)
}

/// Casts the expression's operands that have no zone through `zone`, if they are brought to a `TIMESTAMP_LTZ`.
pub(super) fn in_session_zone(expr: Expr, schema: &DFSchema, zone: &str) -> Result<Transformed<Expr>> {
    let type_of = |expr: &Expr| expr.get_type(schema).unwrap_or(DataType::Null);
    // The type that the expression's operands are brought to.
    let common = match &expr {
        Expr::Cast(Cast { field, .. }) | Expr::TryCast(TryCast { field, .. }) if field.name() == CAST_TO_LTZ => {
            Some(field.data_type().clone())
        }
        Expr::BinaryExpr(BinaryExpr { left, op, right }) if is_comparison(*op) || *op == Operator::Minus => {
            [left, right].into_iter().map(|side| type_of(side)).find(is_instant)
        }
        Expr::Between(between) => {
            [&between.expr, &between.low, &between.high].into_iter().map(|part| type_of(part)).find(is_instant)
        }
        Expr::InList(list) => list.list.iter().chain([&*list.expr]).map(type_of).find(is_instant),
        Expr::Case(case) if case.expr.is_none() => case
            .when_then_expr
            .iter()
            .map(|(_, then)| then)
            .chain(&case.else_expr)
            .map(|value| type_of(value))
            .find(is_instant),
        Expr::ScalarFunction(call) if ["coalesce", "nvl", "nullif", "greatest", "least"].contains(&call.name()) => {
            call.args.iter().map(type_of).find(is_instant)
        }
        _ => None,
    };
    let Some(DataType::Timestamp(unit, utc)) = common else { return Ok(Transformed::no(expr)) };
    let convert = if matches!(expr, Expr::TryCast(_)) { try_cast } else { cast };
    expr.map_children(|operand| {
        let operand_type = type_of(&operand);
        if !is_wall_clock(&operand_type) {
            return Ok(Transformed::no(operand));
        }
        // A literal keeps all its digits, for a comparison with a coarser column.
        let (local_time, unit) = match operand_type {
            DataType::Timestamp(operand_unit, _) => (operand, operand_unit),
            DataType::Date32 | DataType::Date64 => (convert(operand, DataType::Timestamp(unit, None)), unit),
            _ if has_nanoseconds(&operand) => (operand, TimeUnit::Nanosecond),
            _ => (operand, unit.max(TimeUnit::Microsecond)),
        };
        let zoned = convert(local_time, DataType::Timestamp(unit, Some(zone.into())));
        Ok(Transformed::yes(cast(zoned, DataType::Timestamp(unit, utc.clone()))))
    })
}

fn has_nanoseconds(text: &Expr) -> bool {
    let fraction = text.as_literal().and_then(|value| Some(value.try_as_str()??.split_once('.')?.1));
    fraction.is_some_and(|digits| digits.bytes().take_while(u8::is_ascii_digit).count() > 6)
}
