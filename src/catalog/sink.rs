//! Writes and commits the rows of an insert that DataFusion plans itself. `PaimonTable::insert_into` creates the sink.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::datasource::sink::DataSink;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_plan::{DisplayAs, DisplayFormatType};
use futures::StreamExt;

use crate::paimon::table::Table;
use crate::publish::write_context;
use crate::view::TableState;
use crate::write::{Change, Input, TableWriter, with_default};

/// Serves DataFusion's own `INSERT` and `DataFrame::write_table`.
#[derive(Debug)]
pub(super) struct PaimonSink {
    pub table: Table,
    /// What the input was read from.
    pub state: TableState,
    pub change: Change,
    /// The input's schema, so that a NULL is reported by our own check, which names the column.
    pub schema: SchemaRef,
}

impl DisplayAs for PaimonSink {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter) -> fmt::Result {
        write!(f, "PaimonSink(table={})", self.table.name)
    }
}

#[async_trait]
impl DataSink for PaimonSink {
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
