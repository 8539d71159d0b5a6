//! Writes one ORC file: its stripes, their footers and the file's tail. The numbers of the messages' fields are those of
//! `orc_proto.proto`. The file has no statistics and no row index, so readers skip it only as a whole, by the manifest.
//!
//! `orc-rust` has a writer, but it lacks decimals and nested types. And its integer encoder subtracts a rounded bit
//! width from an exact one, which overflows for a column with a few large values among small ones.

use datafusion::arrow::array::ArrayRef;

use super::bounds::{BoundsCollector, WrittenFile};
use super::orc_columns::Columns;
use super::orc_streams::{CHUNK_BYTES, Compressor};
use super::protobuf::Message;
use super::upload::Upload;
use crate::error::Result;
use crate::files::convert::convert;
use crate::paimon::config::ParquetConfig;
use crate::paimon::file_styles::FileCodec;
use crate::paimon::types::Field;
use crate::storage::Location;

const MAGIC: &[u8] = b"ORC";
/// Smaller stripes than Java's let a scan of one file use several cores.
const STRIPE_ROWS: usize = 1 << 20;
/// Stands for a writer that ORC has given no number, and for its version.
const UNREGISTERED_WRITER: usize = u32::MAX as usize;

pub(super) struct OrcWriter {
    fields: Vec<Field>,
    columns: Columns,
    compressor: Compressor,
    stripe_bytes: usize,
    /// The `StripeInformation` of each finished stripe.
    stripes: Vec<Message>,
    stripe_rows: usize,
    rows: usize,
    buffer: Vec<u8>,
    upload: Upload,
    bounds: BoundsCollector,
}

impl OrcWriter {
    pub(super) fn new(fields: &[Field], config: &ParquetConfig, codec: FileCodec, location: Location) -> Result<Self> {
        let compressor = Compressor::new(codec, config.zstd_level)?;
        Ok(Self {
            fields: fields.to_vec(),
            columns: Columns::new(fields, compressor),
            compressor,
            stripe_bytes: config.block_bytes,
            stripes: Vec::new(),
            stripe_rows: 0,
            rows: 0,
            buffer: MAGIC.to_vec(),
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
            streams.push(Message::default().number(1, kind as usize).number(2, column).number(3, bytes.len()));
            self.buffer.extend_from_slice(&bytes);
        })?;
        let data_length = self.position() - start;
        let direct_encodings: Vec<_> = (0..self.columns.count()).map(|_| Message::default().number(1, 0)).collect();
        // Readers move a timestamp from the writer's zone to their own, so that it shows the same wall clock.
        let footer = Message::default().messages(1, &streams).messages(2, &direct_encodings).bytes(3, b"UTC");
        let footer_length = self.append_compressed(&footer)?;
        let stripe = Message::default().number(1, start).number(2, 0).number(3, data_length).number(4, footer_length);
        self.stripes.push(stripe.number(5, std::mem::take(&mut self.stripe_rows)));
        self.upload.send_if_full(&mut self.buffer).await
    }

    /// Appends the message, and returns its stored length.
    fn append_compressed(&mut self, message: &Message) -> Result<usize> {
        let start = self.buffer.len();
        self.compressor.append(&mut self.buffer, &message.0)?;
        Ok(self.buffer.len() - start)
    }

    pub(super) async fn finish(mut self) -> Result<WrittenFile> {
        self.end_stripe().await?;
        let footer = Message::default()
            .number(1, MAGIC.len())
            .number(2, self.position())
            .messages(3, &self.stripes)
            .messages(4, &self.columns.types()?)
            .number(6, self.rows)
            .number(9, UNREGISTERED_WRITER)
            .bytes(12, crate::paimon::WRITER.as_bytes());
        let postscript = Message::default()
            .number(1, self.append_compressed(&footer)?)
            .number(2, self.compressor.kind())
            .number(3, CHUNK_BYTES)
            .numbers(4, &[0, 12])
            .number(5, 0)
            .number(6, UNREGISTERED_WRITER)
            .bytes(8000, MAGIC);
        self.buffer.extend_from_slice(&postscript.0);
        self.buffer.push(postscript.0.len() as u8);
        let size = self.upload.finish(self.buffer).await?;
        Ok(WrittenFile { size, bounds: self.bounds.finish()? })
    }
}
