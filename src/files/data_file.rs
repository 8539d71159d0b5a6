//! Defines a data file as readers see it, and the table columns that it is read as. `view` builds both from manifests,
//! and `footer` and `read` open the file.

use std::sync::Arc;

use datafusion::arrow::datatypes::SchemaRef;
use roaring::RoaringBitmap;

use super::column_mapping::Naming;
use super::position_deletes::load_hidden_rows;
use crate::cache::{Cache, Fingerprint};
use crate::error::Result;
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::data_format::DataFormat;
use crate::paimon::datum::Datum;
use crate::paimon::deletion_vector::StoredVector;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;
use crate::storage::Location;

#[derive(Debug, Clone)]
pub(crate) struct DataFile {
    pub location: Location,
    pub format: DataFormat,
    pub size: u64,
    /// The number of stored rows, deleted ones included. Positions fit 32 bits.
    pub rows: u32,
    pub naming: Naming,
    /// The values of its schema's partition columns. Iceberg's view of a file has none.
    pub partition: Arc<[Datum]>,
    pub vector: Option<StoredVector>,
}

impl DataFile {
    /// Returns the positions in the file's stored deletion vector.
    pub(crate) async fn stored_deletes(&self, cache: &Cache) -> Result<Arc<RoaringBitmap>> {
        match &self.vector {
            Some(vector) => load_hidden_rows(vector, self.rows, cache).await,
            None => Ok(Arc::default()),
        }
    }

    /// Returns the positions that are not in the file's stored deletion vector.
    pub(crate) async fn kept_rows(&self, cache: &Cache) -> Result<RoaringBitmap> {
        let hidden = self.stored_deletes(cache).await?;
        Ok(self.all_rows() - &*hidden)
    }

    /// Returns whether DataFusion's Parquet reader gives the file's values as Java reads them.
    pub(crate) fn is_plain_parquet(&self) -> bool {
        self.format == DataFormat::Parquet && !self.may_misstate_partition()
    }

    /// Returns whether Java may have stored other values in a partition column than the manifest's, which it reads.
    pub(crate) fn may_misstate_partition(&self) -> bool {
        matches!(&self.naming, Naming::Schema(written) if written.combines_partition_columns())
    }

    /// Returns the value of all rows in this column, if it is a partition column.
    pub(crate) fn partition_value(&self, field: &Field) -> Option<&Datum> {
        let Naming::Schema(written) = &self.naming else { return None };
        let name = &written.fields.iter().find(|stored| stored.id == field.id)?.name;
        self.partition.get(written.partition_keys.iter().position(|key| key == name)?)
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
    /// The table's `orc.timestamp-ltz.legacy.type`, which Iceberg's readers do not know.
    pub(super) legacy_orc_instants: bool,
    pub fingerprint: Fingerprint,
}

impl Columns {
    pub(crate) fn new(fields: Vec<Field>) -> Arc<Self> {
        Arc::new(Self::of_fields(fields, false))
    }

    pub(crate) fn of_table(schema: &Arc<TableSchema>) -> Result<Arc<Self>> {
        let legacy_orc_instants = schema.config().layout()?.legacy_orc_instants;
        Ok(Arc::new(Self::of_fields(schema.fields.clone(), legacy_orc_instants)))
    }

    fn of_fields(fields: Vec<Field>, legacy_orc_instants: bool) -> Self {
        let fingerprint = Fingerprint::of((&fields, legacy_orc_instants));
        Self { arrow: arrow_schema(&fields), legacy_orc_instants, fingerprint, fields }
    }

    pub(crate) fn position(&self, name: &str) -> Option<usize> {
        self.fields.iter().position(|field| field.name == name)
    }
}
