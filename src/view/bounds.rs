//! Collects one column's bounds across many files or manifests into Arrow arrays, which the scan prunes with.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, UInt64Array};

use crate::error::Result;
use crate::paimon::datum::Datum;
use crate::paimon::manifest::Bounds;
use crate::paimon::types::Kind;

/// NULL stands for unknown.
#[derive(Debug, Clone)]
pub(crate) struct ColumnBounds {
    pub mins: ArrayRef,
    pub maxes: ArrayRef,
    pub nulls: Option<ArrayRef>,
}

impl ColumnBounds {
    pub(crate) fn new(kind: &Kind, bounds: &[Bounds]) -> Result<Self> {
        let mins = bounds
            .iter()
            .map(|bounds| if bounds.min.float().is_some_and(f64::is_nan) { &Datum::Null } else { &bounds.min });
        // SQL puts NaN above every number, but writers leave it out of a maximum.
        let maxes = bounds.iter().map(|bounds| if kind.is_float() { &Datum::Null } else { &bounds.max });
        let nulls: UInt64Array = bounds.iter().map(|bounds| bounds.nulls.map(|count| count as u64)).collect();
        Ok(Self {
            mins: Datum::to_array(kind, mins)?,
            maxes: Datum::to_array(kind, maxes)?,
            nulls: Some(Arc::new(nulls)),
        })
    }
}
