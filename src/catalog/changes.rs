//! A table as the target of a change.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::sink::DataSink;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::{StreamExt, TryStreamExt};

use super::PaimonTable;
use crate::error::Error;
use crate::scan::row_address_fields;
use crate::view::{Levels, TableState};
use crate::write::{Change, Input, WriteContext};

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
        let addresses = row_address_fields().into_iter().filter(|_| !state.schema.is_keyed());
        Self {
            schema: Arc::new(Schema::new(table.schema().fields().iter().cloned().chain(addresses).collect::<Vec<_>>())),
            table,
        }
    }
}

#[async_trait]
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

    async fn scan(
        &self,
        session: &dyn Session,
        projection: Option<&Vec<usize>>,
        filters: &[Expr],
        limit: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let all = (0..self.schema.fields().len()).collect();
        self.table.scan(session, Some(projection.unwrap_or(&all)), filters, limit).await
    }
}

/// Serves DataFusion's own `INSERT` and `DataFrame::write_table`.
#[derive(Debug)]
pub(super) struct Sink {
    pub table: PaimonTable,
    pub change: Change,
    /// The input's own, so that our check of NULLs, which names the column, is the one that speaks.
    pub schema: SchemaRef,
}

impl DisplayAs for Sink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PaimonSink(table={})", self.table.handle.name)
    }
}

#[async_trait]
impl DataSink for Sink {
    fn schema(&self) -> &SchemaRef {
        &self.schema
    }

    async fn write_all(&self, data: SendableRecordBatchStream, task: &Arc<TaskContext>) -> Result<u64> {
        let context = WriteContext::new(&task.runtime_env(), task.session_config());
        Ok(self
            .change
            .apply(Input::Rows(vec![data.map_err(Error::from).boxed()]), &context)
            .await
            .map_err(|error| self.table.name_in(error))?)
    }
}
