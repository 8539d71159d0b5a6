//! Reads, validates and caches the tail of an ORC file: its types, its stripes and their statistics.

use std::io::Read;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

use bytes::Bytes;
use orc_rust::compression::Decompressor;
use orc_rust::proto::r#type::Kind as TypeKind;
use orc_rust::proto::{ColumnStatistics, CompressionKind, Footer, Metadata, PostScript, StripeInformation, Type};
use orc_rust::reader::metadata::{FileMetadata, read_metadata};
use prost_orc::Message;

use crate::avro::Decoded;
use crate::cache::{Cache, Fingerprint, Weigh};
use crate::error::{Result, error};
use crate::files::data_file::DataFile;

/// Enough for the tail of most files in one request.
const TAIL_PREFETCH_BYTES: u64 = 64 << 10;
const MAX_METADATA_BYTES: u64 = 128 << 20;
/// The header of a compressed chunk has 23 bits for its length.
const MAX_CHUNK_BYTES: usize = (1 << 23) - 1;
const MAX_TYPE_DEPTH: usize = 100;
/// Java's writer had faults in its statistics of text, timestamps and decimals before this version, ORC-517.
const FIRST_SOUND_WRITER_VERSION: u32 = 7;

#[derive(Debug)]
pub(crate) struct OrcTail {
    /// What `orc-rust` decodes by: the compression, and the types that [`decoded_kind`] chooses.
    pub(super) metadata: FileMetadata,
    /// The stored kind of each column, nested ones included.
    pub(super) kinds: Vec<TypeKind>,
    pub stripes: Vec<StripeEntry>,
    pub(super) has_sound_bounds: bool,
    size: usize,
}

#[derive(Debug)]
pub(crate) struct StripeEntry {
    /// The positions of its rows in the file.
    pub rows: Range<u32>,
    /// Its streams, which its footer follows.
    pub streams: Range<u64>,
    pub(super) footer: Range<u64>,
    /// For each column, or for none at all.
    pub(super) statistics: Vec<ColumnStatistics>,
}

impl StripeEntry {
    /// Describes the stripe to `orc-rust`, as if its footer had this length.
    pub(super) fn information(&self, footer_length: usize) -> StripeInformation {
        StripeInformation {
            offset: Some(self.streams.start),
            data_length: Some(self.streams.end - self.streams.start),
            footer_length: Some(footer_length as u64),
            number_of_rows: Some(self.rows.len() as u64),
            ..StripeInformation::default()
        }
    }
}

impl Weigh for OrcTail {
    fn weight(&self) -> usize {
        self.size + (256 + size_of::<ColumnStatistics>() * self.stripes.len()) * self.kinds.len()
    }
}

impl OrcTail {
    /// Returns the file's tail, from the cache if it is there.
    pub(crate) async fn of(file: &DataFile, cache: &Cache) -> Result<Arc<Self>> {
        cache.get_or_load(Fingerprint::of(("ORC tail", &file.location)), Self::load(file)).await
    }

    pub(in crate::files) fn column_names(&self) -> Vec<&str> {
        self.metadata.root_data_type().children().iter().map(|column| column.name()).collect()
    }

    async fn load(file: &DataFile) -> Result<Self> {
        let damaged = |cause: String| file.location.damaged(cause);
        let start = file.size.saturating_sub(TAIL_PREFETCH_BYTES);
        let last_bytes = file.location.read_range(start..file.size).await?;
        let Some((postscript, range)) = parse_postscript(&last_bytes, file.size) else {
            return Err(damaged("it does not end as an ORC file, at the size that its manifest records".into()));
        };
        let mut sections = match range.start.checked_sub(start) {
            Some(offset) => last_bytes.slice(offset as usize..(range.end - start) as usize),
            None => file.location.read_range(range).await?,
        };
        if CompressionKind::try_from(postscript.compression.unwrap_or_default()).is_err() {
            let file = &file.location;
            let message = "has a compression that is none of zlib, snappy, lzo, lz4 and zstd";
            return Err(error!(Unsupported, "file {file} {message}; rewrite it with Java Paimon").naming_file(file));
        }
        let empty_struct = Type { kind: Some(TypeKind::Struct.into()), ..Type::default() };
        let untyped = decoder_metadata(vec![empty_struct], &postscript).map_err(damaged)?;
        let statistics = sections.split_to(postscript.metadata_length() as usize);
        let statistics = decompress(statistics, &untyped).map_err(damaged)?;
        let footer = decompress(sections, &untyped).map_err(damaged)?;
        let size = statistics.len() + footer.len();
        let footer = Footer::decode(footer).map_err(|cause| damaged(cause.to_string()))?;
        if footer.encryption.is_some() {
            let file = &file.location;
            return Err(error!(Unsupported, "file {file} is encrypted, which is not supported").naming_file(file));
        }
        let kinds = kinds_of(&footer.types).ok_or_else(|| damaged("its ORC types are not valid".into()))?;
        let decoded_type = |stored: &Type| Type { kind: Some(decoded_kind(stored.kind()).into()), ..stored.clone() };
        let is_from_java = footer.writer() == 0;
        Ok(Self {
            metadata: decoder_metadata(footer.types.iter().map(decoded_type).collect(), &postscript)
                .map_err(damaged)?,
            kinds,
            // Bounds that are not UTF-8 fail to decode, and the rows can be read without any.
            stripes: stripes(&footer, Metadata::decode(statistics).unwrap_or_default(), file).map_err(damaged)?,
            has_sound_bounds: is_from_java && postscript.writer_version() >= FIRST_SOUND_WRITER_VERSION,
            size,
        })
    }
}

