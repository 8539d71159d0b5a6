//! Encodes and decodes manifest entries, which say what data files a commit adds and removes. `manifest_io` reads and
//! writes the files.

use std::hash::Hash;
use std::sync::LazyLock;

use bytes::Bytes;
use serde::Serialize;
use serde_bytes::Bytes as AvroBytes;

use super::datum::Datum;
use super::schema::TableSchema;
use super::types::{Field, Kind};
use super::wall_clock::local_to_epoch_millis;
use super::{binary_row, position_by_id};
use crate::avro::{Decoded, Value, WriterSchema};

pub(super) const VERSION: i32 = 2;

pub(super) fn check_version(value: Value, expected: i32) -> Decoded<()> {
    match value.int()? {
        version if version == expected => Ok(()),
        version => Err(format!("its records have version {version}, and only {expected} is known")),
    }
}

/// Returns whether an entry's `_KIND` says that it adds its file.
pub(super) fn decode_is_add(value: Value) -> Decoded<bool> {
    match value.int()? {
        kind @ (0 | 1) => Ok(kind == 0),
        kind => Err(format!("an entry has the unknown kind {kind}")),
    }
}

/// Bounds and null counts of some columns. A NULL bound or count is unknown.
#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct Stats {
    pub min_values: Bytes,
    pub max_values: Bytes,
    pub null_counts: Vec<Option<i64>>,
}

/// What is known of one column in one file. Bounds may be truncated, and are NULL when unknown.
#[derive(Debug, Clone, PartialEq)]
pub(crate) struct Bounds {
    pub min: Datum,
    pub max: Datum,
    pub nulls: Option<i64>,
}

impl Bounds {
    pub(crate) const UNKNOWN: Self = Self { min: Datum::Null, max: Datum::Null, nulls: None };

    /// Returns the exact bounds of some values.
    pub(crate) fn of<'a>(values: impl Iterator<Item = &'a Datum> + Clone) -> Self {
        let present = values.clone().filter(|value| !value.is_null());
        Self {
            min: present.clone().min_by(|a, b| a.total_cmp(b)).cloned().unwrap_or(Datum::Null),
            max: present.max_by(|a, b| a.total_cmp(b)).cloned().unwrap_or(Datum::Null),
            nulls: Some(values.filter(|value| value.is_null()).count() as i64),
        }
    }

    pub(crate) fn widen(self, from: &Kind, to: &Kind) -> Self {
        Self { min: self.min.widen(from, to), max: self.max.widen(from, to), nulls: self.nulls }
    }
}

/// The fields of [`Stats::schema`], in order.
pub(super) type StatsRecord<'a> = (&'a AvroBytes, &'a AvroBytes, Option<&'a [Option<i64>]>);

impl Stats {
    pub(crate) fn new(columns: &[Bounds], fields: &[Field]) -> Self {
        let row = |bound: fn(&Bounds) -> &Datum| {
            binary_row::serialize(&columns.iter().map(bound).cloned().collect::<Vec<_>>(), fields)
        };
        Self {
            min_values: row(|column| &column.min),
            max_values: row(|column| &column.max),
            null_counts: columns.iter().map(|column| column.nulls).collect(),
        }
    }

    /// Returns the bounds of one of `columns` columns. Statistics of any other width say nothing.
    pub(crate) fn bounds(&self, index: usize, columns: usize, kind: &Kind) -> Bounds {
        if binary_row::arity(&self.min_values) != columns || binary_row::arity(&self.max_values) != columns {
            return Bounds::UNKNOWN;
        }
        let bound = |row| binary_row::get(row, index, kind).unwrap_or(Datum::Null);
        let nulls = self.null_counts.get(index).copied().flatten().filter(|count| *count >= 0 && kind.is_ordered());
        Bounds { min: bound(&self.min_values), max: bound(&self.max_values), nulls }
    }

