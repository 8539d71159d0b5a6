//! Reads and writes the container of a data file's indexes. Numbers are big-endian.
//!
//! ```text
//! head  magic, version, length of the head, columns, column..., length of the spare bytes, spare bytes
//!       column: name, indexes, (type, start, length)...
//! body  the indexes
//! ```
//!
//! The format has no checksum, and one changed bit could hide a row. Java skips the spare bytes, so we put one there.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut, Bytes};

const MAGIC: u64 = 1_493_475_289_347_502;
const VERSION: u32 = 1;
/// The bytes up to the number of columns.
const PREAMBLE_BYTES: usize = 16;
/// The start of an index that was given no rows, and has no bytes.
const EMPTY: i32 = -1;
/// Starts our spare bytes. A CRC-32 of the rest of the container follows.
const CHECKSUM_TAG: &[u8] = b"crc32";
const CHECKSUM_BYTES: usize = 4;

/// The bytes of indexes, by the name of what is indexed and then by the name of their type.
pub(super) type Indexes = BTreeMap<String, BTreeMap<String, Bytes>>;

#[derive(Debug)]
pub(super) struct Container {
    pub indexes: Indexes,
    pub has_checksum: bool,
}

/// Returns `None` if the indexes or their names are too large for the format.
pub(super) fn encode(indexes: &Indexes) -> Option<Vec<u8>> {
    // The starts in the head depend on its length, but its length does not depend on them.
    let head_length = encode_head(indexes, 0)?.len() + CHECKSUM_BYTES;
    let mut bytes = encode_head(indexes, head_length)?;
    bytes.put_u32(0);
    indexes.values().flat_map(BTreeMap::values).for_each(|index| bytes.put_slice(index));
    let checksum = checksum(&bytes, head_length);
    bytes[head_length - CHECKSUM_BYTES..head_length].copy_from_slice(&checksum);
    i32::try_from(bytes.len()).is_ok().then_some(bytes)
}

/// Returns the head up to its checksum.
fn encode_head(indexes: &Indexes, head_length: usize) -> Option<Vec<u8>> {
    let mut head = Vec::new();
    head.put_u64(MAGIC);
    head.put_u32(VERSION);
    head.put_u32(head_length as u32);
    head.put_u32(indexes.len() as u32);
    let mut start = head_length;
    for (column, by_type) in indexes {
        write_name(&mut head, column)?;
        head.put_u32(by_type.len() as u32);
        for (index_type, index) in by_type {
            write_name(&mut head, index_type)?;
            head.put_u32(start as u32);
            head.put_u32(index.len() as u32);
            start += index.len();
        }
    }
    head.put_u32((CHECKSUM_TAG.len() + CHECKSUM_BYTES) as u32);
    head.put_slice(CHECKSUM_TAG);
    Some(head)
}

fn checksum(bytes: &[u8], head_length: usize) -> [u8; CHECKSUM_BYTES] {
    let mut hasher = crc32fast::Hasher::new();
    hasher.update(&bytes[..head_length - CHECKSUM_BYTES]);
    hasher.update(&bytes[head_length..]);
    hasher.finalize().to_be_bytes()
}

/// Returns `None` unless the head is sound, its indexes fill the body exactly, and the checksum, if any, is right.
pub(super) fn decode(bytes: &Bytes) -> Option<Container> {
    let mut preamble = &bytes[..];
    if preamble.try_get_u64().ok()? != MAGIC || preamble.try_get_u32().ok()? != VERSION {
        return None;
    }
    let head_length = preamble.try_get_u32().ok()? as usize;
    let head = &mut bytes.get(PREAMBLE_BYTES..head_length)?;
    let mut indexes = Indexes::new();
    let mut ranges = Vec::new();
    for _ in 0..head.try_get_u32().ok()? {
        let by_type = indexes.entry(read_name(head)?).or_default();
        for _ in 0..head.try_get_u32().ok()? {
            let index_type = read_name(head)?;
            let start = head.try_get_i32().ok()?;
            let length = head.try_get_u32().ok()? as usize;
            if start != EMPTY {
                let start = usize::try_from(start).ok()?;
                by_type.insert(index_type, bytes.slice_ref(bytes.get(start..)?.get(..length)?));
                ranges.push((start, length));
            }
        }
    }
    ranges.sort_unstable();
    let end =
        ranges.into_iter().try_fold(head_length, |end, (start, length)| (start == end).then_some(end + length))?;
    if end != bytes.len() || head.try_get_u32().ok()? as usize != head.len() {
        return None;
    }
    let stored = head.strip_prefix(CHECKSUM_TAG);
    let is_sound = stored.is_none_or(|stored| stored == checksum(bytes, head_length));
    is_sound.then_some(Container { indexes, has_checksum: stored.is_some() })
}

/// Writes Java's modified UTF-8, which encodes each UTF-16 code unit by itself, and zero in two bytes.
fn write_name(output: &mut Vec<u8>, name: &str) -> Option<()> {
    let continuation = |bits: u16| 0x80 | (bits & 0x3f) as u8;
    let mut bytes = Vec::new();
    for unit in name.encode_utf16() {
        match unit {
            0x01..0x80 => bytes.push(unit as u8),
            0 | 0x80..0x800 => bytes.extend([0xc0 | (unit >> 6) as u8, continuation(unit)]),
            _ => bytes.extend([0xe0 | (unit >> 12) as u8, continuation(unit >> 6), continuation(unit)]),
        }
    }
    output.put_u16(bytes.len().try_into().ok()?);
    output.extend(bytes);
    Some(())
}

fn read_name(input: &mut &[u8]) -> Option<String> {
    let length = input.try_get_u16().ok()?;
    let mut bytes = input.split_off(..usize::from(length))?;
    let mut units = Vec::new();
    while let Ok(first) = bytes.try_get_u8() {
        let (bits, continuations) = match first {
            0x00..0x80 => (first, 0),
            0xc0..0xe0 => (first & 0x1f, 1),
            0xe0..0xf0 => (first & 0x0f, 2),
            _ => return None,
        };
        let rest = bytes.split_off(..continuations)?;
        units.push(rest.iter().fold(u16::from(bits), |unit, byte| unit << 6 | u16::from(byte & 0x3f)));
    }
    String::from_utf16(&units).ok()
}
