//! Defines [`KeyLookup`], which reads single rows by their primary key without planning a query.

use std::collections::HashSet;
use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::common::ScalarValue;
use datafusion::execution::runtime_env::RuntimeEnv;

use crate::catalog::PaimonTable;
use crate::error::{Result, bail, error};
use crate::files::strict_cast;
use crate::merge::{KeyReader, SortedFile};
use crate::paimon::datum::{Datum, compare_rows};
use crate::paimon::types::Field;
use crate::scan::DecimalSumCheck;
use crate::sql::PaimonSession;
use crate::view::View;

/// Reads rows of one snapshot by their primary key. [`PaimonSession::key_lookup`] makes it.
///
/// At first a lookup decodes the pages that can hold its key. A file that is searched often is then copied, compressed,
/// into the session's temporary folder, after which a lookup takes microseconds. The table's cache bounds those copies.
/// Tasks can share one value.
pub struct KeyLookup {
    table: PaimonTable,
    runtime: Arc<RuntimeEnv>,
    view: Arc<View>,
    reader: KeyReader,
    sum_check: DecimalSumCheck,
    primary_key: Vec<Field>,
    /// Where the primary key has the columns that files are sorted by, those that are hashed, and those of partitions.
    sorted_columns: Vec<usize>,
    hashed_columns: Option<Vec<usize>>,
    partition_columns: Vec<usize>,
    /// Sorted by `partition`.
    buckets: Vec<SearchedBucket>,
}

struct SearchedBucket {
    /// The values of the partition columns that are in the primary key.
    partition: Vec<Datum>,
    number: i32,
    /// Zero if a key does not tell its bucket.
    total_buckets: i32,
    files: Vec<Arc<SortedFile>>,
}

impl PaimonSession {
    /// Opens the table's newest snapshot, or its [past version](PaimonTable::at), for lookups by primary key.
    pub async fn key_lookup(&self, table: &PaimonTable) -> Result<KeyLookup> {
        KeyLookup::open(table, self.context().runtime_env()).await
    }
}

impl KeyLookup {
    /// Returns the row with this key as a batch of one row, or `None` if there is none.
    ///
    /// `key` has a value for each of [`PaimonTable::primary_keys`], in that order. One of another type is taken if it
    /// converts exactly.
    pub async fn get(&self, key: &[ScalarValue]) -> Result<Option<RecordBatch>> {
        self.find(key).await.map_err(|error| self.table.name_in(error))
    }

    /// Moves on to the table's newest snapshot and columns. Call it before the present snapshot expires.
    pub async fn refresh(&mut self) -> Result<()> {
        let next = Self::open(&self.table, Arc::clone(&self.runtime)).await?;
        if !Arc::ptr_eq(&next.view, &self.view) {
            let kept: HashSet<_> = next.view.files.iter().map(|file| &file.data.location).collect();
            let gone = self.view.files.iter().filter(|file| !kept.contains(&file.data.location));
            gone.for_each(|file| self.reader.merge.drop_lookup_file(&file.data));
        }
        *self = next;
        Ok(())
    }

    /// The snapshot that is read, or `None` for a table that has none.
    pub fn snapshot_id(&self) -> Option<i64> {
        self.view.snapshot_id
    }

    async fn open(table: &PaimonTable, runtime: Arc<RuntimeEnv>) -> Result<Self> {
        let open = async { Self::new(table, table.plain_view().await?, runtime) };
        open.await.map_err(|error| table.name_in(error))
    }

