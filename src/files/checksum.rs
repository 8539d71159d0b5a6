//! Adds checksums to the Parquet files that `write` produces, and verifies them for `footer` and `read`.
//!
//! Each page has Parquet's own CRC-32, which any reader can check. That leaves out the page headers, the page
//! index and the footer, so one entry of the footer's key-value metadata has a CRC-32 for the footer, one for the
//! page index, and one for each column chunk, as eight hex digits each.

use std::collections::HashMap;
use std::ops::Range;

use bytes::Bytes;
use parquet::column::writer::ColumnCloseResult;
use parquet::file::metadata::{KeyValue, ParquetMetaData, RowGroupMetaData};

use super::thrift::PageHeader;
use crate::error::{Result, error};

const METADATA_KEY: &str = "datafusion-paimon.crc32";
const DIGITS: usize = 8;
/// The length of the footer, and `PAR1`.
const TRAILER_BYTES: usize = 8;

/// Returns the column chunk with a checksum on each page, and moves `close` to describe it from offset zero.
pub(super) fn with_page_checksums(chunk: &[u8], close: &mut ColumnCloseResult) -> Result<Bytes> {
    let unexpected = |cause| error!(Engine, "cannot add a checksum to a Parquet page: {cause}");
    let mut out = Vec::with_capacity(chunk.len() + chunk.len() / 256 + 64);
    let mut locations = close.offset_index.iter_mut().flat_map(|index| &mut index.page_locations);
    let mut dictionary_length = None;
    let mut rest = chunk;
    while !rest.is_empty() {
        let header = PageHeader::parse(rest).map_err(unexpected)?;
        let page = rest.split_off(..header.length + header.data_length).ok_or_else(|| unexpected("it ends early"))?;
        let start = out.len();
        let data = &page[header.length..];
        header.write_with_checksum(page, crc32fast::hash(data), &mut out);
        out.extend_from_slice(data);
        if header.is_dictionary {
            dictionary_length = Some(out.len() as i64);
        } else if let Some(location) = locations.next() {
            location.offset = start as i64;
            location.compressed_page_size = (out.len() - start) as i32;
        }
    }
    let added = (out.len() - chunk.len()) as i64;
    let builder = close.metadata.clone().into_builder();
    close.metadata = builder
        .set_total_compressed_size(out.len() as i64)
        .set_total_uncompressed_size(close.metadata.uncompressed_size() + added)
        .set_dictionary_page_offset(dictionary_length.map(|_| 0))
        .set_data_page_offset(dictionary_length.unwrap_or_default())
        .build()?;
    close.bytes_written = out.len() as u64;
    Ok(out.into())
}

/// Returns the footer's entry, with zeros where [`fill_in_checksums`] puts the checksums that cannot be known yet.
pub(super) fn footer_entry(chunks: &[u32]) -> KeyValue {
    let digits = [0, 0].iter().chain(chunks).map(|checksum| format!("{checksum:08x}"));
    KeyValue::new(METADATA_KEY.to_owned(), digits.collect::<String>())
}

/// Fills in the checksums of the page index and the footer. `tail` is the end of the file, from its last chunk on.
pub(super) fn fill_in_checksums(tail: &mut [u8], chunks: &[u32]) -> Result<()> {
    let length = tail
        .last_chunk::<TRAILER_BYTES>()
        .and_then(|end| end.first_chunk())
        .map_or(0, |length| u32::from_le_bytes(*length));
    let end = tail.len().saturating_sub(TRAILER_BYTES);
    let (index, footer) = tail[..end].split_at_mut(end.saturating_sub(length as usize));
    let start = find_entry_value(footer, &footer_entry(chunks).value.unwrap_or_default())
        .ok_or_else(|| error!(Engine, "a Parquet footer has lost its checksums"))?;
    footer[start + DIGITS..][..DIGITS].copy_from_slice(format!("{:08x}", crc32fast::hash(index)).as_bytes());
    let footer_checksum = format!("{:08x}", crc32fast::hash(footer));
    footer[start..][..DIGITS].copy_from_slice(footer_checksum.as_bytes());
    Ok(())
}

/// Returns where the entry's value starts. It searches from the end, because only the writer's name and the column
/// orders come after the entry.
fn find_entry_value(footer: &[u8], value: &str) -> Option<usize> {
    memchr::memmem::rfind(footer, value.as_bytes())
}

/// The checksum of each range of a file that has one.
#[derive(Debug, Clone, Default)]
pub(crate) struct Checksums {
    by_range: HashMap<Range<u64>, u32>,
    /// Everything between the last chunk and the footer.
    pub(super) page_index: Option<Range<u64>>,
}

impl Checksums {
    /// Verifies the footer, which starts at `offset`, and returns the other checksums that it lists. A file of another
    /// writer has none.
    pub(super) fn read(footer: &ParquetMetaData, bytes: &[u8], offset: u64) -> Result<Self, &'static str> {
        const MISMATCH: &str = "its footer does not match its checksum";
        let mut entries = footer.file_metadata().key_value_metadata().into_iter().flatten();
        let Some(entry) = entries.find(|entry| entry.key == METADATA_KEY) else { return Ok(Self::default()) };
        let value = entry.value.as_deref().unwrap_or_default();
        let parse = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok();
        let checksums: Vec<_> =
            value.as_bytes().chunks_exact(DIGITS).map(parse).collect::<Option<_>>().ok_or(MISMATCH)?;
        let [footer_checksum, index, chunks @ ..] = &checksums[..] else { return Err(MISMATCH) };
        let start = find_entry_value(bytes, value).ok_or(MISMATCH)?;
        let mut hasher = crc32fast::Hasher::new();
        hasher.update(&bytes[..start]);
        hasher.update(&[b'0'; DIGITS]);
        hasher.update(&bytes[start + DIGITS..]);
        if hasher.finalize() != *footer_checksum {
            return Err(MISMATCH);
        }
        let ranges = footer.row_groups().iter().flat_map(RowGroupMetaData::columns).map(|chunk| {
            let (start, length) = chunk.byte_range();
            start..start + length
        });
        let mut by_range: HashMap<_, _> = ranges.zip(chunks.iter().copied()).collect();
        let page_index =
            by_range.keys().map(|chunk| chunk.end).max().filter(|end| *end < offset).map(|end| end..offset);
        by_range.extend(page_index.clone().map(|range| (range, *index)));
        Ok(Self { by_range, page_index })
    }

    /// Checks bytes that were read as exactly one of the ranges. Single pages are left to their own checksums.
    pub(crate) fn check(&self, range: &Range<u64>, bytes: &[u8]) -> Result<(), String> {
        match self.by_range.get(range) {
            Some(expected) if *expected != crc32fast::hash(bytes) => {
                Err(format!("its bytes {} to {} do not match their checksum", range.start, range.end))
            }
            _ => Ok(()),
        }
    }

    pub(super) fn ranges(&self) -> impl ExactSizeIterator<Item = &Range<u64>> {
        self.by_range.keys()
    }
}