    pub(super) fn schema(name: &str) -> String {
        let fields = r#"{"name":"_MIN_VALUES","type":"bytes"},{"name":"_MAX_VALUES","type":"bytes"},
            {"name":"_NULL_COUNTS","type":["null",{"type":"array","items":["null","long"]}],"default":null}"#;
        format!(r#"{{"type":"record","name":"{name}","fields":[{fields}]}}"#)
    }

    pub(super) fn decode(value: Value) -> Decoded<Self> {
        let mut stats = Self::default();
        value.fields(&[], |name, value| {
            match name {
                "_MIN_VALUES" => stats.min_values = value.bytes()?,
                "_MAX_VALUES" => stats.max_values = value.bytes()?,
                "_NULL_COUNTS" => {
                    stats.null_counts =
                        value.optional(|counts| counts.array(|count| count.optional(Value::long)))?.unwrap_or_default()
                }
                _ => value.skip()?,
            }
            Ok(())
        })?;
        Ok(stats)
    }

    pub(super) fn to_record(&self) -> StatsRecord<'_> {
        (AvroBytes::new(&self.min_values), AvroBytes::new(&self.max_values), Some(&self.null_counts))
    }
}

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ManifestEntry {
    pub is_add: bool,
    pub partition: Bytes,
    pub bucket: i32,
    pub total_buckets: i32,
    pub file_name: String,
    pub file_size: i64,
    /// Rows as stored, before merging and deletion vectors.
    pub row_count: i64,
    pub min_key: Bytes,
    pub max_key: Bytes,
    pub key_stats: Stats,
    pub value_stats: Stats,
    pub min_sequence_number: i64,
    pub max_sequence_number: i64,
    pub schema_id: i64,
    pub level: i32,
    pub extra_files: Vec<String>,
    pub creation_time: Option<i64>,
    pub delete_row_count: Option<i64>,
    pub embedded_index: Option<Bytes>,
    /// 0 for a file from a write, 1 for one from a compaction.
    pub file_source: Option<i32>,
    /// The columns that `value_stats` covers. `None` means all.
    pub value_stats_columns: Option<Vec<String>>,
    pub external_path: Option<String>,
    pub first_row_id: Option<i64>,
    pub write_columns: Option<Vec<String>>,
}

impl ManifestEntry {
    /// Returns when the file was created, in milliseconds since 1970. The entry has its writer's local time, with no zone.
    pub(crate) fn creation_millis(&self) -> Option<i64> {
        Some(local_to_epoch_millis(chrono::DateTime::from_timestamp_millis(self.creation_time?)?.naive_utc()))
    }

