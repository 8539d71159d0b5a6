//! Walks Parquet's Thrift metadata. `footer` uses it to check the shape of a footer or offset index, because the
//! `parquet` crate allocates whatever some counts say and recurses as deep as a schema nests, and either would end the
//! process. `checksum` uses it to put a checksum into a page header, which that crate cannot do.

/// A list or a map takes two levels of a Parquet schema.
const MAX_SCHEMA_DEPTH: usize = 100;
const MAX_STRUCT_DEPTH: usize = 16;

const TRUNCATED: &str = "its metadata ends early";
const I32: u8 = 5;
const LIST: u8 = 9;
const STRUCT: u8 = 12;
/// The ids of `FileMetaData.schema` and `SchemaElement.num_children`.
const SCHEMA: i64 = 2;
const CHILDREN: i64 = 5;
/// Starts an `i32` field whose id is one above the last.
const NEXT_I32: u8 = 0x10 | I32;
const DICTIONARY_PAGE: i64 = 2;

type ThriftResult<T> = Result<T, &'static str>;

pub(super) fn check_struct(bytes: &[u8]) -> ThriftResult<()> {
    CompactReader(bytes).skip(STRUCT, 0)
}

pub(super) fn check_footer(bytes: &[u8]) -> ThriftResult<()> {
    CompactReader(bytes)
        .fields(|input, id, kind| if (id, kind) == (SCHEMA, LIST) { input.schema() } else { input.skip(kind, 1) })
}

/// The start of a page header, up to where its checksum belongs.
pub(super) struct PageHeader {
    pub length: usize,
    pub is_dictionary: bool,
    pub data_length: usize,
    /// Where the first field after the page's type and its two sizes starts.
    sizes_end: usize,
}

impl PageHeader {
    /// Parses a header that has no checksum, as the `parquet` crate writes it.
    pub(super) fn parse(bytes: &[u8]) -> ThriftResult<Self> {
        let mut input = CompactReader(bytes);
        let mut next =
            || if input.byte()? == NEXT_I32 { input.signed() } else { Err("a page header has other fields") };
        let kind = next()?;
        let _uncompressed_length = next()?;
        let data_length = next()?;
        let sizes_end = bytes.len() - input.0.len();
        if input.0.first().is_none_or(|field| field >> 4 < 2) {
            return Err("a page header has a checksum already");
        }
        input.skip(STRUCT, 0)?;
        let data_length = usize::try_from(data_length).map_err(|_| TRUNCATED)?;
        Ok(Self { length: bytes.len() - input.0.len(), is_dictionary: kind == DICTIONARY_PAGE, data_length, sizes_end })
    }

    /// Writes the header, which `bytes` start with, with a checksum as its fourth field.
    pub(super) fn write_with_checksum(&self, bytes: &[u8], checksum: u32, out: &mut Vec<u8>) {
        out.extend(&bytes[..self.sizes_end]);
        out.push(NEXT_I32);
        let mut zigzag = (checksum << 1) ^ ((checksum as i32 >> 31) as u32);
        while zigzag >= 0x80 {
            out.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        out.push(zigzag as u8);
        // A field's id is written as its distance from the one before.
        out.push(bytes[self.sizes_end] - 0x10);
        out.extend(&bytes[self.sizes_end + 1..self.length]);
    }
}

/// Reads Thrift's compact protocol.
struct CompactReader<'a>(&'a [u8]);

impl CompactReader<'_> {
    fn take(&mut self, length: u64) -> ThriftResult<&[u8]> {
        usize::try_from(length).ok().and_then(|length| self.0.split_off(..length)).ok_or(TRUNCATED)
    }

    fn byte(&mut self) -> ThriftResult<u8> {
        self.0.split_off_first().copied().ok_or(TRUNCATED)
    }

    fn unsigned(&mut self) -> ThriftResult<u64> {
        let mut value = 0;
        for shift in (0..64).step_by(7) {
            let byte = self.byte()?;
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Ok(value);
            }
        }
        Err("its metadata has a number without end")
    }

    fn signed(&mut self) -> ThriftResult<i64> {
        self.unsigned().map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Returns the count and the type of the items.
    fn list(&mut self) -> ThriftResult<(u64, u8)> {
        let header = self.byte()?;
        Ok((if header >> 4 == 15 { self.unsigned()? } else { (header >> 4).into() }, header & 15))
    }

    /// Calls `visit` with the id and type of each non-boolean field of a struct. It has to consume the value.
    fn fields(&mut self, mut visit: impl FnMut(&mut Self, i64, u8) -> ThriftResult<()>) -> ThriftResult<()> {
        let mut id = 0_i64;
        while let header @ 1.. = self.byte()? {
            id = if header >> 4 == 0 { self.signed()? } else { id.saturating_add((header >> 4).into()) };
            // A boolean field's value is its type.
            if !matches!(header & 15, 1 | 2) {
                visit(self, id, header & 15)?;
            }
        }
        Ok(())
    }

    /// Skips one value. Every value takes at least a byte, so no count outlasts the input.
    fn skip(&mut self, kind: u8, depth: usize) -> ThriftResult<()> {
        match kind {
            _ if depth > MAX_STRUCT_DEPTH => Err("its metadata nests too deep"),
            1..=3 => self.byte().map(drop),
            4..=6 => self.unsigned().map(drop),
            7 => self.take(8).map(drop),
            8 => self.unsigned().and_then(|length| self.take(length).map(drop)),
            LIST | 10 => self.list().and_then(|(count, item)| (0..count).try_for_each(|_| self.skip(item, depth + 1))),
            STRUCT => self.fields(|input, _, kind| input.skip(kind, depth + 1)),
            _ => Err("its metadata has a value of an unknown type"),
        }
    }

    /// Checks the list of schema elements, which come depth first, each with the number of its children.
    fn schema(&mut self) -> ThriftResult<()> {
        let (count, _) = self.list()?;
        // For each group that is still open, how many of its children are yet to come.
        let mut open: Vec<i64> = Vec::new();
        for _ in 0..count {
            let mut children = 0;
            self.fields(|input, id, kind| match (id, kind) {
                (CHILDREN, I32) => input.signed().map(|found| children = found),
                _ => input.skip(kind, 3),
            })?;
            if children < 0 || children as u64 > count {
                return Err("its schema claims more columns than it has");
            }
            if let Some(left) = open.last_mut() {
                *left -= 1;
            }
            open.push(children);
            if open.len() > MAX_SCHEMA_DEPTH {
                return Err("its schema nests past the limit of 100 levels");
            }
            while open.pop_if(|left| *left == 0).is_some() {}
        }
        Ok(())
    }
}
