//! The Protobuf messages for scans, writes and their results, which clients and executors exchange beside DataFusion's
//! own. None of them is stored. Manifest entries travel inside them as Avro.

use std::sync::Arc;

use bytes::Bytes;
use datafusion_proto::protobuf::Schema;
use prost::Message;

use crate::avro::{Codec, Container, Decoded, Value, write_container};
use crate::error::{Error, Result, bail, error};
use crate::paimon::index_manifest::IndexEntry;
use crate::paimon::manifest::ManifestEntry;
use crate::paimon::manifest_io::Entries;
use crate::paimon::schema::TableSchema;
use crate::paimon::secrets::is_secret;
use crate::view::TableState;
use crate::write::{IndexChanges, Written};

/// A table at one version. The snapshot names the index of deletion vectors, and each file's entry its schema.
#[derive(Clone, PartialEq, Message)]
pub(super) struct PinnedTable {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub root: String,
    #[prost(string, tag = "3")]
    pub branch_root: String,
    /// JSON, without the options that hold secrets.
    #[prost(bytes = "vec", tag = "4")]
    pub schema: Vec<u8>,
    /// JSON.
    #[prost(bytes = "vec", optional, tag = "5")]
    pub snapshot: Option<Vec<u8>>,
    /// Its database and name, if a catalog lists it.
    #[prost(string, repeated, tag = "6")]
    pub identifier: Vec<String>,
}

impl PinnedTable {
    pub(super) fn of(state: &TableState) -> Result<Self> {
        let table = &state.table;
        let mut schema = TableSchema::clone(&state.schema);
        if !table.root.is_addressable() {
            bail!(Unsupported, "table {} is in an object store that has no URL", table.name);
        }
        schema.options.0.retain(|key, value| !is_secret(key, value));
        // Options that were left out must not get the defaults of an older version.
        schema.version = TableSchema::VERSION;
        Ok(Self {
            name: table.name.to_string(),
            identifier: table
                .identifier()
                .map(|name| vec![name.database.clone(), name.table.clone()])
                .unwrap_or_default(),
            root: table.root.to_string(),
            branch_root: table.branch_root.to_string(),
            schema: schema.to_json()?,
            snapshot: state.snapshot.as_ref().map(|snapshot| snapshot.to_json()).transpose()?,
        })
    }
}

/// What all files of a scan have in common.
#[derive(Clone, PartialEq, Message)]
pub(super) struct ScanHeader {
    #[prost(message, required, tag = "1")]
    pub table: PinnedTable,
    #[prost(message, required, tag = "2")]
    pub output: Schema,
    #[prost(uint64, repeated, tag = "3")]
    pub projection: Vec<u64>,
    /// Logical expressions, which only prune: the plan above the scan applies them.
    #[prost(bytes = "bytes", repeated, tag = "4")]
    pub filters: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct ScanPartition {
    /// Each split is encoded as a manifest. Its files overlap with no file outside it.
    #[prost(bytes = "bytes", repeated, tag = "1")]
    pub splits: Vec<Bytes>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct Scan {
    #[prost(message, required, tag = "1")]
    pub header: ScanHeader,
    #[prost(message, repeated, tag = "2")]
    pub partitions: Vec<ScanPartition>,
    #[prost(uint64, optional, tag = "3")]
    pub limit: Option<u64>,
}

#[derive(Clone, PartialEq, Message)]
pub(super) struct WriteRequest {
    #[prost(message, required, tag = "1")]
    pub table: PinnedTable,
    /// Whether every partition that gets a row starts empty.
    #[prost(bool, tag = "2")]
    pub replaces: bool,
}

/// The files and index changes that one writer made, for the client to commit.
#[derive(Clone, PartialEq, Message)]
pub(super) struct CommitMessage {
    #[prost(uint64, tag = "1")]
    rows: u64,
    #[prost(bytes = "bytes", tag = "2")]
    files: Bytes,
    #[prost(bytes = "bytes", tag = "3")]
    changelog: Bytes,
    #[prost(bytes = "bytes", tag = "4")]
    added_index: Bytes,
    #[prost(bytes = "bytes", tag = "5")]
    removed_index: Bytes,
    #[prost(bytes = "bytes", repeated, tag = "6")]
    partitions: Vec<Bytes>,
}

impl CommitMessage {
    pub(super) fn new(written: Written, rows: u64) -> Result<Self> {
        let index = |entries: &[IndexEntry]| {
            let records = entries.iter().map(IndexEntry::to_record).collect::<Result<Vec<_>>>()?;
            write_container(IndexEntry::schema(), Codec::Zstandard, &[], records).map(Bytes::from)
        };
        Ok(Self {
            rows,
            files: to_manifest(&written.files)?,
            changelog: to_manifest(&written.changelog)?,
            added_index: index(&written.index.added)?,
            removed_index: index(&written.index.removed)?,
            partitions: written.partitions.into_iter().collect(),
        })
    }

    /// Returns what was written, and the number of rows.
    pub(super) fn into_parts(self) -> Result<(Written, u64)> {
        let index = IndexChanges {
            added: from_avro(self.added_index, IndexEntry::decode)?,
            removed: from_avro(self.removed_index, IndexEntry::decode)?,
        };
        let files = from_manifest(self.files)?;
        let changelog = from_manifest(self.changelog)?;
        Ok((
            Written { files, changelog, index, partitions: self.partitions.into_iter().collect(), key_index: None },
            self.rows,
        ))
    }
}

pub(super) fn to_manifest(entries: &[Arc<ManifestEntry>]) -> Result<Bytes> {
    let records = entries.iter().map(|entry| entry.to_record());
    write_container(ManifestEntry::schema(), Codec::Zstandard, &[], records).map(Bytes::from)
}

pub(super) fn from_manifest(bytes: Bytes) -> Result<Entries> {
    from_avro(bytes, |value| ManifestEntry::decode(value).map(Arc::new))
}

fn from_avro<T>(bytes: Bytes, decode: impl FnMut(Value) -> Decoded<T>) -> Result<Vec<T>> {
    Container::open(bytes).and_then(|container| container.records(decode)).map_err(malformed)
}

/// Returns the error for a message that cannot be read, with the decoder's error as its source.
pub(super) fn decode_error(cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    let message = malformed(&cause).to_string();
    error!(Cluster, source: cause, "{message}")
}

/// Returns the error for a message that cannot be read, where the reason is only text.
pub(super) fn malformed(reason: impl std::fmt::Display) -> Error {
    error!(Cluster, "a message within the cluster cannot be read ({reason}); run the same version on all machines")
}
