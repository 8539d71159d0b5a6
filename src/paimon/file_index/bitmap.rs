//! Reads and writes a `bitmap` index, which has the positions of the rows with each value. Numbers are big-endian.
//!
//! ```text
//! both       version, rows, values, whether NULL occurs
//! version 1  [NULL's offset]          (value, offset)...                                      bitmaps
//! version 2  [NULL's offset, length]  blocks, (first value, start)..., their size, block...   bitmaps
//! block      entries, (value, offset, length)...
//! ```
//!
//! An offset counts from the first bitmap. A negative one stands for a single row, and has no bitmap.

use std::collections::HashMap;

use bytes::{Buf, BufMut};
use roaring::RoaringBitmap;

use super::value::Value;
use crate::error::{Result, error};
use crate::paimon::types::Kind;

/// Returns the bytes of a number of this type. Text has its length before it instead.
fn width(kind: &Kind) -> usize {
    match kind {
        Kind::Boolean | Kind::TinyInt => 1,
        Kind::SmallInt => 2,
        Kind::Int | Kind::Float | Kind::Date | Kind::Time(_) => 4,
        _ => 8,
    }
}

fn write_value(output: &mut Vec<u8>, value: Value, kind: &Kind) {
    match value {
        Value::Number(number) => output.put_int(number, width(kind)),
        Value::Bytes(text) => {
            output.put_u32(text.len() as u32);
            output.put_slice(text);
        }
    }
}

fn read_value<'a>(input: &mut &'a [u8], kind: &Kind) -> Option<Value<'a>> {
    if kind.is_text() {
        let length = input.try_get_u32().ok()?;
        return input.split_off(..length as usize).map(Value::Bytes);
    }
    let unused_bits = 64 - 8 * width(kind);
    let bits = input.try_get_uint(width(kind)).ok()?;
    Some(Value::Number((bits << unused_bits) as i64 >> unused_bits))
}

#[derive(Default)]
pub(super) struct BitmapBuilder {
    rows: u32,
    nulls: Vec<u32>,
    numbers: foldhash::HashMap<i64, Vec<u32>>,
    texts: foldhash::HashMap<Box<[u8]>, Vec<u32>>,
}

/// Where a value's rows are.
#[derive(Clone, Copy)]
struct Place {
    offset: i32,
    length: i32,
}

impl BitmapBuilder {
    pub(super) fn add(&mut self, value: Option<Value>) {
        match value {
            None => self.nulls.push(self.rows),
            Some(Value::Number(number)) => self.numbers.entry(number).or_default().push(self.rows),
            Some(Value::Bytes(text)) => match self.texts.get_mut(text) {
                Some(rows) => rows.push(self.rows),
                None => drop(self.texts.insert(text.into(), vec![self.rows])),
            },
        }
        self.rows += 1;
    }

    /// Writes version 2 if a block size is given, and else version 1.
    pub(super) fn finish(self, kind: &Kind, block_bytes: Option<usize>) -> Result<Vec<u8>> {
        let numbers = self.numbers.iter().map(|(number, rows)| (Value::Number(*number), rows));
        let mut values: Vec<_> =
            numbers.chain(self.texts.iter().map(|(text, rows)| (Value::Bytes(text), rows))).collect();
        // Java bisects the values. The bits of negative floats run against their order.
        values.sort_unstable_by_key(|(value, _)| match value {
            Value::Number(bits @ ..0) if kind.is_float() => Value::Number(bits ^ i64::MAX),
            _ => *value,
        });

        let mut bitmaps = Vec::new();
        let mut output = vec![if block_bytes.is_some() { 2 } else { 1 }];
        output.put_u32(self.rows);
        output.put_u32(values.len() as u32);
        output.put_u8((!self.nulls.is_empty()).into());
        if !self.nulls.is_empty() {
            let place = write_rows(&mut bitmaps, &self.nulls)?;
            output.put_i32(place.offset);
            if block_bytes.is_some() {
                output.put_i32(place.length);
            }
        }
        let entries = values.into_iter().map(|(value, rows)| Ok((value, write_rows(&mut bitmaps, rows)?)));
        let entries = entries.collect::<Result<Vec<_>>>()?;
        match block_bytes {
            Some(block_bytes) => write_blocks(&mut output, &entries, kind, block_bytes),
            None => {
                for (value, place) in entries {
                    write_value(&mut output, value, kind);
                    output.put_i32(place.offset);
                }
            }
        }
        output.extend(bitmaps);
        Ok(output)
    }
}

