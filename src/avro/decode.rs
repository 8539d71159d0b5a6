//! Decodes Avro values in place, under the writer's schema. Each manifest reader pulls its fields from a [`Value`].

use std::ops::Range;

use bytes::Bytes;

use super::Decoded;
use super::schema::Schema;

const ENDS_EARLY: &str = "its Avro data ends early";

pub(super) struct Input {
    bytes: Bytes,
    position: usize,
    /// The addresses of the record schemas that were found to have their required fields.
    checked: Vec<usize>,
}

impl Input {
    pub(super) fn new(bytes: Bytes) -> Self {
        Self { bytes, position: 0, checked: Vec::new() }
    }

    pub(super) fn position(&self) -> usize {
        self.position
    }

    #[inline]
    pub(super) fn remaining(&self) -> usize {
        self.bytes.len() - self.position
    }

    pub(super) fn finish(self) -> Decoded<()> {
        if self.remaining() > 0 { Err("an Avro block is longer than its records".to_owned()) } else { Ok(()) }
    }

    /// Rejects a length or count that the remaining bytes cannot hold.
    #[inline]
    pub(super) fn bounded(&self, count: usize) -> Decoded<usize> {
        if count <= self.remaining() { Ok(count) } else { Err(ENDS_EARLY.to_owned()) }
    }

    #[inline]
    pub(super) fn take(&mut self, length: usize) -> Decoded<&[u8]> {
        self.position += self.bounded(length)?;
        Ok(&self.bytes[self.position - length..self.position])
    }

    #[inline]
    pub(super) fn shared(&mut self, length: usize) -> Decoded<Bytes> {
        self.take(length)?;
        Ok(self.bytes.slice(self.position - length..self.position))
    }

    #[inline]
    fn long(&mut self) -> Decoded<i64> {
        let (value, end) = long_at(&self.bytes, self.position).ok_or("an Avro number is cut off")?;
        self.position = end;
        Ok(value)
    }

    #[inline]
    pub(super) fn length(&mut self) -> Decoded<usize> {
        usize::try_from(self.long()?).map_err(|_| "an Avro length is negative".to_owned())
    }

    #[inline]
    pub(super) fn sized(&mut self) -> Decoded<Bytes> {
        let length = self.length()?;
        self.shared(length)
    }

    pub(super) fn items(&mut self, mut item: impl FnMut(&mut Self) -> Decoded<()>) -> Decoded<()> {
        loop {
            let count = self.long()?;
            if count == 0 {
                return Ok(());
            }
            if count < 0 {
                self.long()?;
            }
            for _ in 0..count.unsigned_abs() {
                let start = self.position;
                item(self)?;
                if self.position == start {
                    return Err("an Avro array has items that take no bytes".to_owned());
                }
            }
        }
    }
}

/// Returns the number, and where it ends.
#[inline(always)]
pub(crate) fn long_at(bytes: &[u8], mut at: usize) -> Option<(i64, usize)> {
    let mut zigzag = 0_u64;
    let mut shift = 0;
    while shift < 64 {
        let byte = *bytes.get(at)?;
        zigzag |= u64::from(byte & 0x7f) << shift;
        shift += 7;
        at += 1;
        if byte < 0x80 {
            return Some(((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64), at));
        }
    }
    None
}

#[inline(always)]
fn sized_at(bytes: &[u8], at: usize) -> Option<Range<usize>> {
    let (length, start) = long_at(bytes, at)?;
    Some(start..start.checked_add(length.try_into().ok()?).filter(|end| *end <= bytes.len())?)
}

/// Returns where the value that starts here ends. The most common types need no call.
#[inline(always)]
fn end_of(bytes: &[u8], mut at: usize, mut schema: &Schema) -> Option<usize> {
    if let Schema::Union(branches) = schema {
        let (branch, start) = long_at(bytes, at)?;
        schema = branches.get(branch as usize)?;
        at = start;
    }
    match schema {
        Schema::Null => Some(at),
        Schema::Long => Some(long_at(bytes, at)?.1),
        Schema::Bytes => Some(sized_at(bytes, at)?.end),
        other => end_of_other(bytes, at, other),
    }
}

