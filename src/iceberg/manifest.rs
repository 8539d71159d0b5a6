//! Manifests of data files and of deletion vectors.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value as Json, json};

use super::manifest_list::{Content, ManifestFile};
use super::schema::{FIRST_PARTITION_FIELD_ID, partition_spec, to_iceberg};
use super::values::{avro_type, encode_partition_value, from_bound};
use super::{optional, record, required};
use crate::avro::{Codec, Container, ContainerWriter, Decoded, Encoder, Value};
use crate::cache::{Cache, Fingerprint, Weigh};
use crate::error::Result;
use crate::paimon::datum::Datum;
use crate::paimon::deletion_vector::StoredVector;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::Field;
use crate::storage::Location;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Status {
    Existing = 0,
    #[default]
    Added = 1,
    Deleted = 2,
}

/// A data file, or one deletion vector in a Puffin file.
#[derive(Debug, Clone, Default)]
pub(crate) struct ContentFile {
    /// 0 for data, 1 for position deletes, 2 for equality deletes.
    pub content: i32,
    pub path: String,
    pub format: String,
    pub partition: Vec<Datum>,
    pub record_count: i64,
    pub file_size: i64,
    pub value_counts: Vec<(i32, i64)>,
    pub null_counts: Vec<(i32, i64)>,
    pub lower_bounds: Vec<(i32, Bytes)>,
    pub upper_bounds: Vec<(i32, Bytes)>,
    pub referenced_data_file: Option<String>,
    pub content_offset: Option<i64>,
    pub content_size: Option<i64>,
}

impl ContentFile {
    /// The data file that this entry is, or hides rows of.
    pub(crate) fn data_path(&self) -> &str {
        self.referenced_data_file.as_deref().unwrap_or(&self.path)
    }

    /// `None` unless this is a deletion vector. `store` is any location in the table's store.
    pub(crate) fn vector(&self, store: &Location) -> Result<Option<StoredVector>> {
        let (Some(offset), Some(length), Some(_)) =
            (self.content_offset, self.content_size, &self.referenced_data_file)
        else {
            return Ok(None);
        };
        let (offset, length) = (offset as u64, length as u64);
        Ok(Some(StoredVector {
            file: store.resolve(&self.path)?,
            file_size: offset.saturating_add(length),
            offset,
            length,
            cardinality: Some(self.record_count as u64),
        }))
    }

    /// What it adds to a table's size. Vectors share their file.
    pub(crate) fn size(&self) -> i64 {
        self.content_size.unwrap_or(self.file_size)
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct Entry {
    pub status: Status,
    pub snapshot_id: i64,
    pub sequence_number: i64,
    pub first_row_id: Option<i64>,
    pub file: Arc<ContentFile>,
}

impl Weigh for Vec<Entry> {
    fn weight(&self) -> usize {
        self.iter().map(|entry| 400 + 2 * entry.file.path.len() + 160 * entry.file.null_counts.len()).sum()
    }
}

impl ManifestFile {
    /// The live entries, with what they inherit from this manifest filled in.
    pub(crate) async fn live_entries(
        &self,
        store: &Location,
        partition_fields: &[Field],
        cache: &Cache,
    ) -> Result<Arc<Vec<Entry>>> {
        let file = store.resolve(&self.path)?;
        let load = async {
            let container = Container::open(file.read_sized(Some(self.length)).await?);
            let mut entries = container
                .and_then(|container| container.records(|value| self.decode_entry(value, partition_fields)))
                .map_err(|cause| file.damaged(cause))?;
            entries.retain(|entry| entry.status != Status::Deleted);
            if entries.len() as i64 != self.live_files() {
                return Err(file.damaged("it does not hold as many entries as its manifest list says"));
            }
            let mut next_row_id = self.first_row_id;
            for entry in entries.iter_mut().filter(|entry| entry.first_row_id.is_none()) {
                entry.first_row_id = next_row_id;
                next_row_id = next_row_id.map(|id| id.saturating_add(entry.file.record_count));
            }
            Ok(entries)
        };
        cache.get_or_load(Fingerprint::of((&file, self.first_row_id, partition_fields)), load).await
    }

    fn decode_entry(&self, value: Value, partition_fields: &[Field]) -> Decoded<Entry> {
        let mut entry =
            Entry { snapshot_id: self.added_snapshot_id, sequence_number: self.sequence_number, ..Entry::default() };
        value.fields(&["status", "data_file"], |name, value| {
            match name {
                "status" => {
                    entry.status = *[Status::Existing, Status::Added, Status::Deleted]
                        .get(value.count()? as usize)
                        .ok_or("an entry has an unknown status")?
                }
                "snapshot_id" => entry.snapshot_id = value.optional(Value::long)?.unwrap_or(entry.snapshot_id),
                "sequence_number" => {
                    entry.sequence_number = value.optional(Value::long)?.unwrap_or(entry.sequence_number)
                }
                "data_file" => entry.file = Arc::new(decode_file(value, partition_fields, &mut entry.first_row_id)?),
                _ => value.skip()?,
            }
            Ok(())
        })?;
        Ok(entry)
    }
}

fn decode_file(value: Value, partition_fields: &[Field], first_row_id: &mut Option<i64>) -> Decoded<ContentFile> {
    let mut file = ContentFile::default();
    value.fields(&["file_path", "file_format", "record_count", "file_size_in_bytes"], |name, value| {
        match name {
            "content" => file.content = value.int()?,
            "file_path" => file.path = value.string()?,
            "file_format" => file.format = value.string()?,
            "partition" => value.fields(&[], |_, value| {
                let bytes = value.optional(Value::bytes)?;
                file.partition.push(
                    bytes
                        .zip(partition_fields.get(file.partition.len()))
                        .map_or(Datum::Null, |(bytes, field)| from_bound(&bytes, field.kind())),
                );
                Ok(())
            })?,
            "record_count" => file.record_count = value.count()?,
            "file_size_in_bytes" => file.file_size = value.long()?,
            "value_counts" => file.value_counts = decode_map(value, |value| value.long())?,
            "null_value_counts" => file.null_counts = decode_map(value, |value| value.long())?,
            "lower_bounds" => file.lower_bounds = decode_map(value, |value| value.bytes())?,
            "upper_bounds" => file.upper_bounds = decode_map(value, |value| value.bytes())?,
            "first_row_id" => *first_row_id = value.optional(Value::long)?,
            "referenced_data_file" => file.referenced_data_file = value.optional(Value::string)?,
            "content_offset" => file.content_offset = value.optional(Value::count)?,
            "content_size_in_bytes" => file.content_size = value.optional(Value::count)?,
            _ => value.skip()?,
        }
        Ok(())
    })?;
    Ok(file)
}

fn decode_map<T>(value: Value, decode: fn(Value) -> Decoded<T>) -> Decoded<Vec<(i32, T)>> {
    let pair = |value: Value| {
        let (mut key, mut item) = (None, None);
        value.fields(&[], |name, value| match name {
            "key" => value.int().map(|id| key = Some(id)),
            _ => value.optional(decode).map(|value| item = value),
        })?;
        Ok(key.zip(item))
    };
    Ok(value.optional(|pairs| pairs.array(pair))?.into_iter().flatten().flatten().collect())
}

/// What all manifests of one publication have in common.
#[derive(Debug)]
pub(crate) struct ManifestFormat {
    pub version: u8,
    pub codec: Codec,
    pub partition_fields: Vec<Field>,
    avro_schema: String,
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
            avro_schema: entry_schema(&partition_fields, version).to_string(),
            partition_fields,
            header,
        }
    }

