//! Reading a container.

use std::collections::HashMap;

use bytes::Bytes;

use super::schema::Schema;
use super::{Codec, Decoded, MAGIC};

pub(crate) struct Container {
    schema: Schema,
    codec: Codec,
    sync: Bytes,
    blocks: Input,
}

impl Container {
    pub(crate) fn open(bytes: Bytes) -> Decoded<Self> {
        let mut input = Input { bytes, position: 0 };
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
        Ok(Self { schema, codec, sync: input.shared(16)?, blocks: input })
    }

    pub(crate) fn records<T>(mut self, mut decode: impl FnMut(Value) -> Decoded<T>) -> Decoded<Vec<T>> {
        let mut records = Vec::new();
        while self.blocks.remaining() > 0 {
            let count = self.blocks.length()?;
            let block = self.blocks.sized()?;
            if self.blocks.take(16)? != self.sync {
                return Err("an Avro block has the wrong sync marker".to_owned());
            }
            let bytes =
                self.codec.decompress(block).map_err(|cause| format!("cannot decompress an Avro block: {cause}"))?;
            let mut input = Input { bytes, position: 0 };
            for _ in 0..input.bounded(count)? {
                records.push(decode(Value { input: &mut input, schema: &self.schema })?);
            }
            if input.remaining() > 0 {
                return Err("an Avro block is longer than its records".to_owned());
            }
        }
        Ok(records)
    }
}

struct Input {
    bytes: Bytes,
    position: usize,
}

impl Input {
    fn remaining(&self) -> usize {
        self.bytes.len() - self.position
    }

    /// Rejects a length or count that the remaining bytes cannot hold.
    fn bounded(&self, count: usize) -> Decoded<usize> {
        if count <= self.remaining() { Ok(count) } else { Err("its Avro data ends early".to_owned()) }
    }

    fn take(&mut self, length: usize) -> Decoded<&[u8]> {
        self.position += self.bounded(length)?;
        Ok(&self.bytes[self.position - length..self.position])
    }

    fn shared(&mut self, length: usize) -> Decoded<Bytes> {
        self.take(length)?;
        Ok(self.bytes.slice(self.position - length..self.position))
    }

    fn long(&mut self) -> Decoded<i64> {
        let mut zigzag = 0_u64;
        for (index, byte) in self.bytes[self.position..].iter().take(10).enumerate() {
            zigzag |= u64::from(byte & 0x7f) << (7 * index);
            if byte & 0x80 == 0 {
                self.position += index + 1;
                return Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64));
            }
        }
        Err("an Avro number is cut off".to_owned())
    }

    fn length(&mut self) -> Decoded<usize> {
        usize::try_from(self.long()?).map_err(|_| "an Avro length is negative".to_owned())
    }

    fn sized(&mut self) -> Decoded<Bytes> {
        let length = self.length()?;
        self.shared(length)
    }

    fn items(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<()>) -> Decoded<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                self.long()?;
            }
            (0..self.bounded(count.unsigned_abs() as usize)?).try_for_each(|_| item(self))?;
        }
    }
}

/// The next value of a record. Exactly one of its methods must consume it.
#[must_use]
pub(crate) struct Value<'a> {
    input: &'a mut Input,
    schema: &'a Schema,
}

impl Value<'_> {
    fn branch(mut self) -> Decoded<Self> {
        if let Schema::Union(branches) = self.schema {
            self.schema = branches.get(self.input.length()?).ok_or("an Avro union has no such branch")?;
        }
        Ok(self)
    }

    fn mismatch<T>(&self, expected: &str) -> Decoded<T> {
        let found = if matches!(self.schema, Schema::Null) { "null" } else { "another type" };
        Err(format!("an Avro field holds {found} instead of {expected}"))
    }

    pub(crate) fn optional<T>(self, decode: impl FnOnce(Self) -> Decoded<T>) -> Decoded<Option<T>> {
        let value = self.branch()?;
        if matches!(value.schema, Schema::Null) { Ok(None) } else { decode(value).map(Some) }
    }

    pub(crate) fn long(self) -> Decoded<i64> {
        let value = self.branch()?;
        match value.schema {
            Schema::Long => value.input.long(),
            _ => value.mismatch("a number"),
        }
    }

    pub(crate) fn int(self) -> Decoded<i32> {
        i32::try_from(self.long()?).map_err(|_| "an Avro int is out of range".to_owned())
    }

    /// A number that cannot be negative.
    pub(crate) fn count(self) -> Decoded<i64> {
        Some(self.long()?).filter(|count| *count >= 0).ok_or_else(|| "a count or size is negative".to_owned())
    }

    pub(crate) fn boolean(self) -> Decoded<bool> {
        Ok(self.bytes()?.first() == Some(&1))
    }

    /// The bytes of any primitive. Numbers are little-endian, with integers widened to 8 bytes.
    pub(crate) fn bytes(self) -> Decoded<Bytes> {
        let value = self.branch()?;
        match value.schema {
            Schema::Bytes => value.input.sized(),
            Schema::Fixed(length) => value.input.shared(*length),
            Schema::Boolean => value.input.shared(1),
            Schema::Float => value.input.shared(4),
            Schema::Double => value.input.shared(8),
            Schema::Long => Ok(Bytes::copy_from_slice(&value.input.long()?.to_le_bytes())),
            _ => value.mismatch("bytes"),
        }
    }

    pub(crate) fn string(self) -> Decoded<String> {
        let value = self.branch()?;
        if !matches!(value.schema, Schema::Bytes) {
            return value.mismatch("text");
        }
        let length = value.input.length()?;
        str::from_utf8(value.input.take(length)?)
            .map(str::to_owned)
            .map_err(|_| "an Avro string is not UTF-8".to_owned())
    }

    pub(crate) fn array<T>(self, mut decode: impl FnMut(Value) -> Decoded<T>) -> Decoded<Vec<T>> {
        let value = self.branch()?;
        let Schema::Array(schema) = value.schema else { return value.mismatch("an array") };
        let mut items = Vec::new();
        value.input.items(|input| decode(Value { input, schema }).map(|item| items.push(item)))?;
        Ok(items)
    }

    /// Visits a record's fields in the writer's order, after checking that the required ones are there.
    pub(crate) fn fields(self, required: &[&str], mut visit: impl FnMut(&str, Value) -> Decoded<()>) -> Decoded<()> {
        let value = self.branch()?;
        let Schema::Record(fields) = value.schema else { return value.mismatch("a record") };
        // The schema is the same for a whole block, so its first record speaks for the rest.
        if value.input.position < 4096
            && let Some(missing) = required.iter().find(|required| fields.iter().all(|(name, _)| name != *required))
        {
            return Err(format!("its records lack the field {missing}"));
        }
        fields.iter().try_for_each(|(name, schema)| visit(name, Value { input: value.input, schema }))
    }

    pub(crate) fn skip(self) -> Decoded<()> {
        let value = self.branch()?;
        match value.schema {
            Schema::Null => Ok(()),
            Schema::Long => value.long().map(drop),
            Schema::Union(_) => value.skip(),
            Schema::Record(_) => value.fields(&[], |_, field| field.skip()),
            Schema::Array(_) => value.array(|item| item.skip()).map(drop),
            Schema::Map(schema) => {
                value.input.items(|input| input.sized().and_then(|_| Value { input, schema }.skip()))
            }
            _ => value.bytes().map(drop),
        }
    }
}
