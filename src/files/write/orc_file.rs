//! Writes one ORC file: its stripes, their footers and the file's tail. The file has no statistics and no row index, so
//! readers skip it only as a whole, by the manifest.
//!
//! `orc-rust` has a writer, but it lacks decimals and nested types. And its integer encoder subtracts a rounded bit
//! width from an exact one, which overflows for a column with a few large values among small ones.

use datafusion::arrow::array::ArrayRef;
use orc_rust::proto::column_encoding::Kind as EncodingKind;
use orc_rust::proto::{ColumnEncoding, Footer, PostScript, Stream, StripeFooter, StripeInformation};
use prost_orc::Message;

use super::bounds::{BoundsCollector, WrittenFile};
use super::orc_columns::Columns;
use super::orc_streams::{CHUNK_BYTES, Compressor};
use super::upload::Upload;
use crate::error::Result;
use crate::files::convert::convert;
use crate::paimon::config::EncodingConfig;
use crate::paimon::file_styles::FileCodec;
use crate::paimon::types::Field;
use crate::storage::Location;

const MAGIC: &str = "ORC";
/// Smaller stripes than Java's let a scan of one file use several cores.
const STRIPE_ROWS: usize = 1 << 20;
/// Stands for a writer that ORC has given no number, and for its version.
const UNREGISTERED_WRITER: u32 = u32::MAX;

pub(super) struct OrcWriter {
    fields: Vec<Field>,
    columns: Columns,
    compressor: Compressor,
    stripe_bytes: usize,
    stripes: Vec<StripeInformation>,
    stripe_rows: usize,
    rows: usize,
    buffer: Vec<u8>,
    upload: Upload,
    bounds: BoundsCollector,
}

impl OrcWriter {
    pub(super) fn new(fields: &[Field], config: &EncodingConfig, codec: FileCodec, location: Location) -> Result<Self> {
        let compressor = Compressor::new(codec, config.zstd_level)?;
        Ok(Self {
            fields: fields.to_vec(),
            columns: Columns::new(fields, compressor),
            compressor,
            stripe_bytes: config.block_bytes,
            stripes: Vec::new(),
            stripe_rows: 0,
            rows: 0,
            buffer: MAGIC.into(),
            upload: Upload::new(location),
            bounds: BoundsCollector::new(fields)?,
        })
    }

    fn position(&self) -> usize {
        self.upload.sent + self.buffer.len()
    }

    pub(super) fn size(&self) -> usize {
        self.position() + self.columns.size()
    }

    pub(super) async fn write(&mut self, columns: &[ArrayRef], rows: usize) -> Result<()> {
        let converted = columns.iter().zip(&self.fields).map(|(column, field)| convert(column, &field.to_arrow()));
        let columns = converted.collect::<Result<Vec<_>>>()?;
        self.bounds.add(&columns)?;
        self.columns.write(&columns)?;
        self.stripe_rows += rows;
        self.rows += rows;
        if self.stripe_rows >= STRIPE_ROWS || self.columns.size() >= self.stripe_bytes {
            self.end_stripe().await?;
        }
        Ok(())
    }

    pub(super) async fn end_stripe(&mut self) -> Result<()> {
        if self.stripe_rows == 0 {
            return Ok(());
        }
        let start = self.position();
        let mut streams = Vec::new();
        self.columns.finish_stripe(|column, kind, bytes| {
            streams.push(Stream {
                kind: Some(kind.into()),
                column: Some(column as u32),
                length: Some(bytes.len() as u64),
            });
            self.buffer.extend_from_slice(&bytes);
        })?;
        let data_length = self.position() - start;
        let direct = ColumnEncoding { kind: Some(EncodingKind::Direct.into()), ..ColumnEncoding::default() };
        let footer = StripeFooter {
            streams,
            columns: vec![direct; self.columns.count()],
            // Readers move a timestamp from the writer's zone to their own, so that it shows the same wall clock.
            writer_timezone: Some("UTC".to_owned()),
            ..StripeFooter::default()
        };
        let footer_length = self.append_compressed(&footer.encode_to_vec())?;
        self.stripes.push(StripeInformation {
            offset: Some(start as u64),
            index_length: Some(0),
            data_length: Some(data_length as u64),
            footer_length: Some(footer_length),
            number_of_rows: Some(std::mem::take(&mut self.stripe_rows) as u64),
            ..StripeInformation::default()
        });
        self.upload.send_if_full(&mut self.buffer).await
    }

    /// Appends a footer, and returns its stored length.
    fn append_compressed(&mut self, footer: &[u8]) -> Result<u64> {
        let start = self.buffer.len();
        self.compressor.append(&mut self.buffer, footer)?;
        Ok((self.buffer.len() - start) as u64)
    }

    pub(super) async fn finish(mut self) -> Result<WrittenFile> {
        self.end_stripe().await?;
        let footer = Footer {
            header_length: Some(MAGIC.len() as u64),
            content_length: Some(self.position() as u64),
            stripes: std::mem::take(&mut self.stripes),
            types: self.columns.types()?,
            number_of_rows: Some(self.rows as u64),
            writer: Some(UNREGISTERED_WRITER),
            software_version: Some(crate::paimon::WRITER.to_owned()),
            ..Footer::default()
        };
        let postscript = PostScript {
            footer_length: Some(self.append_compressed(&footer.encode_to_vec())?),
            compression: Some(self.compressor.kind().into()),
            compression_block_size: Some(CHUNK_BYTES as u64),
            version: vec![0, 12],
            metadata_length: Some(0),
            writer_version: Some(UNREGISTERED_WRITER),
            magic: Some(MAGIC.to_owned()),
            ..PostScript::default()
        };
        self.buffer.extend(postscript.encode_to_vec());
        self.buffer.push(postscript.encoded_len() as u8);
        let size = self.upload.finish(self.buffer).await?;
        Ok(WrittenFile { size, bounds: self.bounds.finish()? })
    }
}
