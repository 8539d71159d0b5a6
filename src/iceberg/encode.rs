//! Writes manifests and manifest lists: their Avro schemas, with Iceberg's field ids, and their records.

use std::fmt::Write;

use serde::ser::{SerializeStruct, SerializeTupleStruct};
use serde::{Serialize, Serializer};
use serde_bytes::Bytes as AvroBytes;
use serde_json::{Value as Json, json};

use super::entry::{Content, Entry};
use super::manifest_list::ManifestFile;
use super::metadata::Snapshot;
use super::schema::{FIRST_PARTITION_FIELD_ID, partition_spec, to_iceberg};
use super::values::{PartitionValue, avro_type};
use crate::avro::{Codec, WriterSchema, write_container};
use crate::error::Result;
use crate::paimon::datum::Datum;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;

/// What a manifest list calls its counts of files.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum CountNames {
    Current,
    /// As Iceberg did before 1.4, which some readers still look for.
    Legacy,
}

/// What all manifests of one publication have in common.
#[derive(Debug)]
pub(crate) struct ManifestFormat {
    pub version: u8,
    pub codec: Codec,
    pub partition_fields: Vec<Field>,
    entry_schema: WriterSchema,
    header: Vec<(&'static str, String)>,
}

impl ManifestFormat {
    pub(crate) fn new(schema: &TableSchema, version: u8, codec: Codec) -> Self {
        let partition_fields = schema.partition_fields();
        let header = vec![
            ("schema", to_iceberg(schema).to_string()),
            ("schema-id", schema.id.to_string()),
            ("partition-spec", json!(partition_spec(&partition_fields).fields).to_string()),
            ("partition-spec-id", "0".to_owned()),
            ("format-version", version.to_string()),
        ];
        Self {
            version,
            codec,
            entry_schema: WriterSchema::new(entry_schema(&partition_fields, version).to_string()),
            partition_fields,
            header,
        }
    }

    /// Returns the bytes of a manifest.
    pub(crate) fn encode(&self, content: Content, entries: &[Entry]) -> Result<Vec<u8>> {
        let mut header = self.header.clone();
        if self.version > 1 {
            header.push(("content", if content == Content::Data { "data" } else { "deletes" }.to_owned()));
        }
        let record = |entry| EntryRecord { format: self, entry };
        write_container(&self.entry_schema, self.codec, &header, entries.iter().map(record))
    }
}

/// Its fields come in the order of [`entry_schema`]. Finding each by its name would take longer than encoding it.
struct EntryRecord<'a> {
    format: &'a ManifestFormat,
    entry: &'a Entry,
}

impl Serialize for EntryRecord<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let Self { format, entry } = *self;
        let mut record = out.serialize_tuple_struct("manifest_entry", if format.version == 1 { 3 } else { 5 })?;
        record.serialize_field(&(entry.status as i32))?;
        if format.version == 1 {
            record.serialize_field(&entry.snapshot_id)?;
        } else {
            record.serialize_field(&Some(entry.snapshot_id))?;
            // A file's two sequence numbers never differ.
            record.serialize_field(&Some(entry.sequence_number))?;
            record.serialize_field(&Some(entry.sequence_number))?;
        }
        record.serialize_field(&FileRecord { format, entry })?;
        record.end()
    }
}

/// Format 1 requires a block size, which no reader uses.
const UNUSED_BLOCK_SIZE: i64 = 64 << 20;

struct FileRecord<'a> {
    format: &'a ManifestFormat,
    entry: &'a Entry,
}

