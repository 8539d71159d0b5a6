//! One Parquet data file, and how its columns map to the table's.

mod checksum;
mod column_mapping;
mod compare;
mod convert;
mod footer;
mod layout;
mod read;
mod thrift;
mod write;

use std::sync::Arc;

pub(crate) use column_mapping::{MappedField, Naming};
pub(crate) use compare::have_same_rows;
pub(crate) use convert::{convert, relabel, strict_cast};
use datafusion::arrow::datatypes::SchemaRef;
pub(crate) use footer::{Footer, PageIndex};
pub(crate) use layout::max_stored_decimal;
pub(crate) use read::{BatchStream, FileReader, ReadContext, blame_file, row_selection};
use roaring::RoaringBitmap;
pub(crate) use write::{FileFormat, FileWriter, WrittenFile};

use crate::cache::{Cache, Fingerprint};
use crate::error::Result;
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::deletion_vector::StoredVector;
use crate::paimon::types::Field;
use crate::storage::Location;

#[derive(Debug, Clone)]
pub(crate) struct DataFile {
    pub location: Location,
    pub size: u64,
    /// Rows as stored. Positions fit 32 bits.
    pub rows: u32,
    pub naming: Naming,
    pub vector: Option<StoredVector>,
}

impl DataFile {
    /// The positions that the file's stored deletion vector hides.
    pub(crate) async fn stored_deletes(&self, cache: &Cache) -> Result<Arc<RoaringBitmap>> {
        match &self.vector {
            Some(vector) => vector.load(self.rows.into(), cache).await,
            None => Ok(Arc::default()),
        }
    }

    /// The positions that it does not hide.
    pub(crate) async fn kept_rows(&self, cache: &Cache) -> Result<RoaringBitmap> {
        let hidden = self.stored_deletes(cache).await?;
        Ok(self.all_rows() - &*hidden)
    }

    pub(crate) fn all_rows(&self) -> RoaringBitmap {
        let mut rows = RoaringBitmap::new();
        rows.insert_range(0..self.rows);
        rows
    }
}

/// The columns that a table is read as.
#[derive(Debug)]
pub(crate) struct Columns {
    pub fields: Vec<Field>,
    pub arrow: SchemaRef,
    fingerprint: Fingerprint,
}

impl Columns {
    pub(crate) fn new(fields: Vec<Field>) -> Arc<Self> {
        Arc::new(Self { arrow: arrow_schema(&fields), fingerprint: Fingerprint::of(&fields), fields })
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}
