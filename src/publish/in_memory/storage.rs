//! The files of an in-memory Iceberg table, as the `iceberg` crate asks for them.

use std::ops::Range;
use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::stream::BoxStream;
use iceberg::io::{FileMetadata, FileRead, FileWrite, InputFile, OutputFile, Storage, StorageConfig, StorageFactory};
use iceberg::{Error, ErrorKind, Result};
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use crate::storage::Location;

/// Reads metadata from memory and data files from the table's store. The files are Paimon's, so it changes none.
#[derive(Debug, Clone)]
pub(super) struct ReadOnlyStorage {
    pub metadata: Location,
    pub table: Location,
}

impl ReadOnlyStorage {
    fn locate(&self, path: &str) -> Result<Location> {
        self.metadata.resolve(path).or_else(|_| self.table.resolve(path)).map_err(to_iceberg_error)
    }

    async fn size(&self, path: &str) -> Result<Option<u64>> {
        Ok(self.locate(path)?.head().await.map_err(to_iceberg_error)?.map(|file| file.size))
    }
}

fn to_iceberg_error(error: crate::Error) -> Error {
    Error::new(ErrorKind::Unexpected, error.to_string()).with_source(error)
}

fn read_only<T>() -> Result<T> {
    Err(Error::new(ErrorKind::FeatureUnsupported, "this view of a Paimon table is read-only; change the table itself"))
}

#[async_trait]
#[typetag::serde(name = "datafusion-paimon")]
impl Storage for ReadOnlyStorage {
    async fn exists(&self, path: &str) -> Result<bool> {
        Ok(self.size(path).await?.is_some())
    }

    async fn metadata(&self, path: &str) -> Result<FileMetadata> {
        let missing = || Error::new(ErrorKind::DataInvalid, format!("file {path} is missing"));
        Ok(FileMetadata { size: self.size(path).await?.ok_or_else(missing)? })
    }

    async fn read(&self, path: &str) -> Result<Bytes> {
        self.locate(path)?.read_at_most(u64::MAX).await.map_err(to_iceberg_error)
    }

    async fn reader(&self, path: &str) -> Result<Box<dyn FileRead>> {
        Ok(Box::new(RangeReader(self.locate(path)?)))
    }

    async fn write(&self, _: &str, _: Bytes) -> Result<()> {
        read_only()
    }

    async fn writer(&self, _: &str) -> Result<Box<dyn FileWrite>> {
        read_only()
    }

    async fn delete(&self, _: &str) -> Result<()> {
        read_only()
    }

    async fn delete_prefix(&self, _: &str) -> Result<()> {
        read_only()
    }

    async fn delete_stream(&self, _: BoxStream<'static, String>) -> Result<()> {
        read_only()
    }

    fn new_input(&self, path: &str) -> Result<InputFile> {
        Ok(InputFile::new(Arc::new(self.clone()), path.to_owned()))
    }

    fn new_output(&self, _: &str) -> Result<OutputFile> {
        read_only()
    }
}

#[typetag::serde(name = "datafusion-paimon")]
impl StorageFactory for ReadOnlyStorage {
    fn build(&self, _: &StorageConfig) -> Result<Arc<dyn Storage>> {
        Ok(Arc::new(self.clone()))
    }
}

struct RangeReader(Location);

#[async_trait]
impl FileRead for RangeReader {
    async fn read(&self, range: Range<u64>) -> Result<Bytes> {
        self.0.read_range(range).await.map_err(to_iceberg_error)
    }
}

/// The crate requires a storage to be serializable.
const NOT_SERIALIZABLE: &str = "the metadata of this table is in one process's memory; publish the table instead";

impl Serialize for ReadOnlyStorage {
    fn serialize<S: Serializer>(&self, _: S) -> std::result::Result<S::Ok, S::Error> {
        Err(serde::ser::Error::custom(NOT_SERIALIZABLE))
    }
}

impl<'de> Deserialize<'de> for ReadOnlyStorage {
    fn deserialize<D: Deserializer<'de>>(_: D) -> std::result::Result<Self, D::Error> {
        Err(serde::de::Error::custom(NOT_SERIALIZABLE))
    }
}
