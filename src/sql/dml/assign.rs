//! Defines the scalar function that converts a value to the type of the column that it is assigned to. `INSERT`,
//! `UPDATE` and `MERGE` wrap their values in it.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, FieldRef};
use datafusion::common::ScalarValue;
use datafusion::error::Result;
use datafusion::functions::expr_fn::coalesce;
use datafusion::logical_expr::{
    ColumnarValue, Expr as LogicalExpr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature,
    Volatility,
};
use datafusion::sql::sqlparser::ast::{
    self, CastKind, ExactNumberInfo, Expr, FunctionArg, FunctionArgExpr, Ident, Value,
};

use crate::paimon::arrow_types::non_utc_time_zone;
use crate::paimon::types::{Field, Kind};
use crate::sql::ast_visitor::for_each_expr;
use crate::write::{check_source, coerce_in_zone, default_value};

/// Converts its argument to one column's type. Unlike a cast, it knows Paimon's precisions, and
/// never drops or swaps a row's fields.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Assign {
    name: String,
    field: Field,
    signature: Signature,
}

impl ScalarUDFImpl for Assign {
    fn name(&self) -> &str {
        &self.name
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.field.kind().column_type())
    }

    fn return_field_from_args(&self, args: ReturnFieldArgs) -> Result<FieldRef> {
        args.arg_fields.iter().try_for_each(|source| check_source(source, &self.field))?;
        Ok(Arc::new(self.field.to_arrow().with_nullable(true)))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = args.args[0].to_array(args.number_rows)?;
        #[cfg(feature = "spatial")]
        let values = match crate::geo::CoordinateSystem::of(&args.arg_fields[0]) {
            Some(_) => Arc::new(crate::geo::functions::as_wkb(&values, &args.arg_fields[0])?),
            None => values,
        };
        Ok(ColumnarValue::Array(coerce_in_zone(&values, &self.field, non_utc_time_zone(&args.config_options))?))
    }
}

/// Returns the column that a [`function`] assigns to, or `None` for any other function.
#[cfg(feature = "cluster")]
pub(crate) fn target(function: &ScalarUDF) -> Option<&Field> {
    function.inner().downcast_ref::<Assign>().map(|assign| &assign.field)
}

/// Returns the function that assigns to this column.
pub(crate) fn function(field: &Field) -> ScalarUDF {
    ScalarUDF::new_from_impl(Assign {
        name: format!("assign_to_field_{}", field.id),
        field: field.clone(),
        signature: Signature::any(1, Volatility::Immutable),
    })
}

/// Returns a call of [`function`] as a logical expression.
pub(super) fn logical_call(value: LogicalExpr, field: &Field) -> LogicalExpr {
    function(field).call(vec![value])
}

/// Gives an inserted NULL its column's default, as Java does. The value has the column's type.
pub(super) fn or_default(value: LogicalExpr, field: &Field) -> Result<LogicalExpr> {
    let Some(default) = default_value(field)? else { return Ok(value) };
    let default = ScalarValue::try_from_array(&default.into_inner(), 0)?;
    Ok(coalesce(vec![value, LogicalExpr::Literal(default, None)]))
}

/// Returns a call of [`function`] as a syntax tree. The function has to be registered for that to be planned.
pub(super) fn sql_call(mut value: Expr, field: &Field) -> Expr {
    read_numbers_as_decimals(&mut value, field);
    let args = vec![FunctionArg::Unnamed(FunctionArgExpr::Expr(value))];
    Expr::Function(ast::Function {
        name: Ident::new(function(field).name()).into(),
        uses_odbc_syntax: false,
        parameters: ast::FunctionArguments::None,
        args: ast::FunctionArguments::List(ast::FunctionArgumentList {
            duplicate_treatment: None,
            args,
            clauses: Vec::new(),
        }),
        filter: None,
        null_treatment: None,
        over: None,
        within_group: Vec::new(),
    })
}

/// Makes the numbers in a value for a decimal column decimal literals. DataFusion would read `0.1` as a float, which
/// keeps 17 digits at most.
pub(super) fn read_numbers_as_decimals(value: &mut Expr, field: &Field) {
    if field.find(&|kind| matches!(kind, Kind::Decimal { .. })).is_none() || field.find(&Kind::is_float).is_some() {
        return;
    }
    for_each_expr(value, &mut |expr: &mut Expr| {
        if let Expr::Value(ast::ValueWithSpan { value: Value::Number(digits, _), .. }) = expr
            && digits.parse::<i64>().is_err()
            && !digits.contains(['e', 'E'])
        {
            let (whole, fraction) = digits.split_once('.').unwrap_or((digits, ""));
            let precision = (whole.trim_start_matches('0').len() + fraction.len()).max(1);
            if precision <= 76 {
                let data_type =
                    ast::DataType::Decimal(ExactNumberInfo::PrecisionAndScale(precision as u64, fraction.len() as i64));
                let text = Box::new(Expr::value(Value::SingleQuotedString(digits.clone())));
                *expr = Expr::Cast { kind: CastKind::Cast, expr: text, data_type, array: false, format: None };
            }
        }
    });
}