fn write_rows(bitmaps: &mut Vec<u8>, rows: &[u32]) -> Result<Place> {
    if let [row] = rows {
        return Ok(Place { offset: -1 - *row as i32, length: -1 });
    }
    let offset = bitmaps.len();
    let mut bitmap: RoaringBitmap = rows.iter().collect();
    bitmap.optimize();
    bitmap.serialize_into(&mut *bitmaps).map_err(|cause| error!(Engine, "cannot encode a bitmap: {cause}"))?;
    Ok(Place { offset: offset as i32, length: (bitmaps.len() - offset) as i32 })
}

/// Writes the entries in blocks, after a directory of them. An entry that is too large gets a block of its own.
fn write_blocks(output: &mut Vec<u8>, entries: &[(Value, Place)], kind: &Kind, block_bytes: usize) {
    struct Block<'a> {
        first: Value<'a>,
        count: u32,
        entries: Vec<u8>,
    }
    const COUNT_BYTES: usize = 4;

    let mut blocks: Vec<Block> = Vec::new();
    let mut entry = Vec::new();
    for (value, place) in entries {
        write_value(&mut entry, *value, kind);
        entry.put_i32(place.offset);
        entry.put_i32(place.length);
        match blocks.last_mut() {
            Some(block) if COUNT_BYTES + block.entries.len() + entry.len() <= block_bytes => {
                block.count += 1;
                block.entries.append(&mut entry);
            }
            _ => blocks.push(Block { first: *value, count: 1, entries: std::mem::take(&mut entry) }),
        }
    }
    output.put_u32(blocks.len() as u32);
    let mut start = 0;
    for block in &blocks {
        write_value(output, block.first, kind);
        output.put_u32(start as u32);
        start += COUNT_BYTES + block.entries.len();
    }
    output.put_u32(start as u32);
    for block in blocks {
        output.put_u32(block.count);
        output.extend(block.entries);
    }
}

pub(super) struct BitmapIndex<'a> {
    pub(super) rows: u32,
    /// The offset of each value's rows. `None` is NULL.
    offsets: foldhash::HashMap<Option<Value<'a>>, i32>,
    bitmaps: &'a [u8],
}

impl<'a> BitmapIndex<'a> {
    /// Returns `None` if the bytes are not an index of values of this type.
    pub(super) fn parse(mut bytes: &'a [u8], kind: &Kind) -> Option<Self> {
        let input = &mut bytes;
        let version = input.try_get_u8().ok().filter(|version| [1, 2].contains(version))?;
        let rows = input.try_get_u32().ok()?;
        let count = input.try_get_u32().ok()?;
        let has_null = input.try_get_u8().ok().filter(|flag| *flag <= 1)? == 1;
        let read_offset = |input: &mut &[u8]| {
            let offset = input.try_get_i32().ok()?;
            if version == 2 {
                let _length = input.try_get_i32().ok()?;
            }
            Some(offset)
        };
        let mut offsets = HashMap::default();
        if has_null {
            offsets.insert(None, read_offset(input)?);
        }
        let mut read_entries = |input: &mut &'a [u8], count: u32| {
            (0..count).try_for_each(|_| {
                let repeated = offsets.insert(Some(read_value(input, kind)?), read_offset(input)?);
                repeated.is_none().then_some(())
            })
        };
        if version == 1 {
            read_entries(input, count)?;
        } else {
            let directory =
                (0..input.try_get_u32().ok()?).map(|_| read_value(input, kind).zip(input.try_get_u32().ok()));
            let directory = directory.collect::<Option<Vec<_>>>()?;
            let size = input.try_get_u32().ok()? as usize;
            let mut blocks = input.split_off(..size)?;
            for (first, start) in directory {
                let is_at_start = size - blocks.len() == start as usize;
                let count = blocks.try_get_u32().ok()?;
                if !is_at_start || read_value(&mut &*blocks, kind)? != first {
                    return None;
                }
                read_entries(&mut blocks, count)?;
            }
        }
        let is_complete = offsets.len() == count as usize + usize::from(has_null);
        is_complete.then_some(Self { rows, offsets, bitmaps: bytes })
    }

    /// Returns the rows with this value or with NULL, or `None` if their bitmap is damaged.
    pub(super) fn rows_with(&self, value: Option<Value>) -> Option<RoaringBitmap> {
        let rows = match self.offsets.get(&value) {
            None => return Some(RoaringBitmap::new()),
            Some(offset @ ..0) => RoaringBitmap::from([(-1 - offset) as u32]),
            Some(offset) => RoaringBitmap::deserialize_from(self.bitmaps.get(*offset as usize..)?).ok()?,
        };
        (rows.max()? < self.rows).then_some(rows)
    }
}