    pub(crate) fn encode(&self, content: Content, entries: &[Entry]) -> Result<Vec<u8>> {
        let content = ("content", if content == Content::Data { "data" } else { "deletes" }.to_owned());
        let mut container =
            ContainerWriter::new(&self.avro_schema, self.codec, &[&self.header[..], &[content]].concat());
        entries.iter().try_for_each(|entry| container.append(|out| self.encode_entry(out, entry)))?;
        container.finish()
    }

    fn encode_entry(&self, out: &mut Encoder, entry: &Entry) {
        let file = &entry.file;
        out.long(entry.status as i32);
        // Snapshot ids are sequence numbers, and a file's two sequence numbers never differ.
        for number in [entry.snapshot_id, entry.sequence_number, entry.sequence_number] {
            out.optional(Some(number), Encoder::long);
        }
        out.long(file.content);
        out.bytes(&file.path);
        out.bytes(&file.format);
        file.partition
            .iter()
            .zip(&self.partition_fields)
            .for_each(|(value, field)| encode_partition_value(out, value, field.kind()));
        out.long(file.record_count);
        out.long(file.file_size);
        for counts in [&file.value_counts, &file.null_counts] {
            encode_map(out, counts, |out, count| out.long(*count));
        }
        for bounds in [&file.lower_bounds, &file.upper_bounds] {
            encode_map(out, bounds, |out, bound| out.bytes(bound));
        }
        if self.version >= 3 {
            out.optional(entry.first_row_id, Encoder::long);
            out.optional(file.referenced_data_file.as_ref(), Encoder::bytes);
            out.optional(file.content_offset, Encoder::long);
            out.optional(file.content_size, Encoder::long);
        }
    }
}

fn encode_map<T>(out: &mut Encoder, pairs: &[(i32, T)], encode: impl Fn(&mut Encoder, &T)) {
    out.optional(Some(pairs), |out, pairs| {
        out.array(pairs, |out, (id, value)| {
            out.long(*id);
            encode(out, value);
        });
    });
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
        .zip(FIRST_PARTITION_FIELD_ID..)
        .map(|(field, id)| optional(id, &avro_name(&field.name), avro_type(field.kind(), id)));
    let mut file = vec![
        required(134, "content", "int"),
        required(100, "file_path", "string"),
        required(101, "file_format", "string"),
        required(102, "partition", record("r102", partition.collect())),
        required(103, "record_count", "long"),
        required(104, "file_size_in_bytes", "long"),
        optional(109, "value_counts", map(119, "long")),
        optional(110, "null_value_counts", map(121, "long")),
        optional(125, "lower_bounds", map(126, "bytes")),
        optional(128, "upper_bounds", map(129, "bytes")),
    ];
    if version >= 3 {
        file.extend([
            optional(142, "first_row_id", "long"),
            optional(143, "referenced_data_file", "string"),
            optional(144, "content_offset", "long"),
            optional(145, "content_size_in_bytes", "long"),
        ]);
    }
    let numbers = [(1, "snapshot_id"), (3, "sequence_number"), (4, "file_sequence_number")]
        .map(|(id, name)| optional(id, name, "long"));
    record(
        "manifest_entry",
        [vec![required(0, "status", "int")], numbers.to_vec(), vec![required(2, "data_file", record("r2", file))]]
            .concat(),
    )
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
