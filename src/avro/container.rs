//! Splits an Avro container file into blocks, which the manifest readers can expand and decode independently.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use bytes::Bytes;

use super::decode::{Input, Value};
use super::schema::Schema;
use super::{Codec, Decoded};

pub(super) const MAGIC: &[u8; 4] = b"Obj\x01";

/// A manifest of Java's default size expands to a tenth of these.
const MAX_EXPANDED_BYTES: usize = 512 << 20;
const MAX_RECORDS: usize = 2_000_000;

pub(crate) struct Container {
    pub blocks: Vec<Block>,
}

struct Header {
    schema: Schema,
    codec: Codec,
    expanded_bytes: AtomicUsize,
}

pub(crate) struct Block {
    header: Arc<Header>,
    bytes: Bytes,
    count: usize,
}

/// Records that are expanded, but not decoded yet.
#[derive(Debug)]
pub(crate) struct Records {
    schema: Schema,
    bytes: Bytes,
    count: usize,
}

impl Container {
    pub(crate) fn open(bytes: Bytes) -> Decoded<Self> {
        let mut input = Input::new(bytes);
        if input.take(MAGIC.len()).ok() != Some(MAGIC) {
            return Err("it is not an Avro file".to_owned());
        }
        let mut metadata = HashMap::new();
        input.items(|input| {
            metadata.insert(input.sized()?, input.sized()?);
            Ok(())
        })?;
        let schema = Schema::parse(metadata.get(&b"avro.schema"[..]).ok_or("it has no Avro schema")?)?;
        let codec = metadata.get(&b"avro.codec"[..]).map_or("null".into(), |name| String::from_utf8_lossy(name));
        let codec = Codec::from_name(&codec)
            .ok_or_else(|| format!("its codec {codec:?} is none of null, deflate, snappy and zstandard"))?;
        let header = Arc::new(Header { schema, codec, expanded_bytes: AtomicUsize::new(0) });

        let sync = input.shared(16)?;
        let mut blocks = Vec::new();
        let mut records = 0_usize;
        while input.remaining() > 0 {
            let block = Block { header: Arc::clone(&header), count: input.length()?, bytes: input.sized()? };
            if input.take(16)? != sync {
                return Err("an Avro block has the wrong sync marker".to_owned());
            }
            records = records.saturating_add(block.count.max(1));
            if records > MAX_RECORDS {
                return Err(format!("it has more than the limit of {MAX_RECORDS} records"));
            }
            blocks.push(block);
        }
        Ok(Self { blocks })
    }

    pub(crate) fn records<T>(self, mut decode: impl FnMut(Value) -> Decoded<T>) -> Decoded<Vec<T>> {
        let mut records = Vec::new();
        for block in self.blocks {
            records.extend(block.expand()?.decode(&mut decode)?);
        }
        Ok(records)
    }
}

impl Block {
    pub(crate) fn expand(self) -> Decoded<Records> {
        let Self { header, bytes, count } = self;
        let bytes =
            header.codec.decompress(bytes).map_err(|cause| format!("cannot decompress an Avro block: {cause}"))?;
        if header.expanded_bytes.fetch_add(bytes.len(), Ordering::Relaxed) + bytes.len() > MAX_EXPANDED_BYTES {
            return Err(format!("it expands past the limit of {} MiB", MAX_EXPANDED_BYTES >> 20));
        }
        Ok(Records { schema: header.schema.clone(), bytes, count })
    }
}

impl Records {
    pub(crate) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn size(&self) -> usize {
        self.bytes.len()
    }

    pub(crate) fn decode<T>(&self, mut decode: impl FnMut(Value) -> Decoded<T>) -> Decoded<Vec<T>> {
        let mut input = Input::new(self.bytes.clone());
        let mut records = Vec::with_capacity(input.bounded(self.count)?.min(4096));
        for _ in 0..self.count {
            records.push(decode(Value::new(&mut input, &self.schema))?);
        }
        input.finish().map(|()| records)
    }

    /// Splits the records where the bytes of this field change. Skimming is several times faster than decoding.
    pub(crate) fn split_by(&self, field: &str) -> Decoded<Vec<(Bytes, Self)>> {
        let mut input = Input::new(self.bytes.clone());
        let mut starts: Vec<(Bytes, usize, usize)> = Vec::new();
        for index in 0..input.bounded(self.count)? {
            let start = input.position();
            let value = Value::new(&mut input, &self.schema).bytes_of_field(field)?;
            if starts.last().is_none_or(|(last, ..)| *last != self.bytes[value.clone()]) {
                starts.push((self.bytes.slice(value), start, index));
            }
        }
        input.finish()?;
        let ends: Vec<_> = starts
            .iter()
            .skip(1)
            .map(|(_, start, index)| (*start, *index))
            .chain([(self.size(), self.count)])
            .collect();
        let part = |((value, start, first), (end, next))| {
            (value, Self { schema: self.schema.clone(), bytes: self.bytes.slice(start..end), count: next - first })
        };
        Ok(starts.into_iter().zip(ends).map(part).collect())
    }
}
