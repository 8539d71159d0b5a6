//! Writing a container.

use super::{Codec, MAGIC};
use crate::error::{Result, error};

const BLOCK_BYTES: usize = 64 << 10;

/// Appends values in the order of a schema that the caller keeps to.
#[derive(Default)]
pub(crate) struct Encoder(Vec<u8>);

impl Encoder {
    pub(crate) fn long(&mut self, value: impl Into<i64>) {
        let value = value.into();
        let mut zigzag = ((value << 1) ^ (value >> 63)) as u64;
        while zigzag >= 0x80 {
            self.0.push(zigzag as u8 | 0x80);
            zigzag >>= 7;
        }
        self.0.push(zigzag as u8);
    }

    /// A boolean, a float or a fixed value: bytes with no length.
    pub(crate) fn raw(&mut self, bytes: &[u8]) {
        self.0.extend_from_slice(bytes);
    }

    pub(crate) fn bytes(&mut self, value: impl AsRef<[u8]>) {
        self.long(value.as_ref().len() as i64);
        self.raw(value.as_ref());
    }

    /// A union of null and one other type, in that order.
    pub(crate) fn optional<T>(&mut self, value: Option<T>, encode: impl FnOnce(&mut Self, T)) {
        self.long(value.is_some());
        if let Some(value) = value {
            encode(self, value);
        }
    }

    pub(crate) fn array<T>(
        &mut self,
        items: impl IntoIterator<Item = T, IntoIter: Clone>,
        mut encode: impl FnMut(&mut Self, T),
    ) {
        let items = items.into_iter();
        let count = items.clone().count();
        if count > 0 {
            self.long(count as i64);
            items.for_each(|item| encode(self, item));
        }
        self.long(0);
    }
}

pub(crate) struct ContainerWriter {
    file: Encoder,
    block: Encoder,
    block_records: i64,
    codec: Codec,
    sync: [u8; 16],
}

impl ContainerWriter {
    pub(crate) fn new(schema: &str, codec: Codec, metadata: &[(&str, String)]) -> Self {
        let sync = rand::random();
        let mut file = Encoder::default();
        file.raw(MAGIC);
        let own = [("avro.schema", schema), ("avro.codec", codec.name())];
        file.array(
            own.into_iter().chain(metadata.iter().map(|(key, value)| (*key, value.as_str()))),
            |file, (key, value)| {
                file.bytes(key);
                file.bytes(value);
            },
        );
        let mut writer = Self { file, block: Encoder::default(), block_records: 0, codec, sync };
        writer.file.raw(&writer.sync);
        writer
    }

    pub(crate) fn append(&mut self, encode: impl FnOnce(&mut Encoder)) -> Result<()> {
        encode(&mut self.block);
        self.block_records += 1;
        if self.block.0.len() >= BLOCK_BYTES { self.flush() } else { Ok(()) }
    }

    /// The size of the blocks written so far.
    pub(crate) fn size(&self) -> usize {
        self.file.0.len()
    }

    pub(crate) fn finish(mut self) -> Result<Vec<u8>> {
        self.flush()?;
        Ok(self.file.0)
    }

    fn flush(&mut self) -> Result<()> {
        if self.block_records > 0 {
            self.file.long(std::mem::take(&mut self.block_records));
            self.file.bytes(
                self.codec
                    .compress(&self.block.0)
                    .map_err(|cause| error!(Engine, "cannot compress a manifest: {cause}"))?,
            );
            self.file.raw(&self.sync);
            self.block.0.clear();
        }
        Ok(())
    }
}