fn end_of_other(bytes: &[u8], mut at: usize, schema: &Schema) -> Option<usize> {
    let after = |length: usize| at.checked_add(length).filter(|end| *end <= bytes.len());
    match schema {
        Schema::Boolean => after(1),
        Schema::Float => after(4),
        Schema::Double => after(8),
        Schema::Fixed(length) => after(*length),
        Schema::Record(fields) => fields.iter().try_fold(at, |at, (_, field)| end_of(bytes, at, field)),
        Schema::Array(item) | Schema::Map(item) => loop {
            let (count, start) = long_at(bytes, at)?;
            at = if count < 0 { long_at(bytes, start)?.1 } else { start };
            if count == 0 {
                return Some(at);
            }
            for _ in 0..count.unsigned_abs() {
                let value = if matches!(schema, Schema::Map(_)) { sized_at(bytes, at)?.end } else { at };
                at = end_of(bytes, value, item).filter(|end| *end > at)?;
            }
        },
        Schema::Null | Schema::Long | Schema::Bytes | Schema::Union(_) => end_of(bytes, at, schema),
    }
}

/// The next value of a record. Exactly one of its methods must consume it.
#[must_use]
pub(crate) struct Value<'a> {
    input: &'a mut Input,
    schema: &'a Schema,
}

impl<'a> Value<'a> {
    pub(super) fn new(input: &'a mut Input, schema: &'a Schema) -> Self {
        Self { input, schema }
    }

    #[inline(always)]
    fn branch(mut self) -> Decoded<Self> {
        if let Schema::Union(branches) = self.schema {
            self.schema = branches.get(self.input.length()?).ok_or("an Avro union has no such branch")?;
        }
        Ok(self)
    }

    #[cold]
    fn mismatch<T>(&self, expected: &str) -> Decoded<T> {
        let found = if matches!(self.schema, Schema::Null) { "null" } else { "another type" };
        Err(format!("an Avro field holds {found} instead of {expected}"))
    }

    #[inline]
    pub(crate) fn optional<T>(self, decode: impl FnOnce(Self) -> Decoded<T>) -> Decoded<Option<T>> {
        let value = self.branch()?;
        if matches!(value.schema, Schema::Null) { Ok(None) } else { decode(value).map(Some) }
    }

    #[inline]
    pub(crate) fn long(self) -> Decoded<i64> {
        let value = self.branch()?;
        match value.schema {
            Schema::Long => value.input.long(),
            _ => value.mismatch("a number"),
        }
    }

    #[inline]
    pub(crate) fn int(self) -> Decoded<i32> {
        i32::try_from(self.long()?).map_err(|_| "an Avro int is out of range".to_owned())
    }

    /// A number that cannot be negative.
    #[inline]
    pub(crate) fn count(self) -> Decoded<i64> {
        let count = self.long()?;
        if count >= 0 { Ok(count) } else { Err("a count or size is negative".to_owned()) }
    }

    pub(crate) fn boolean(self) -> Decoded<bool> {
        Ok(self.bytes()?.first() == Some(&1))
    }

    /// Returns the bytes of any primitive. Numbers are little-endian, with integers widened to 8 bytes.
    #[inline]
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
        if !value.input.checked.contains(&fields.as_ptr().addr()) {
            if let Some(missing) = required.iter().find(|required| fields.iter().all(|(name, _)| name != *required)) {
                return Err(format!("its records lack the field {missing}"));
            }
            value.input.checked.push(fields.as_ptr().addr());
        }
        fields.iter().try_for_each(|(name, schema)| visit(name, Value { input: value.input, schema }))
    }

    pub(crate) fn skip(self) -> Decoded<()> {
        self.input.position = end_of(&self.input.bytes, self.input.position, self.schema).ok_or(ENDS_EARLY)?;
        Ok(())
    }

    /// Skips a record, and returns where the bytes of one of its fields lie.
    pub(super) fn bytes_of_field(self, wanted: &str) -> Decoded<Range<usize>> {
        let value = self.branch()?;
        let Schema::Record(fields) = value.schema else { return value.mismatch("a record") };
        let mut found = None;
        for (name, schema) in fields.iter() {
            let field = Value { input: value.input, schema }.branch()?;
            if found.is_none() && name == wanted && matches!(field.schema, Schema::Bytes) {
                found = sized_at(&field.input.bytes, field.input.position);
            }
            field.skip()?;
        }
        found.ok_or_else(|| format!("its records lack the field {wanted}"))
    }
}