impl Serialize for FileRecord<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let file = &self.entry.file;
        let mut record = out.serialize_tuple_struct("r2", if self.format.version >= 3 { 14 } else { 10 })?;
        if self.format.version > 1 {
            record.serialize_field(&file.content)?;
        }
        record.serialize_field(&file.path)?;
        record.serialize_field(&file.format)?;
        record.serialize_field(&PartitionRecord { format: self.format, values: &file.partition })?;
        record.serialize_field(&file.record_count)?;
        record.serialize_field(&file.file_size)?;
        if self.format.version == 1 {
            record.serialize_field(&UNUSED_BLOCK_SIZE)?;
        }
        record.serialize_field(&Some(&file.value_counts))?;
        record.serialize_field(&Some(&file.null_counts))?;
        record.serialize_field(&Some(BoundPairs(&file.lower_bounds)))?;
        record.serialize_field(&Some(BoundPairs(&file.upper_bounds)))?;
        if self.format.version >= 3 {
            record.serialize_field(&self.entry.first_row_id)?;
            record.serialize_field(&file.referenced_data_file)?;
            record.serialize_field(&file.content_offset)?;
            record.serialize_field(&file.content_size)?;
        }
        record.end()
    }
}

struct PartitionRecord<'a> {
    format: &'a ManifestFormat,
    values: &'a [Datum],
}

impl Serialize for PartitionRecord<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let mut record = out.serialize_tuple_struct("r102", self.values.len())?;
        for (value, field) in self.values.iter().zip(&self.format.partition_fields) {
            record.serialize_field(&(!value.is_null()).then_some(PartitionValue(value, field.kind())))?;
        }
        record.end()
    }
}

struct BoundPairs<'a>(&'a [(i32, bytes::Bytes)]);

impl Serialize for BoundPairs<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        out.collect_seq(self.0.iter().map(|(id, bound)| (id, AvroBytes::new(bound))))
    }
}

impl Snapshot {
    /// Returns the bytes of the snapshot's manifest list.
    pub(crate) fn encode_list(
        &self,
        manifests: &[ManifestFile],
        format: &ManifestFormat,
        spec_id: i32,
        names: CountNames,
    ) -> Result<Vec<u8>> {
        let mut header = vec![
            ("snapshot-id", self.snapshot_id.to_string()),
            ("parent-snapshot-id", json!(self.parent_snapshot_id).to_string()),
            ("format-version", format.version.to_string()),
        ];
        header.extend((format.version > 1).then(|| ("sequence-number", self.sequence_number.to_string())));
        header.extend(self.first_row_id.map(|id| ("first-row-id", id.to_string())));
        let schema = WriterSchema::new(list_schema(format.version, names).to_string());
        let record = |manifest| ListRecord { manifest, spec_id, version: format.version, names };
        write_container(&schema, format.codec, &header, manifests.iter().map(record))
    }
}

struct ListRecord<'a> {
    manifest: &'a ManifestFile,
    spec_id: i32,
    version: u8,
    names: CountNames,
}

impl CountNames {
    /// Returns the names of the counts of added, existing and deleted files.
    fn of_files(self) -> [&'static str; 3] {
        match self {
            Self::Current => ["added_files_count", "existing_files_count", "deleted_files_count"],
            Self::Legacy => ["added_data_files_count", "existing_data_files_count", "deleted_data_files_count"],
        }
    }
}

const ROW_COUNT_NAMES: [&str; 3] = ["added_rows_count", "existing_rows_count", "deleted_rows_count"];

impl Serialize for ListRecord<'_> {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        let manifest = self.manifest;
        let mut record = out.serialize_struct("manifest_file", 15)?;
        record.serialize_field("manifest_path", &manifest.path)?;
        record.serialize_field("manifest_length", &manifest.length)?;
        record.serialize_field("partition_spec_id", &self.spec_id)?;
        if self.version > 1 {
            record.serialize_field("content", &(manifest.content as i32))?;
            record.serialize_field("sequence_number", &manifest.sequence_number)?;
            record.serialize_field("min_sequence_number", &manifest.min_sequence_number)?;
        }
        record.serialize_field("added_snapshot_id", &manifest.added_snapshot_id)?;
        for (name, files) in self.names.of_files().into_iter().zip(manifest.files) {
            record.serialize_field(name, &(files as i32))?;
        }
        for (name, rows) in ROW_COUNT_NAMES.into_iter().zip(manifest.rows) {
            record.serialize_field(name, &rows)?;
        }
        let summaries = manifest.partitions.iter().map(|summary| {
            let lower = summary.lower.as_deref().map(AvroBytes::new);
            let upper = summary.upper.as_deref().map(AvroBytes::new);
            (summary.contains_null, summary.contains_nan, lower, upper)
        });
        // Java Paimon's publisher fails on a list without this, even for an unpartitioned table.
        record.serialize_field("partitions", &Some(summaries.collect::<Vec<_>>()))?;
        if self.version >= 3 {
            record.serialize_field("first_row_id", &manifest.first_row_id)?;
        }
        record.end()
    }
}

