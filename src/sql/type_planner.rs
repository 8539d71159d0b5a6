//! Teaches DataFusion's planner Paimon's type names in casts and typed literals. `session` registers it.

use std::sync::Arc;

use datafusion::arrow::datatypes::FieldRef;
use datafusion::error::Result;
use datafusion::logical_expr::planner::TypePlanner;
use datafusion::sql::sqlparser::ast::{DataType, TimezoneInfo};

use crate::paimon::type_grammar;
use crate::paimon::types::{Field, Kind};

/// Names the target of a cast to `TIMESTAMP_LTZ`, which has the same Arrow type as that of `AT TIME ZONE 'UTC'`.
pub(super) const CAST_TO_LTZ: &str = "timestamp_ltz";

/// Makes a bare `TIMESTAMP` microseconds without a zone, so that every year fits.
#[derive(Debug)]
pub(super) struct PaimonTypePlanner {
    /// The planner that the context had.
    pub fallback: Option<Arc<dyn TypePlanner>>,
}

impl TypePlanner for PaimonTypePlanner {
    fn plan_type_field(&self, sql_type: &DataType) -> Result<Option<FieldRef>> {
        let digits = |precision: &Option<u64>| precision.iter().map(u64::to_string).collect::<Vec<_>>();
        let kind = match sql_type {
            // DataFusion's TIMESTAMP(0) is right as it is: Arrow has seconds.
            DataType::Timestamp(precision, TimezoneInfo::None | TimezoneInfo::WithoutTimeZone)
                if *precision != Some(0) =>
            {
                Some(type_grammar::atomic("TIMESTAMP", &digits(precision))?)
            }
            DataType::TimestampNtz(precision) => Some(type_grammar::atomic("TIMESTAMP", &digits(precision))?),
            DataType::Bytes(_) | DataType::Binary(_) | DataType::Varbinary(_) => {
                Some(type_grammar::atomic("BYTES", &[])?)
            }
            DataType::Custom(name, parameters)
                if ["TIMESTAMP_LTZ", "TIMESTAMP_NTZ"].contains(&name.to_string().to_ascii_uppercase().as_str()) =>
            {
                Some(type_grammar::atomic(&name.to_string(), parameters)?)
            }
            _ => None,
        };
        match (kind, &self.fallback) {
            (Some(kind), _) => {
                let name = if matches!(kind, Kind::TimestampLtz(_)) { CAST_TO_LTZ } else { "" };
                Ok(Some(Arc::new(Field::new(0, name, kind.nullable()).to_arrow())))
            }
            (None, Some(fallback)) => fallback.plan_type_field(sql_type),
            (None, None) => Ok(None),
        }
    }
}