    fn new(table: &PaimonTable, view: Arc<View>, runtime: Arc<RuntimeEnv>) -> Result<Self> {
        let merge = view.merge(&runtime.memory_pool);
        let merge = merge.ok_or_else(|| error!(Invalid, "it has no primary key to look rows up by; use a query"))?;
        let schema = &merge.rules.schema;
        let position = |field: &Field| schema.primary_keys.iter().position(|name| *name == field.name);
        let mut buckets = Vec::new();
        for bucket in &view.buckets {
            let values = view.partition_fields.iter().zip(&bucket.partition);
            buckets.push(SearchedBucket {
                partition: values
                    .filter(|(field, _)| position(field).is_some())
                    .map(|(_, value)| value.clone())
                    .collect(),
                number: bucket.number,
                total_buckets: bucket.total_buckets,
                files: view.sorted_files(bucket)?,
            });
        }
        buckets.sort_by(|left, right| compare_rows(&left.partition, &right.partition));
        Ok(Self {
            table: table.clone(),
            sum_check: DecimalSumCheck::of_columns(&merge.rules, &view.columns.arrow),
            primary_key: schema.fields_named(&schema.primary_keys)?,
            sorted_columns: merge.rules.key.iter().filter_map(position).collect(),
            hashed_columns: view.hasher.as_ref().and_then(|hasher| hasher.fields().iter().map(position).collect()),
            partition_columns: view.partition_fields.iter().filter_map(position).collect(),
            buckets,
            reader: KeyReader::new(merge, Arc::clone(&runtime.disk_manager))?,
            runtime,
            view,
        })
    }

    async fn find(&self, key: &[ScalarValue]) -> Result<Option<RecordBatch>> {
        if key.len() != self.primary_key.len() {
            let names: Vec<_> = self.primary_key.iter().map(|field| field.name.as_str()).collect();
            bail!(Invalid, "the key has {} values; give one for each of {}", key.len(), names.join(", "));
        }
        let key = key.iter().zip(&self.primary_key).map(exactly_as).collect::<Result<Vec<_>>>()?;
        // As in SQL, NULL equals nothing.
        if key.iter().any(|value| value.is_null(0)) {
            return Ok(None);
        }
        let values = |columns: &[usize]| -> Result<Vec<_>> {
            columns.iter().map(|column| Datum::from_array(&key[*column], 0)).collect()
        };
        let hash = match self.view.hasher.as_ref().zip(self.hashed_columns.as_ref()) {
            Some((hasher, columns)) => Some((hasher, hasher.hash_once(&values(columns)?))),
            None => None,
        };
        let partition = values(&self.partition_columns)?;
        let first = self.buckets.partition_point(|bucket| compare_rows(&bucket.partition, &partition).is_lt());
        let sorted: Vec<_> = self.sorted_columns.iter().map(|column| Arc::clone(&key[*column])).collect();
        for bucket in &self.buckets[first..] {
            if compare_rows(&bucket.partition, &partition).is_ne() {
                break;
            }
            let total = bucket.total_buckets;
            if hash.is_some_and(|(hasher, hash)| total > 0 && hasher.bucket(hash, total) != bucket.number) {
                continue;
            }
            if let Some(record) = self.reader.row(&bucket.files, &sorted).await? {
                let columns = &self.view.columns.arrow;
                let row =
                    RecordBatch::try_new(Arc::clone(columns), record.columns()[..columns.fields().len()].to_vec())?;
                return Ok(Some(self.sum_check.check(row, Some(&record))?));
            }
        }
        Ok(None)
    }
}

/// Returns the value as the column's type. Rounding it would find another key's row.
fn exactly_as((value, field): (&ScalarValue, &Field)) -> Result<ArrayRef> {
    let given = value.to_array()?;
    let wanted = field.kind().column_type();
    if *given.data_type() == wanted {
        return Ok(given);
    }
    let is_exact = |converted: &ArrayRef| {
        value.is_null() || strict_cast(converted, given.data_type()).is_ok_and(|back| *back == *given)
    };
    strict_cast(&given, &wanted).ok().filter(is_exact).ok_or_else(|| {
        error!(
            Invalid,
            "{value} is no value of key column \"{}\", which is {}; pass one of that type",
            field.name,
            field.kind()
        )
    })
}

impl fmt::Debug for KeyLookup {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("KeyLookup").field("table", &self.view.name).finish_non_exhaustive()
    }
}
