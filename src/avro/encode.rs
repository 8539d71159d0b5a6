//! Writes a container file. `apache-avro` encodes every value, and checks it against the schema.
//!
//! Its own container writer is not used. That rewrites the schema, which loses attributes that Iceberg's readers
//! need, and its Zstandard blocks have no checksum, so damage to a manifest could go unnoticed.

use std::collections::BTreeMap;
use std::sync::LazyLock;

use apache_avro::Schema;
use apache_avro::writer::datum::GenericDatumWriter;
use serde::Serialize;
use serde_bytes::{ByteArray, Bytes};

use super::codec::Codec;
use super::container::MAGIC;
use crate::error::{Error, Result, error};

const BLOCK_BYTES: usize = 64 << 10;

/// The two records that Avro's specification defines for a container.
static HEADER: LazyLock<WriterSchema> = LazyLock::new(|| {
    WriterSchema::new(
        r#"{"type":"record","name":"Header","fields":[
        {"name":"magic","type":{"type":"fixed","name":"Magic","size":4}},
        {"name":"meta","type":{"type":"map","values":"bytes"}},
        {"name":"sync","type":{"type":"fixed","name":"Sync","size":16}}]}"#,
    )
});
static BLOCK: LazyLock<WriterSchema> = LazyLock::new(|| {
    WriterSchema::new(
        r#"{"type":"record","name":"Block","fields":[{"name":"count","type":"long"},{"name":"data","type":"bytes"},
        {"name":"sync","type":{"type":"fixed","name":"Sync","size":16}}]}"#,
    )
});

/// A schema, with the text that goes into a file's header unchanged.
#[derive(Debug)]
pub(crate) struct WriterSchema {
    text: String,
    parsed: Result<Schema>,
}

impl WriterSchema {
    /// A schema that is not valid fails when something is written with it.
    pub(crate) fn new(text: impl Into<String>) -> Self {
        let text = text.into();
        Self { parsed: Schema::parse_str(&text).map_err(failure), text }
    }

    fn datum_writer(&self) -> Result<GenericDatumWriter<'_>> {
        GenericDatumWriter::builder(self.parsed.as_ref().map_err(Error::clone)?).build().map_err(failure)
    }
}

fn failure(cause: apache_avro::Error) -> Error {
    error!(Engine, source: cause, "cannot encode a manifest: {cause}")
}

/// `E` encodes the records. It is `()` where the caller brings them encoded.
pub(crate) struct ContainerWriter<E> {
    records: E,
    codec: Codec,
    sync: ByteArray<16>,
    file: Vec<u8>,
    block: Vec<u8>,
    block_records: i64,
}

impl<'a> ContainerWriter<GenericDatumWriter<'a>> {
    pub(crate) fn new(schema: &'a WriterSchema, codec: Codec, metadata: &[(&str, String)]) -> Result<Self> {
        Self::start(schema.datum_writer()?, &schema.text, codec, metadata)
    }

    pub(crate) fn append(&mut self, record: &impl Serialize) -> Result<()> {
        self.records.write_ser(&mut self.block, record).map_err(failure)?;
        self.end_record()
    }

    /// Appends bytes as one record, whether or not they are one.
    #[cfg(any(test, fuzzing))]
    pub(crate) fn append_unchecked(&mut self, bytes: &[u8]) {
        self.block.extend_from_slice(bytes);
        self.block_records += 1;
    }
}

impl ContainerWriter<()> {
    pub(crate) fn for_encoded_records(schema: &str, codec: Codec) -> Result<Self> {
        Self::start((), schema, codec, &[])
    }

    pub(crate) fn append_encoded(&mut self, record: &[u8]) -> Result<()> {
        self.block.extend_from_slice(record);
        self.end_record()
    }
}

impl<E> ContainerWriter<E> {
    fn start(records: E, schema: &str, codec: Codec, metadata: &[(&str, String)]) -> Result<Self> {
        let own = [("avro.schema", schema), ("avro.codec", codec.name())];
        let metadata = own.into_iter().chain(metadata.iter().map(|(key, value)| (*key, value.as_str())));
        let metadata: BTreeMap<_, _> = metadata.map(|(key, value)| (key, Bytes::new(value.as_bytes()))).collect();
        let sync = ByteArray::new(rand::random());
        let file = HEADER.datum_writer()?.write_ser_to_vec(&(Bytes::new(MAGIC), metadata, sync)).map_err(failure)?;
        Ok(Self { records, codec, sync, file, block: Vec::new(), block_records: 0 })
    }

    fn end_record(&mut self) -> Result<()> {
        self.block_records += 1;
        if self.block.len() >= BLOCK_BYTES { self.flush() } else { Ok(()) }
    }

    /// Returns the header and the finished blocks, which the caller may take away.
    pub(crate) fn finished_bytes(&mut self) -> &mut Vec<u8> {
        &mut self.file
    }

    /// Returns the size of the blocks written so far.
    pub(crate) fn size(&self) -> usize {
        self.file.len()
    }

    pub(crate) fn size_with_open_block(&self) -> usize {
        self.file.len() + self.block.len()
    }

    pub(crate) fn finish(mut self) -> Result<Vec<u8>> {
        self.flush()?;
        Ok(self.file)
    }

    fn flush(&mut self) -> Result<()> {
        if self.block_records == 0 {
            return Ok(());
        }
        let compressed = self.codec.compress(&self.block);
        let compressed =
            compressed.map_err(|cause| error!(Engine, source: cause, "cannot compress an Avro block: {cause}"))?;
        let block = (self.block_records, Bytes::new(&compressed), self.sync);
        BLOCK.datum_writer()?.write_ser(&mut self.file, &block).map_err(failure)?;
        self.block.clear();
        self.block_records = 0;
        Ok(())
    }
}

/// Returns a whole container file with these records.
pub(crate) fn write_container<T: Serialize>(
    schema: &WriterSchema,
    codec: Codec,
    metadata: &[(&str, String)],
    records: impl IntoIterator<Item = T>,
) -> Result<Vec<u8>> {
    let mut writer = ContainerWriter::new(schema, codec, metadata)?;
    for record in records {
        writer.append(&record)?;
    }
    writer.finish()
}
