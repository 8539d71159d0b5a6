//! Finds from Parquet statistics the files whose sequence number or row kind can be replaced by a constant. `resolve`
//! needs only the winner of each key, so it uses these constants to avoid reading those two columns.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use parquet::file::statistics::Statistics;

use super::merger::{Merge, RowsByFile};
use super::section::Section;
use crate::error::Result;
use crate::files::{Footer, PageIndex};
use crate::paimon::schema::{SEQUENCE_NUMBER, VALUE_KIND};
use crate::tasks::concurrently;

/// Every pair of files is compared, so larger sections get no constants.
const MAX_FILES: usize = 256;

/// Values that stand in for one file's columns.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct ConstantColumns {
    /// It orders the file's records against other files', though not against each other.
    sequence_number: Option<i64>,
    kind: Option<i8>,
}

impl Merge {
    /// Returns the constants of each file of the section, or an empty list if too many files are read or
    /// one is not Parquet.
    pub(super) async fn constant_columns(&self, section: &Section, rows: &RowsByFile) -> Result<Vec<ConstantColumns>> {
        let read: Vec<_> = (0..rows.len()).filter(|file| !rows[*file].is_empty()).collect();
        let is_parquet = |file: &usize| section.files[*file].data.is_plain_parquet();
        if read.len() > MAX_FILES || !read.iter().all(is_parquet) {
            return Ok(Vec::new());
        }
        let footers =
            concurrently(read.iter().map(|file| self.context.footer(&section.files[*file].data, PageIndex::Skip)))
                .await?;
        let sequence_ranges: Option<Vec<_>> =
            footers.iter().map(|footer| column_range(footer, SEQUENCE_NUMBER)).collect();
        let sequence_ranges = sequence_ranges.filter(|sequence_ranges| {
            let are_ordered = |left: usize, right: usize| {
                sequence_ranges[left].end() < sequence_ranges[right].start()
                    || sequence_ranges[right].end() < sequence_ranges[left].start()
                    || !section.files[read[left]].overlaps(&section.files[read[right]])
            };
            (0..read.len()).all(|left| (0..left).all(|right| are_ordered(left, right)))
        });
        let mut constants = vec![ConstantColumns::default(); rows.len()];
        for (index, (file, footer)) in read.iter().zip(&footers).enumerate() {
            let kind = column_range(footer, VALUE_KIND).filter(|kinds| kinds.start() == kinds.end());
            constants[*file] = ConstantColumns {
                sequence_number: sequence_ranges.as_ref().map(|sequence_ranges| *sequence_ranges[index].start()),
                kind: kind.and_then(|kind| i8::try_from(*kind.start()).ok()),
            };
        }
        Ok(constants)
    }
}

/// Returns the range of an integer column's values, if every row group has statistics for it.
fn column_range(footer: &Footer, column: &str) -> Option<RangeInclusive<i64>> {
    let leaves = footer.metadata.file_metadata().schema_descr().columns();
    let leaf = leaves.iter().position(|leaf| leaf.path().parts() == [column])?;
    let mut lowest = i64::MAX;
    let mut highest = i64::MIN;
    for group in footer.metadata.row_groups() {
        let (min, max) = match group.column(leaf).statistics()? {
            Statistics::Int32(values) => ((*values.min_opt()?).into(), (*values.max_opt()?).into()),
            Statistics::Int64(values) => (*values.min_opt()?, *values.max_opt()?),
            _ => return None,
        };
        lowest = lowest.min(min);
        highest = highest.max(max);
    }
    Some(lowest..=highest)
}

impl ConstantColumns {
    /// Returns the columns of `schema` that still have to be read.
    pub(super) fn columns_to_read(self, schema: &SchemaRef) -> SchemaRef {
        let is_known = |name: &str| {
            (name == SEQUENCE_NUMBER && self.sequence_number.is_some()) || (name == VALUE_KIND && self.kind.is_some())
        };
        Arc::new(Schema::new(
            schema.fields().iter().filter(|field| !is_known(field.name())).cloned().collect::<Vec<_>>(),
        ))
    }

    /// Adds the constant columns to a batch that was read without them. They are the last two of `schema`.
    pub(super) fn add_to(self, batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let (_, mut columns, rows) = batch.into_parts();
        if let Some(number) = self.sequence_number {
            columns.insert(schema.fields().len() - 2, Arc::new(Int64Array::from_value(number, rows)));
        }
        columns.extend(self.kind.map(|kind| Arc::new(Int8Array::from_value(kind, rows)) as ArrayRef));
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    }
}