/// Also returns where the two sections before the postscript are: the stripes' statistics, and then the footer.
fn parse_postscript(last_bytes: &[u8], file_size: u64) -> Option<(PostScript, Range<u64>)> {
    let (length, rest) = last_bytes.split_last()?;
    let postscript = PostScript::decode(rest.get(rest.len().checked_sub((*length).into())?..)?).ok()?;
    let sections_length = postscript.metadata_length().checked_add(postscript.footer_length?)?;
    let is_sound = postscript.magic() == "ORC"
        && sections_length <= MAX_METADATA_BYTES
        && postscript.compression_block_size() <= 1 << 23;
    let end = file_size.checked_sub(u64::from(*length) + 1)?;
    is_sound.then_some((postscript, end.checked_sub(sections_length)?..end))
}

/// Returns the kind as which `orc-rust` is to decode a column.
fn decoded_kind(stored: TypeKind) -> TypeKind {
    match stored {
        // All three are encoded alike, and the decoders for the narrow ones overflow on runs that span their range.
        TypeKind::Short | TypeKind::Int => TypeKind::Long,
        // `values` applies the time zone.
        TypeKind::Timestamp => TypeKind::TimestampInstant,
        other => other,
    }
}

/// Returns each column's kind, if the types form one tree with a struct at its root.
fn kinds_of(types: &[Type]) -> Option<Vec<TypeKind>> {
    let mut kinds = Vec::new();
    // Columns are numbered in pre-order. This is the stack of those that are still to come, with their depth.
    let mut expected = vec![(0, 0)];
    for (column, stored) in types.iter().enumerate() {
        let (number, depth) = expected.pop()?;
        if number as usize != column || depth > MAX_TYPE_DEPTH {
            return None;
        }
        expected.extend(stored.subtypes.iter().rev().map(|child| (*child, depth + 1)));
        kinds.push(TypeKind::try_from(stored.kind.unwrap_or_default()).ok()?);
    }
    (kinds.first() == Some(&TypeKind::Struct) && expected.is_empty()).then_some(kinds)
}

fn stripes(footer: &Footer, metadata: Metadata, file: &DataFile) -> Decoded<Vec<StripeEntry>> {
    let wrong_count = || format!("it does not have the {} rows that its manifest records", file.rows);
    let mut statistics = metadata.stripe_stats;
    if statistics.len() != footer.stripes.len() {
        statistics = vec![Default::default(); footer.stripes.len()];
    }
    let mut stripes = Vec::new();
    let mut first_row = 0_u32;
    for (stripe, statistics) in footer.stripes.iter().zip(statistics) {
        let footer_start = stripe.offset().saturating_add(stripe.index_length()).saturating_add(stripe.data_length());
        let end = footer_start.saturating_add(stripe.footer_length());
        if end >= file.size {
            return Err("its footer points outside the file".to_owned());
        }
        let rows = u32::try_from(stripe.number_of_rows()).ok();
        let end_row = rows.and_then(|rows| first_row.checked_add(rows)).ok_or_else(wrong_count)?;
        stripes.push(StripeEntry {
            rows: first_row..end_row,
            streams: stripe.offset()..footer_start,
            footer: footer_start..end,
            statistics: statistics.col_stats,
        });
        first_row = end_row;
    }
    if first_row == file.rows { Ok(stripes) } else { Err(wrong_count()) }
}

/// Builds the metadata for `orc-rust`, which makes it only from a file. So it is given one with these types, the stored
/// file's compression and no rows.
fn decoder_metadata(types: Vec<Type>, stored: &PostScript) -> Decoded<FileMetadata> {
    let footer = Footer { types, ..Footer::default() }.encode_to_vec();
    let mut file = if stored.compression() == CompressionKind::None { footer } else { uncompressed_chunks(&footer) };
    let postscript = PostScript {
        footer_length: Some(file.len() as u64),
        metadata_length: Some(0),
        compression: stored.compression,
        compression_block_size: stored.compression_block_size,
        ..PostScript::default()
    };
    file.extend(postscript.encode_to_vec());
    file.push(postscript.encoded_len() as u8);
    read_metadata(&mut Bytes::from(file)).map_err(|cause| cause.to_string())
}

/// Frames bytes as a compressed file holds those that did not shrink.
pub(super) fn uncompressed_chunks(bytes: &[u8]) -> Vec<u8> {
    let mut framed = Vec::new();
    for chunk in bytes.chunks(MAX_CHUNK_BYTES) {
        framed.extend(&((chunk.len() << 1) | 1).to_le_bytes()[..3]);
        framed.extend(chunk);
    }
    framed
}

/// Decompresses a footer, or another small stream.
pub(super) fn decompress(stream: Bytes, metadata: &FileMetadata) -> Decoded<Bytes> {
    let mut plain = Vec::new();
    let mut reader = Decompressor::new(stream, metadata.compression(), Vec::new()).take(MAX_METADATA_BYTES + 1);
    // The decompressor reports bad input by panicking.
    match catch_unwind(AssertUnwindSafe(|| reader.read_to_end(&mut plain))) {
        Ok(Ok(length)) if length as u64 <= MAX_METADATA_BYTES => Ok(plain.into()),
        Ok(Ok(_)) => Err("its metadata expands past the limit of 128 MiB".to_owned()),
        _ => Err("its metadata cannot be decompressed".to_owned()),
    }
}
