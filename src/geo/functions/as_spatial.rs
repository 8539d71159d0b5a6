//! Defines the function that gives a value back the spatial type that DataFusion dropped. `sql::spatial` puts it into
//! plans.

use std::sync::Arc;

use datafusion::arrow::datatypes::{DataType, Field, FieldRef};
use datafusion::error::Result;
use datafusion::logical_expr::{
    ColumnarValue, Expr, ReturnFieldArgs, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

use super::arguments::as_wkb;
use crate::files::strict_cast;
use crate::geo::CoordinateSystem;

#[derive(Debug, PartialEq, Eq, Hash)]
struct AsSpatial {
    field: FieldRef,
    signature: Signature,
}

/// Returns the value as `field`, which is spatial or has spatial parts.
pub(crate) fn as_spatial(value: Expr, field: Field) -> Expr {
    let signature = Signature::any(1, Volatility::Immutable);
    ScalarUDF::new_from_impl(AsSpatial { field: Arc::new(field), signature }).call(vec![value])
}

impl ScalarUDFImpl for AsSpatial {
    fn name(&self) -> &str {
        "as_spatial"
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.field.data_type().clone())
    }

    fn return_field_from_args(&self, _: ReturnFieldArgs) -> Result<FieldRef> {
        Ok(Arc::clone(&self.field))
    }

    fn invoke_with_args(&self, args: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let values = args.args[0].to_array(args.number_rows)?;
        Ok(ColumnarValue::Array(match CoordinateSystem::of(&self.field) {
            Some(_) => Arc::new(as_wkb(&values, &args.arg_fields[0])?),
            None => strict_cast(&values, self.field.data_type())?,
        }))
    }
}
