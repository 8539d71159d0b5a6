//! Writes the records of existing files into other buckets of the same partitions.
//! `postpone`, `postponed_write` and `rescale` say which files, and how many buckets each partition gets.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{AsArray, BooleanArray, Int8Array, RecordBatch};
use datafusion::arrow::compute::filter_record_batch;
use datafusion::arrow::datatypes::{Int8Type, Schema, SchemaRef};
use futures::TryStreamExt;

use super::context::WriteMode;
use super::data_files::FileFactory;
use super::fanout_writer::{FanoutWriter, Written};
use super::routing::{BucketCounts, Routing};
use super::rows::with_default;
use crate::error::{Result, error};
use crate::files::BatchStream;
use crate::merge::{Intent, Retractions, Section};
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::manifest_io::Entries;
use crate::paimon::schema::row_kind::{INSERT, UPDATE_BEFORE, is_retraction};
use crate::paimon::schema::value_kind_field;
use crate::paimon::types::Field;
use crate::tasks::read_ahead;
use crate::view::TableState;

pub(super) struct Redistribution<'a> {
    state: &'a TableState,
    factory: &'a Arc<FileFactory>,
    writer: FanoutWriter,
    /// The table's columns, followed by a row kind.
    records: SchemaRef,
}

/// Where the records of a file come from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    /// This statement has written them, under the table's present columns and options.
    Staged,
    /// They wait in the postponed bucket, and are input to the table only now.
    Postponed,
}

impl<'a> Redistribution<'a> {
    pub(super) async fn new(
        state: &'a TableState,
        factory: &'a Arc<FileFactory>,
        mode: WriteMode,
        counts: BucketCounts,
    ) -> Result<Self> {
        let kind = value_kind_field();
        let fields: Vec<_> = state.schema.fields.iter().chain([&kind]).map(Field::to_arrow).collect();
        let writer = FanoutWriter::new(state, factory, mode, Routing::Counts(counts)).await?;
        Ok(Self { state, factory, writer, records: Arc::new(Schema::new(fields)) })
    }

    /// Writes every record of these files of a keyed table, file after file. Later records get higher sequence numbers.
    pub(super) async fn replay(&mut self, files: &Entries, source: Source) -> Result<()> {
        let view = self.state.view_of_entries(files.clone()).await?;
        let merge = view.merge(self.factory.context.pool());
        let merge = merge.ok_or_else(|| error!(Engine, "an append table has no records to replay"))?;
        let by_name: HashMap<_, _> =
            view.files.iter().filter_map(|file| Some((&file.entry()?.file_name, &file.data))).collect();
        for entry in files {
            let file = by_name[&entry.file_name];
            let stored = merge.context.read(file, merge.rules.input_schema(|_| true), file.all_rows()).await?;
            let mut stored = read_ahead(stored);
            while let Some(batch) = stored.try_next().await? {
                let mut records = self.records_of(&batch)?;
                if source == Source::Postponed {
                    records = self.admit(&records)?;
                }
                self.writer.write(records, Intent::Merge).await?;
            }
        }
        Ok(())
    }

    /// Writes the rows that the files of one bucket add up to.
    pub(super) async fn copy_rows(&mut self, files: Entries) -> Result<()> {
        let view = self.state.view_of_entries(files).await?;
        let pool = self.factory.context.pool();
        let Some(merge) = view.merge(pool) else {
            let reader = view.read_context(pool);
            // A streaming reader is promised the order in which a bucket's rows were appended.
            let mut files: Vec<_> = view.files.iter().collect();
            files.sort_by_key(|file| file.entry().map(|entry| entry.min_sequence_number));
            for file in files {
                let kept = file.data.kept_rows(&reader.cache).await?;
                self.write_all(reader.read(&file.data, arrow_schema(&self.state.schema.fields), kept).await?).await?;
            }
            return Ok(());
        };
        let schema = merge.rules.input_schema(|_| true);
        let sorted = view.files.iter().map(|file| view.sorted(file)).collect::<Result<_>>()?;
        for section in Section::split(sorted) {
            let rows = merge.stored_rows(&section).await?;
            self.write_all(merge.combine(&section, rows, &schema, Retractions::Drop)?).await?;
        }
        Ok(())
    }

    pub(super) async fn finish(self) -> Result<Written> {
        self.writer.finish().await
    }

    async fn write_all(&mut self, batches: BatchStream) -> Result<()> {
        let mut batches = read_ahead(batches);
        while let Some(batch) = batches.try_next().await? {
            let records = self.records_of(&batch)?;
            self.writer.write(records, Intent::Merge).await?;
        }
        Ok(())
    }

    /// Drops the sequence numbers of stored records, and gives the rows of an append table a kind.
    fn records_of(&self, stored: &RecordBatch) -> Result<RecordBatch> {
        let (values, system) = stored.columns().split_at(self.state.schema.fields.len());
        let kinds = match system.last() {
            Some(kinds) => Arc::clone(kinds),
            None => Arc::new(Int8Array::from_value(INSERT, stored.num_rows())),
        };
        Ok(RecordBatch::try_new(Arc::clone(&self.records), [values, &[kinds]].concat())?)
    }

    /// Applies the defaults and the ignored kinds that the table has now, as Java does when it places records.
    fn admit(&self, records: &RecordBatch) -> Result<RecordBatch> {
        let schema = &self.state.schema;
        let ignores_deletes = schema.config().merge()?.ignore_delete;
        let ignores_update_before = schema.config().write()?.ignore_update_before;
        let mut columns = records.columns().to_vec();
        for (column, field) in columns.iter_mut().zip(&schema.fields) {
            *column = with_default(Arc::clone(column), field)?;
        }
        let is_kept = BooleanArray::from_unary(columns[schema.fields.len()].as_primitive::<Int8Type>(), |kind| {
            !(ignores_deletes && is_retraction(kind) || ignores_update_before && kind == UPDATE_BEFORE)
        });
        Ok(filter_record_batch(&RecordBatch::try_new(records.schema(), columns)?, &is_kept)?)
    }
}
