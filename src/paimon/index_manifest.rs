//! Encodes and decodes the index manifest, which lists all of a snapshot's deletion-vector and hash index files.
//! `manifest_io` reads and writes the file.

use std::sync::LazyLock;

use bytes::Bytes;
use serde::Serialize;
use serde_bytes::Bytes as AvroBytes;

use super::manifest::{check_version, decode_is_add};
use crate::avro::{Decoded, Value, WriterSchema};
use crate::cache::Weigh;
use crate::error::{Result, bail};
use crate::storage::Location;

const VERSION: i32 = 1;
const CHECKSUM_PREFIX: &str = "-crc";
pub(crate) const DELETION_VECTORS: &str = "DELETION_VECTORS";
pub(crate) const HASH: &str = "HASH";

#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct IndexEntry {
    pub is_add: bool,
    pub partition: Bytes,
    pub bucket: i32,
    pub index_type: String,
    pub file_name: String,
    pub file_size: i64,
    pub row_count: i64,
    pub vectors: Vec<VectorRange>,
    pub external_path: Option<String>,
}

/// Where one data file's deletion vector lies in an index file.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct VectorRange {
    pub data_file: String,
    pub offset: i64,
    pub length: i64,
    pub cardinality: Option<i64>,
}

impl IndexEntry {
    pub(crate) fn schema() -> &'static WriterSchema {
        static SCHEMA: LazyLock<WriterSchema> = LazyLock::new(|| WriterSchema::new(IndexEntry::SCHEMA_TEXT));
        &SCHEMA
    }

    const SCHEMA_TEXT: &str = r#"{"type":"record","name":"record","namespace":"org.apache.paimon.avro.generated","fields":[
        {"name":"_VERSION","type":"int"},{"name":"_KIND","type":"int"},{"name":"_PARTITION","type":"bytes"},
        {"name":"_BUCKET","type":"int"},{"name":"_INDEX_TYPE","type":"string"},{"name":"_FILE_NAME","type":"string"},
        {"name":"_FILE_SIZE","type":"long"},{"name":"_ROW_COUNT","type":"long"},
        {"name":"_DELETIONS_VECTORS_RANGES","type":["null",{"type":"array","items":["null",
        {"type":"record","name":"record__DELETIONS_VECTORS_RANGES","fields":[
        {"name":"f0","type":"string"},{"name":"f1","type":"int"},{"name":"f2","type":"int"},
        {"name":"_CARDINALITY","type":["null","long"],"default":null}]}]}],"default":null},
        {"name":"_EXTERNAL_PATH","type":["null","string"],"default":null}]}"#;

    /// A hash index has no checksum of its own, and Java takes any name for it.
    pub(crate) fn name_with_checksum(name: &str, bytes: &[u8]) -> String {
        format!("{name}{CHECKSUM_PREFIX}{:08x}", crc32fast::hash(bytes))
    }

    /// Reads the entry's file, and checks it against its size and the checksum in its name, if it has one.
    pub(crate) async fn read_checked(&self, file: &Location) -> Result<Bytes> {
        let bytes = file.read_sized(Some(self.file_size)).await?;
        match self.file_name.rsplit_once(CHECKSUM_PREFIX) {
            Some((name, _)) if Self::name_with_checksum(name, &bytes) != self.file_name => {
                Err(file.damaged("it does not match the checksum in its name"))
            }
            _ => Ok(bytes),
        }
    }

    pub(crate) fn decode(value: Value) -> Decoded<Self> {
        let mut entry = Self::default();
        value.fields(
            &["_KIND", "_PARTITION", "_BUCKET", "_INDEX_TYPE", "_FILE_NAME", "_FILE_SIZE"],
            |name, value| {
                match name {
                    "_VERSION" => check_version(value, VERSION)?,
                    "_KIND" => entry.is_add = decode_is_add(value)?,
                    "_PARTITION" => entry.partition = value.bytes()?,
                    "_BUCKET" => entry.bucket = value.int()?,
                    "_INDEX_TYPE" => entry.index_type = value.string()?,
                    "_FILE_NAME" => entry.file_name = value.string()?,
                    "_FILE_SIZE" => entry.file_size = value.count()?,
                    "_ROW_COUNT" => entry.row_count = value.count()?,
                    "_DELETIONS_VECTORS_RANGES" => {
                        entry.vectors = value.optional(|ranges| ranges.array(VectorRange::decode))?.unwrap_or_default()
                    }
                    "_EXTERNAL_PATH" => entry.external_path = value.optional(Value::string)?,
                    _ => value.skip()?,
                }
                Ok(())
            },
        )?;
        if entry.index_type == DELETION_VECTORS && entry.vectors.len() as i64 != entry.row_count {
            return Err(format!(
                "it lists {} of the {} deletion vectors of {}",
                entry.vectors.len(),
                entry.row_count,
                entry.file_name
            ));
        }
        Ok(entry)
    }

    /// Returns the entry as a record of [`Self::schema`].
    pub(crate) fn to_record(&self) -> Result<impl Serialize> {
        let ranges = self.vectors.iter().map(|range| range.to_record().map(Some)).collect::<Result<_>>()?;
        Ok(IndexRecord {
            _version: VERSION,
            _kind: (!self.is_add).into(),
            _partition: AvroBytes::new(&self.partition),
            _bucket: self.bucket,
            _index_type: &self.index_type,
            _file_name: &self.file_name,
            _file_size: self.file_size,
            _row_count: self.row_count,
            _deletions_vectors_ranges: (self.index_type == DELETION_VECTORS).then_some(ranges),
            _external_path: self.external_path.as_deref(),
        })
    }
}

#[derive(Serialize)]
#[serde(rename_all = "UPPERCASE")]
struct IndexRecord<'a> {
    _version: i32,
    _kind: i32,
    _partition: &'a AvroBytes,
    _bucket: i32,
    _index_type: &'a str,
    _file_name: &'a str,
    _file_size: i64,
    _row_count: i64,
    _deletions_vectors_ranges: Option<Vec<Option<RangeRecord<'a>>>>,
    _external_path: Option<&'a str>,
}

/// A data file's name, the offset and the length of its vector, and how many rows that hides.
type RangeRecord<'a> = (&'a str, i32, i32, Option<i64>);

impl VectorRange {
    fn decode(value: Value) -> Decoded<Self> {
        let mut range = Self::default();
        value.fields(&["f0", "f1", "f2"], |name, value| {
            match name {
                "f0" => range.data_file = value.string()?,
                "f1" => range.offset = value.count()?,
                "f2" => range.length = value.count()?,
                "_CARDINALITY" => range.cardinality = value.optional(Value::count)?,
                _ => value.skip()?,
            }
            Ok(())
        })?;
        Ok(range)
    }

    fn to_record(&self) -> Result<RangeRecord<'_>> {
        match (self.offset.try_into(), self.length.try_into()) {
            (Ok(offset), Ok(length)) => Ok((&self.data_file, offset, length, self.cardinality)),
            _ => bail!(Unsupported, "the deletion vectors of one bucket pass the limit of 2 GiB; compact the table"),
        }
    }
}

impl Weigh for Vec<IndexEntry> {
    fn weight(&self) -> usize {
        self.iter().map(|entry| 320 + 128 * entry.vectors.len()).sum()
    }
}