    /// Returns what a removal must repeat to cancel an addition. Moving a file up a level keeps its name.
    pub(crate) fn identity(&self) -> impl Hash + Eq + Send + '_ {
        (
            &self.file_name,
            self.level,
            self.bucket,
            &self.partition,
            &self.extra_files,
            &self.embedded_index,
            &self.external_path,
        )
    }

    pub(crate) fn has_retractions(&self) -> bool {
        self.delete_row_count.unwrap_or_default() > 0
    }

    /// The bounds of a column, by id, under the type it has now. `written` is the file's own schema.
    pub(crate) fn bounds(&self, written: &TableSchema, field: &Field) -> Bounds {
        let Some(position) = position_by_id(&written.fields, field.id, |stored| stored.id) else {
            return Bounds { nulls: Some(self.row_count), ..Bounds::UNKNOWN };
        };
        let stored = &written.fields[position];
        let mut bounds = match &self.value_stats_columns {
            None => self.value_stats.bounds(position, written.fields.len(), stored.kind()),
            Some(names) => {
                // The names keep the schema's order with some left out, so this one is at or just before its position.
                let (before, after) = names.split_at(names.len().min(position + 1));
                let index = before
                    .iter()
                    .rposition(|name| *name == stored.name)
                    .or_else(|| after.iter().position(|name| *name == stored.name).map(|index| before.len() + index));
                index.map_or(Bounds::UNKNOWN, |index| self.value_stats.bounds(index, names.len(), stored.kind()))
            }
        };
        if bounds.min.is_null() {
            let keys = written.primary_keys.iter().filter(|key| !written.partition_keys.contains(key));
            if let Some(index) = keys.clone().position(|key| *key == stored.name) {
                bounds = self.key_stats.bounds(index, keys.count(), stored.kind());
            }
        }
        bounds.widen(stored.kind(), field.kind())
    }

    pub(crate) fn schema() -> &'static WriterSchema {
        static SCHEMA: LazyLock<WriterSchema> = LazyLock::new(|| WriterSchema::new(ManifestEntry::schema_text()));
        &SCHEMA
    }

    fn schema_text() -> String {
        let key_stats = Stats::schema("record__FILE__KEY_STATS");
        let value_stats = Stats::schema("record__FILE__VALUE_STATS");
        format!(
            r#"{{"type":"record","name":"record","namespace":"org.apache.paimon.avro.generated","fields":[
            {{"name":"_VERSION","type":"int"}},{{"name":"_KIND","type":"int"}},{{"name":"_PARTITION","type":"bytes"}},
            {{"name":"_BUCKET","type":"int"}},{{"name":"_TOTAL_BUCKETS","type":"int"}},
            {{"name":"_FILE","type":{{"type":"record","name":"record__FILE","fields":[
            {{"name":"_FILE_NAME","type":"string"}},{{"name":"_FILE_SIZE","type":"long"}},{{"name":"_ROW_COUNT","type":"long"}},
            {{"name":"_MIN_KEY","type":"bytes"}},{{"name":"_MAX_KEY","type":"bytes"}},
            {{"name":"_KEY_STATS","type":{key_stats}}},{{"name":"_VALUE_STATS","type":{value_stats}}},
            {{"name":"_MIN_SEQUENCE_NUMBER","type":"long"}},{{"name":"_MAX_SEQUENCE_NUMBER","type":"long"}},
            {{"name":"_SCHEMA_ID","type":"long"}},{{"name":"_LEVEL","type":"int"}},
            {{"name":"_EXTRA_FILES","type":{{"type":"array","items":"string"}}}},
            {{"name":"_CREATION_TIME","type":["null",{{"type":"long","logicalType":"timestamp-millis"}}],"default":null}},
            {{"name":"_DELETE_ROW_COUNT","type":["null","long"],"default":null}},
            {{"name":"_EMBEDDED_FILE_INDEX","type":["null","bytes"],"default":null}},
            {{"name":"_FILE_SOURCE","type":["null","int"],"default":null}},
            {{"name":"_VALUE_STATS_COLS","type":["null",{{"type":"array","items":"string"}}],"default":null}},
            {{"name":"_EXTERNAL_PATH","type":["null","string"],"default":null}},
            {{"name":"_FIRST_ROW_ID","type":["null","long"],"default":null}},
            {{"name":"_WRITE_COLS","type":["null",{{"type":"array","items":"string"}}],"default":null}}]}}}}]}}"#
        )
    }

    pub(crate) fn decode(value: Value) -> Decoded<Self> {
        let mut entry = Self::default();
        value.fields(&["_KIND", "_PARTITION", "_BUCKET", "_TOTAL_BUCKETS", "_FILE"], |name, value| {
            match name {
                "_VERSION" => check_version(value, VERSION)?,
                "_KIND" => entry.is_add = decode_is_add(value)?,
                "_PARTITION" => entry.partition = value.bytes()?,
                "_BUCKET" => entry.bucket = value.int()?,
                "_TOTAL_BUCKETS" => entry.total_buckets = value.int()?,
                "_FILE" => entry.decode_file(value)?,
                _ => value.skip()?,
            }
            Ok(())
        })?;
        Ok(entry)
    }

    fn decode_file(&mut self, value: Value) -> Decoded<()> {
        let names = |value: Value| value.array(|name| name.string());
        value.fields(
            &[
                "_FILE_NAME",
                "_FILE_SIZE",
                "_ROW_COUNT",
                "_MIN_KEY",
                "_MAX_KEY",
                "_MIN_SEQUENCE_NUMBER",
                "_MAX_SEQUENCE_NUMBER",
                "_SCHEMA_ID",
                "_LEVEL",
            ],
            |name, value| {
                match name {
                    "_FILE_NAME" => self.file_name = value.string()?,
                    "_FILE_SIZE" => self.file_size = value.count()?,
                    "_ROW_COUNT" => self.row_count = value.count()?,
                    "_MIN_KEY" => self.min_key = value.bytes()?,
                    "_MAX_KEY" => self.max_key = value.bytes()?,
                    "_KEY_STATS" => self.key_stats = Stats::decode(value)?,
                    "_VALUE_STATS" => self.value_stats = Stats::decode(value)?,
                    "_MIN_SEQUENCE_NUMBER" => self.min_sequence_number = value.long()?,
                    "_MAX_SEQUENCE_NUMBER" => self.max_sequence_number = value.long()?,
                    "_SCHEMA_ID" => self.schema_id = value.long()?,
                    "_LEVEL" => self.level = value.int()?,
                    "_EXTRA_FILES" => self.extra_files = value.optional(names)?.unwrap_or_default(),
                    "_CREATION_TIME" => self.creation_time = value.optional(Value::long)?,
                    "_DELETE_ROW_COUNT" => self.delete_row_count = value.optional(Value::long)?,
                    "_EMBEDDED_FILE_INDEX" => self.embedded_index = value.optional(Value::bytes)?,
                    "_FILE_SOURCE" => self.file_source = value.optional(Value::int)?,
                    "_VALUE_STATS_COLS" => self.value_stats_columns = value.optional(names)?,
                    "_EXTERNAL_PATH" => self.external_path = value.optional(Value::string)?,
                    "_FIRST_ROW_ID" => self.first_row_id = value.optional(Value::long)?,
                    "_WRITE_COLS" => self.write_columns = value.optional(names)?,
                    _ => value.skip()?,
                }
                Ok(())
            },
        )
    }

    /// Returns the entry as a record of [`Self::schema`].
    pub(crate) fn to_record(&self) -> impl Serialize {
        let file = FileRecord {
            _file_name: &self.file_name,
            _file_size: self.file_size,
            _row_count: self.row_count,
            _min_key: AvroBytes::new(&self.min_key),
            _max_key: AvroBytes::new(&self.max_key),
            _key_stats: self.key_stats.to_record(),
            _value_stats: self.value_stats.to_record(),
            _min_sequence_number: self.min_sequence_number,
            _max_sequence_number: self.max_sequence_number,
            _schema_id: self.schema_id,
            _level: self.level,
            _extra_files: &self.extra_files,
            _creation_time: self.creation_time,
            _delete_row_count: self.delete_row_count,
            _embedded_file_index: self.embedded_index.as_deref().map(AvroBytes::new),
            _file_source: self.file_source,
            _value_stats_cols: self.value_stats_columns.as_deref(),
            _external_path: self.external_path.as_deref(),
            _first_row_id: self.first_row_id,
            _write_cols: self.write_columns.as_deref(),
        };
        EntryRecord {
            _version: VERSION,
            _kind: (!self.is_add).into(),
            _partition: AvroBytes::new(&self.partition),
            _bucket: self.bucket,
            _total_buckets: self.total_buckets,
            _file: file,
        }
    }

    pub(crate) fn weight(&self) -> usize {
        let stats = |stats: &Stats| stats.min_values.len() + stats.max_values.len() + 16 * stats.null_counts.len();
        size_of::<Self>()
            + 2 * self.file_name.len()
            + self.min_key.len()
            + self.max_key.len()
            + stats(&self.key_stats)
            + stats(&self.value_stats)
    }
}

#[derive(Serialize)]
#[serde(rename_all = "UPPERCASE")]
struct EntryRecord<'a> {
    _version: i32,
    _kind: i32,
    _partition: &'a AvroBytes,
    _bucket: i32,
    _total_buckets: i32,
    _file: FileRecord<'a>,
}

#[derive(Serialize)]
#[serde(rename_all = "UPPERCASE")]
struct FileRecord<'a> {
    _file_name: &'a str,
    _file_size: i64,
    _row_count: i64,
    _min_key: &'a AvroBytes,
    _max_key: &'a AvroBytes,
    _key_stats: StatsRecord<'a>,
    _value_stats: StatsRecord<'a>,
    _min_sequence_number: i64,
    _max_sequence_number: i64,
    _schema_id: i64,
    _level: i32,
    _extra_files: &'a [String],
    _creation_time: Option<i64>,
    _delete_row_count: Option<i64>,
    _embedded_file_index: Option<&'a AvroBytes>,
    _file_source: Option<i32>,
    _value_stats_cols: Option<&'a [String]>,
    _external_path: Option<&'a str>,
    _first_row_id: Option<i64>,
    _write_cols: Option<&'a [String]>,
}
