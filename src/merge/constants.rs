//! System columns that footers make it needless to read, when only the winner of each key is wanted.

use std::ops::RangeInclusive;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int8Array, Int64Array, RecordBatch};
use datafusion::arrow::datatypes::{Schema, SchemaRef};
use parquet::file::statistics::Statistics;

use super::runs::{Merge, Rows};
use super::section::Section;
use crate::error::Result;
use crate::files::{Footer, PageIndex};
use crate::paimon::schema::{SEQUENCE_NUMBER, VALUE_KIND};
use crate::tasks::concurrently;

/// Every pair of files is compared.
const MOST_FILES: usize = 256;

/// Values that stand in for one file's columns.
#[derive(Debug, Clone, Copy, Default)]
pub(super) struct Constants {
    /// It orders the file's records against other files', though not against each other.
    sequence_number: Option<i64>,
    kind: Option<i8>,
}

impl Merge {
    /// For each file of the section, or for none.
    pub(super) async fn constants(&self, section: &Section, rows: &Rows) -> Result<Vec<Constants>> {
        let read: Vec<_> = (0..rows.len()).filter(|file| !rows[*file].is_empty()).collect();
        if read.len() > MOST_FILES {
            return Ok(Vec::new());
        }
        let footers =
            concurrently(read.iter().map(|file| self.context.footer(&section.files[*file].data, PageIndex::Skip)))
                .await?;
        let numbers: Option<Vec<_>> = footers.iter().map(|footer| bounds(footer, SEQUENCE_NUMBER)).collect();
        let numbers = numbers.filter(|numbers| {
            let are_ordered = |left: usize, right: usize| {
                numbers[left].end() < numbers[right].start()
                    || numbers[right].end() < numbers[left].start()
                    || !section.files[read[left]].overlaps(&section.files[read[right]])
            };
            (0..read.len()).all(|left| (0..left).all(|right| are_ordered(left, right)))
        });
        let mut constants = vec![Constants::default(); rows.len()];
        for (place, (file, footer)) in read.iter().zip(&footers).enumerate() {
            let kind = bounds(footer, VALUE_KIND).filter(|kinds| kinds.start() == kinds.end());
            constants[*file] = Constants {
                sequence_number: numbers.as_ref().map(|numbers| *numbers[place].start()),
                kind: kind.and_then(|kind| i8::try_from(*kind.start()).ok()),
            };
        }
        Ok(constants)
    }
}

fn bounds(footer: &Footer, column: &str) -> Option<RangeInclusive<i64>> {
    let leaves = footer.0.file_metadata().schema_descr().columns();
    let leaf = leaves.iter().position(|leaf| leaf.path().parts() == [column])?;
    let (mut lowest, mut highest) = (i64::MAX, i64::MIN);
    for group in footer.0.row_groups() {
        let (min, max) = match group.column(leaf).statistics()? {
            Statistics::Int32(values) => ((*values.min_opt()?).into(), (*values.max_opt()?).into()),
            Statistics::Int64(values) => (*values.min_opt()?, *values.max_opt()?),
            _ => return None,
        };
        (lowest, highest) = (lowest.min(min), highest.max(max));
    }
    Some(lowest..=highest)
}

impl Constants {
    /// The columns that still have to be read.
    pub(super) fn rest_of(self, schema: &SchemaRef) -> SchemaRef {
        let is_known = |name: &str| {
            (name == SEQUENCE_NUMBER && self.sequence_number.is_some()) || (name == VALUE_KIND && self.kind.is_some())
        };
        Arc::new(Schema::new(
            schema.fields().iter().filter(|field| !is_known(field.name())).cloned().collect::<Vec<_>>(),
        ))
    }

    /// Puts the others back. They are the last two of `schema`.
    pub(super) fn complete(self, batch: RecordBatch, schema: &SchemaRef) -> Result<RecordBatch> {
        let (_, mut columns, rows) = batch.into_parts();
        if let Some(number) = self.sequence_number {
            columns.insert(schema.fields().len() - 2, Arc::new(Int64Array::from_value(number, rows)));
        }
        columns.extend(self.kind.map(|kind| Arc::new(Int8Array::from_value(kind, rows)) as ArrayRef));
        Ok(RecordBatch::try_new(Arc::clone(schema), columns)?)
    }
}
