//! Makes integer arithmetic fail on an overflow in a statement that stores its result, where DataFusion's wraps
//! around. `prepare_to_write` adds this analyzer rule to the state of each such statement.

use std::sync::Arc;

use datafusion::arrow::compute::kernels::numeric;
use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::arrow::error::ArrowError;
use datafusion::common::config::ConfigOptions;
use datafusion::common::tree_node::Transformed;
use datafusion::common::{DFSchema, ScalarValue};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{
    Aggregate, BinaryExpr, ColumnarValue, Expr, ExprSchemable, LogicalPlan, Operator, Projection, ReturnFieldArgs,
    ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility, cast, lit,
};
use datafusion::optimizer::AnalyzerRule;
use datafusion::physical_expr_common::datum::apply;

use crate::error::bail;
use crate::sql::plan_walk::{rewrite_node_expressions, transform_plan_up};

/// The rule runs after type coercion, so both sides of an operator have one type. Conditions are left as they are in
/// a query.
#[derive(Debug)]
pub(super) struct CheckedArithmetic;

impl AnalyzerRule for CheckedArithmetic {
    fn name(&self) -> &str {
        "paimon_checked_arithmetic"
    }

    fn analyze(&self, plan: LogicalPlan, _: &ConfigOptions) -> Result<LogicalPlan> {
        let mut rewrite = |node: LogicalPlan| {
            use LogicalPlan::{Aggregate, Projection, Values, Window};
            if !matches!(node, Projection(_) | Values(_) | Aggregate(_) | Window(_)) {
                return Ok(Transformed::no(node));
            }
            let checked = rewrite_node_expressions(node, to_checked_call)?;
            checked.transform_data(|node| match node {
                Aggregate(aggregate) => with_wide_sums(aggregate),
                other => Ok(Transformed::no(other)),
            })
        };
        transform_plan_up(plan, &mut rewrite)
    }
}

/// Replaces an integer `+`, `-`, `*` or negation by a function that fails on an overflow.
fn to_checked_call(expr: Expr, schema: &DFSchema) -> Result<Transformed<Expr>> {
    let integer_type = |expr: &Expr| expr.get_type(schema).ok().filter(DataType::is_integer);
    Ok(match expr {
        Expr::BinaryExpr(BinaryExpr {
            left,
            op: op @ (Operator::Plus | Operator::Minus | Operator::Multiply),
            right,
        }) if integer_type(&left).is_some() && integer_type(&left) == integer_type(&right) => {
            Transformed::yes(function(op).call(vec![*left, *right]))
        }
        Expr::Negative(value) if let Some(data_type) = integer_type(&value) => {
            Transformed::yes(function(Operator::Minus).call(vec![lit(ScalarValue::new_zero(&data_type)?), *value]))
        }
        other => Transformed::no(other),
    })
}

/// Sums `BIGINT`s as decimals, and casts the totals back, which fails for one that does not fit.
fn with_wide_sums(aggregate: Aggregate) -> Result<Transformed<LogicalPlan>> {
    let input = aggregate.input.schema();
    let mut is_widened = vec![false; aggregate.schema.fields().len() - aggregate.aggr_expr.len()];
    let mut calls = Vec::new();
    for call in &aggregate.aggr_expr {
        let mut widened = call.clone().unalias();
        if let Expr::AggregateFunction(sum) = &mut widened
            && sum.func.name() == "sum"
            && let [value] = &mut sum.params.args[..]
            && is_bigint_before_cast(value, input)
        {
            *value = cast(value.clone(), DataType::Decimal128(20, 0));
            calls.push(widened.alias(format!("__paimon_sum_{}", calls.len())));
            is_widened.push(true);
        } else {
            calls.push(call.clone());
            is_widened.push(false);
        }
    }
    if !is_widened.contains(&true) {
        return Ok(Transformed::no(LogicalPlan::Aggregate(aggregate)));
    }
    let wide = Aggregate::try_new(aggregate.input, aggregate.group_expr, calls)?;
    let columns = wide.schema.columns().into_iter().zip(aggregate.schema.columns()).zip(is_widened);
    let outputs = columns.map(|((column, original), is_widened)| {
        if is_widened {
            cast(Expr::Column(column), DataType::Int64).alias_qualified(original.relation, original.name)
        } else {
            Expr::Column(column)
        }
    });
    let projection = Projection::try_new(outputs.collect(), Arc::new(LogicalPlan::Aggregate(wide)))?;
    Ok(Transformed::yes(LogicalPlan::Projection(projection)))
}

/// Returns whether the value is a `BIGINT` even without its cast. A sum of narrower integers takes billions of rows
/// to overflow.
fn is_bigint_before_cast(value: &Expr, schema: &DFSchema) -> bool {
    let before_cast = if let Expr::Cast(cast) = value { &cast.expr } else { value };
    [value, before_cast].iter().all(|expr| expr.get_type(schema).is_ok_and(|found| found == DataType::Int64))
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedOperator {
    operator: Operator,
    signature: Signature,
}

const FUNCTIONS: [(Operator, &str); 3] =
    [(Operator::Plus, "checked_add"), (Operator::Minus, "checked_subtract"), (Operator::Multiply, "checked_multiply")];

fn function(operator: Operator) -> ScalarUDF {
    ScalarUDF::new_from_impl(CheckedOperator { operator, signature: Signature::any(2, Volatility::Immutable) })
}

/// Returns the function of this name, for executors, which find it in no registry.
#[cfg(feature = "cluster")]
pub(crate) fn named(name: &str) -> Option<ScalarUDF> {
    FUNCTIONS.iter().find(|(_, known)| *known == name).map(|(operator, _)| function(*operator))
}

impl ScalarUDFImpl for CheckedOperator {
    fn name(&self) -> &str {
        FUNCTIONS.iter().find(|(operator, _)| *operator == self.operator).map_or("", |(_, name)| name)
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, types: &[DataType]) -> Result<DataType> {
        Ok(types[0].clone())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        let is_nullable = args.arg_fields.iter().any(|field| field.is_nullable());
        Ok(Arc::new(Field::new(self.name(), args.arg_fields[0].data_type().clone(), is_nullable)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let kernel = match self.operator {
            Operator::Plus => numeric::add,
            Operator::Minus => numeric::sub,
            _ => numeric::mul,
        };
        match apply(&args.args[0], &args.args[1], kernel) {
            Err(DataFusionError::ArrowError(ref cause, _)) if let ArrowError::ArithmeticOverflow(what) = &**cause => {
                let sum = what.rsplit(": ").next().unwrap_or_default();
                bail!(Invalid, "integer overflow in {sum}; cast an operand to a wider type")
            }
            outcome => outcome,
        }
    }
}
