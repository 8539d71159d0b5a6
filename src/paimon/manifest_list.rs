//! Encodes and decodes the records of a manifest list: a snapshot's manifests, with summaries that let a reader skip
//! them. `manifest_io` reads and writes the file.

use std::sync::LazyLock;

use serde::Serialize;

use super::manifest::{Stats, StatsRecord, VERSION, check_version};
use crate::avro::{Decoded, Value, WriterSchema};
use crate::cache::Weigh;

#[derive(Debug, Clone, Default, PartialEq)]
pub(crate) struct ManifestMeta {
    pub file_name: String,
    pub file_size: i64,
    pub added_files: i64,
    pub deleted_files: i64,
    pub partition_stats: Stats,
    pub schema_id: i64,
    pub min_bucket: Option<i32>,
    pub max_bucket: Option<i32>,
    pub min_level: Option<i32>,
    pub max_level: Option<i32>,
    pub min_row_id: Option<i64>,
    pub max_row_id: Option<i64>,
    pub total_buckets: Option<i32>,
    pub extra_files: Option<Vec<String>>,
}

impl ManifestMeta {
    pub(super) fn schema() -> &'static WriterSchema {
        static SCHEMA: LazyLock<WriterSchema> = LazyLock::new(|| WriterSchema::new(ManifestMeta::schema_text()));
        &SCHEMA
    }

    fn schema_text() -> String {
        let stats = Stats::schema("record__PARTITION_STATS");
        format!(
            r#"{{"type":"record","name":"record","namespace":"org.apache.paimon.avro.generated","fields":[
            {{"name":"_VERSION","type":"int"}},{{"name":"_FILE_NAME","type":"string"}},{{"name":"_FILE_SIZE","type":"long"}},
            {{"name":"_NUM_ADDED_FILES","type":"long"}},{{"name":"_NUM_DELETED_FILES","type":"long"}},
            {{"name":"_PARTITION_STATS","type":{stats}}},{{"name":"_SCHEMA_ID","type":"long"}},
            {{"name":"_MIN_BUCKET","type":["null","int"],"default":null}},{{"name":"_MAX_BUCKET","type":["null","int"],"default":null}},
            {{"name":"_MIN_LEVEL","type":["null","int"],"default":null}},{{"name":"_MAX_LEVEL","type":["null","int"],"default":null}},
            {{"name":"_MIN_ROW_ID","type":["null","long"],"default":null}},{{"name":"_MAX_ROW_ID","type":["null","long"],"default":null}},
            {{"name":"_TOTAL_BUCKETS","type":["null","int"],"default":null}},
            {{"name":"_EXTRA_FILES","type":["null",{{"type":"array","items":"string"}}],"default":null}}]}}"#
        )
    }

    pub(super) fn decode(value: Value) -> Decoded<Self> {
        let mut meta = Self::default();
        value.fields(&["_FILE_NAME", "_FILE_SIZE", "_NUM_ADDED_FILES", "_NUM_DELETED_FILES"], |name, value| {
            match name {
                "_VERSION" => check_version(value, VERSION)?,
                "_FILE_NAME" => meta.file_name = value.string()?,
                "_FILE_SIZE" => meta.file_size = value.count()?,
                "_NUM_ADDED_FILES" => meta.added_files = value.count()?,
                "_NUM_DELETED_FILES" => meta.deleted_files = value.count()?,
                "_PARTITION_STATS" => meta.partition_stats = Stats::decode(value)?,
                "_SCHEMA_ID" => meta.schema_id = value.long()?,
                "_MIN_BUCKET" => meta.min_bucket = value.optional(Value::int)?,
                "_MAX_BUCKET" => meta.max_bucket = value.optional(Value::int)?,
                "_MIN_LEVEL" => meta.min_level = value.optional(Value::int)?,
                "_MAX_LEVEL" => meta.max_level = value.optional(Value::int)?,
                "_MIN_ROW_ID" => meta.min_row_id = value.optional(Value::long)?,
                "_MAX_ROW_ID" => meta.max_row_id = value.optional(Value::long)?,
                "_TOTAL_BUCKETS" => meta.total_buckets = value.optional(Value::int)?,
                "_EXTRA_FILES" => meta.extra_files = value.optional(|files| files.array(|name| name.string()))?,
                _ => value.skip()?,
            }
            Ok(())
        })?;
        Ok(meta)
    }

    /// Returns the manifest as a record of [`Self::schema`].
    pub(super) fn to_record(&self) -> impl Serialize {
        MetaRecord {
            _version: VERSION,
            _file_name: &self.file_name,
            _file_size: self.file_size,
            _num_added_files: self.added_files,
            _num_deleted_files: self.deleted_files,
            _partition_stats: self.partition_stats.to_record(),
            _schema_id: self.schema_id,
            _min_bucket: self.min_bucket,
            _max_bucket: self.max_bucket,
            _min_level: self.min_level,
            _max_level: self.max_level,
            _min_row_id: self.min_row_id,
            _max_row_id: self.max_row_id,
            _total_buckets: self.total_buckets,
            _extra_files: self.extra_files.as_deref(),
        }
    }
}

#[derive(Serialize)]
#[serde(rename_all = "UPPERCASE")]
struct MetaRecord<'a> {
    _version: i32,
    _file_name: &'a str,
    _file_size: i64,
    _num_added_files: i64,
    _num_deleted_files: i64,
    _partition_stats: StatsRecord<'a>,
    _schema_id: i64,
    _min_bucket: Option<i32>,
    _max_bucket: Option<i32>,
    _min_level: Option<i32>,
    _max_level: Option<i32>,
    _min_row_id: Option<i64>,
    _max_row_id: Option<i64>,
    _total_buckets: Option<i32>,
    _extra_files: Option<&'a [String]>,
}

impl Weigh for Vec<ManifestMeta> {
    fn weight(&self) -> usize {
        512 * self.len()
    }
}
