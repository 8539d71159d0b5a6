//! Provides the table that `UPDATE`, `DELETE`, `MERGE` and ingest read before they change it. It wraps a `PaimonTable`
//! that is fixed at the state that the commit builds on.

use std::sync::Arc;

use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::Result;
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};

use super::delegate_scan::{PlanFuture, delegate_scan};
use super::table::PaimonTable;
use crate::scan::row_address_fields;
use crate::view::{Levels, TableState};

/// What `UPDATE`, `DELETE` and `MERGE` read: also the committed rows that wait in level 0, which a
/// change must not overlook, and for an append table each row's address.
#[derive(Debug)]
pub(crate) struct ChangedTable {
    table: PaimonTable,
    schema: SchemaRef,
}

impl ChangedTable {
    pub(crate) fn new(state: &TableState) -> Self {
        let table = PaimonTable::fixed_at(state.clone(), Levels::All);
        let mut fields: Vec<_> = table.schema().fields().iter().cloned().collect();
        if !state.schema.is_keyed() {
            fields.extend(row_address_fields());
        }
        Self { schema: Arc::new(Schema::new(fields)), table }
    }
}

impl ChangedTable {
    fn boxed_scan<'a>(
        &'a self,
        session: &'a dyn Session,
        projection: Option<&'a Vec<usize>>,
        filters: &'a [Expr],
        limit: Option<usize>,
    ) -> PlanFuture<'a> {
        Box::pin(async move {
            let all = (0..self.schema.fields().len()).collect();
            self.table.scan(session, Some(projection.unwrap_or(&all)), filters, limit).await
        })
    }
}

impl TableProvider for ChangedTable {
    fn schema(&self) -> SchemaRef {
        Arc::clone(&self.schema)
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    fn supports_filters_pushdown(&self, filters: &[&Expr]) -> Result<Vec<TableProviderFilterPushDown>> {
        self.table.supports_filters_pushdown(filters)
    }

    delegate_scan!(boxed_scan);
}