fn entry_schema(partition_fields: &[Field], version: u8) -> Json {
    let map = |key: i32, value_type: &str| {
        let pair = record(
            &format!("k{key}_v{}", key + 1),
            vec![required(key, "key", "int"), required(key + 1, "value", value_type)],
        );
        json!({"type": "array", "logicalType": "map", "items": pair})
    };
    let partition = partition_fields
        .iter()
        .zip(avro_names(partition_fields))
        .zip(FIRST_PARTITION_FIELD_ID..)
        .map(|((field, name), id)| optional(id, &name, avro_type(field.kind(), id)));
    let mut file = Vec::from_iter((version > 1).then(|| required(134, "content", "int")));
    file.extend([
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", partition.collect())),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
    ]);
    file.extend((version == 1).then(|| required(105, "block_size_in_bytes", "long")));
    file.extend([
        optional(109, "value_counts", map(119, "long")),
        optional(110, "null_value_counts", map(121, "long")),
        optional(125, "lower_bounds", map(126, "bytes")),
        optional(128, "upper_bounds", map(129, "bytes")),
    ]);
    if version >= 3 {
        file.extend([
            optional(142, "first_row_id", "long"),
            optional(143, "referenced_data_file", "string"),
            optional(144, "content_offset", "long"),
            optional(145, "content_size_in_bytes", "long"),
        ]);
    }
    let mut entry = vec![required(0, "status", "int")];
    if version == 1 {
        entry.push(required(1, "snapshot_id", "long"));
    } else {
        let numbers = [(1, "snapshot_id"), (3, "sequence_number"), (4, "file_sequence_number")];
        entry.extend(numbers.map(|(id, name)| optional(id, name, "long")));
    }
    entry.push(required(2, "data_file", record("r2", file)));
    record("manifest_entry", entry)
}

/// Readers go by field id, so the name only has to be one that Avro allows.
fn avro_name(name: &str) -> String {
    let prefix = if name.starts_with(|c: char| c.is_ascii_digit()) { "_" } else { "" };
    name.chars().fold(prefix.to_owned(), |mut escaped, c| {
        let _ = if c.is_ascii_alphanumeric() || c == '_' {
            escaped.write_char(c)
        } else {
            write!(escaped, "_x{:X}", u32::from(c))
        };
        escaped
    })
}

/// Returns a name for each field, no two of them alike.
fn avro_names(fields: &[Field]) -> Vec<String> {
    let mut names = Vec::new();
    for field in fields {
        let mut name = avro_name(&field.name);
        while names.contains(&name) {
            name.push('_');
        }
        names.push(name);
    }
    names
}

fn list_schema(version: u8, names: CountNames) -> Json {
    let [added, existing, deleted] = names.of_files();
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
    ];
    if version > 1 {
        fields.extend([
            required(517, "content", "int"),
            required(515, "sequence_number", "long"),
            required(516, "min_sequence_number", "long"),
        ]);
    }
    fields.extend([
        required(503, "added_snapshot_id", "long"),
        required(504, added, "int"),
        required(505, existing, "int"),
        required(506, deleted, "int"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", json!({"type": "array", "element-id": 508, "items": record("r508", summary)})),
    ]);
    if version >= 3 {
        fields.push(optional(520, "first_row_id", "long"));
    }
    record("manifest_file", fields)
}

fn required(id: i32, name: &str, data_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": data_type.into(), "field-id": id})
}

fn optional(id: i32, name: &str, data_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", data_type.into()], "default": null, "field-id": id})
}

fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}
