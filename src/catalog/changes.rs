//! A table as the target of a change.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::datasource::sink::DataSink;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::logical_expr::{Expr, TableProviderFilterPushDown, TableType};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan};
use futures::StreamExt;

use super::PaimonTable;
use crate::paimon::table::Table;
use crate::publish::write_context;
use crate::scan::row_address_fields;
use crate::view::{Levels, TableState};
use crate::write::{Change, Input, TableWriter, with_default};

/// The state of the table that a statement writes. It is an extension of the session's configuration, so that every
/// scan of that table, in a subquery, a view or another catalog too, reads the rows that the commit builds on.
#[derive(Debug)]
pub(crate) struct WriteTarget(pub TableState);

impl WriteTarget {
    pub(super) fn of(session: &dyn Session, table: &Table) -> Option<Arc<Self>> {
        session.config().get_extension::<Self>().filter(|target| target.0.table.branch_root == table.branch_root)
    }
}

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
    /// What the input was read from.
    pub state: TableState,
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
        let context = write_context(&task.runtime_env(), task.session_config());
        let schema = Arc::clone(&self.state.schema);
        let rows = data.map(move |batch| {
            let columns = schema.fields.iter().zip(batch?.into_parts().1);
            let columns = columns.map(|(field, column)| Ok((&field.name, with_default(column, field)?)));
            Ok(RecordBatch::try_from_iter(columns.collect::<crate::Result<Vec<_>>>()?)?)
        });
        let mut writer = TableWriter::new(self.state.clone(), &context);
        let applied = writer.commit(&self.change, Input::Rows(vec![rows.boxed()])).await;
        Ok(applied.map_err(|error| self.table.name_in(error))?.rows)
    }
}
