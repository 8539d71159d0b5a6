//! Encodes and compresses the streams of an ORC stripe. Integers get the first version of ORC's run-length encoding.

use std::io::{self, Write};

use datafusion::arrow::array::BooleanBufferBuilder;
use orc_rust::proto::CompressionKind;

use crate::error::{Result, bail, error};
use crate::paimon::file_styles::FileCodec;

/// A stream is compressed in chunks of this size, which is Java's default.
pub(super) const CHUNK_BYTES: usize = 256 << 10;
const MIN_RUN: usize = 3;
const MAX_RUN: usize = 130;
const MAX_LITERALS: usize = 128;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Compressor {
    None,
    Zlib,
    Snappy,
    Zstd { level: i32 },
}

impl Compressor {
    pub(super) fn new(codec: FileCodec, zstd_level: i32) -> Result<Self> {
        Ok(match codec {
            FileCodec::None => Self::None,
            FileCodec::Deflate => Self::Zlib,
            FileCodec::Snappy => Self::Snappy,
            FileCodec::Zstd => Self::Zstd { level: zstd_level },
            FileCodec::Lz4 | FileCodec::Other => bail!(Engine, "ORC cannot be written with compression {codec:?}"),
        })
    }

    pub(super) fn kind(self) -> CompressionKind {
        match self {
            Self::None => CompressionKind::None,
            Self::Zlib => CompressionKind::Zlib,
            Self::Snappy => CompressionKind::Snappy,
            Self::Zstd { .. } => CompressionKind::Zstd,
        }
    }

    /// Appends the bytes in chunks, each with a header that has its length and whether it stayed uncompressed.
    pub(super) fn append(self, output: &mut Vec<u8>, bytes: &[u8]) -> Result<()> {
        if self == Self::None {
            output.extend_from_slice(bytes);
            return Ok(());
        }
        for chunk in bytes.chunks(CHUNK_BYTES) {
            let compressed = self
                .compress(chunk)
                .map_err(|cause| error!(Engine, source: cause, "cannot compress an ORC stream: {cause}"))?;
            let is_original = compressed.len() >= chunk.len();
            let body = if is_original { chunk } else { &compressed };
            let header = (body.len() << 1) | usize::from(is_original);
            output.extend_from_slice(&header.to_le_bytes()[..3]);
            output.extend_from_slice(body);
        }
        Ok(())
    }

    fn compress(self, chunk: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::None => Ok(chunk.to_vec()),
            Self::Zlib => {
                let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::default());
                encoder.write_all(chunk)?;
                encoder.finish()
            }
            Self::Snappy => Ok(snap::raw::Encoder::new().compress_vec(chunk)?),
            Self::Zstd { level } => {
                // ORC has no checksum of its own.
                let mut compressor = zstd::bulk::Compressor::new(level)?;
                compressor.include_checksum(true)?;
                compressor.compress(chunk)
            }
        }
    }
}

/// The bytes of one stream of the open stripe.
#[derive(Default)]
pub(super) struct Stream {
    compressed: Vec<u8>,
    /// What follows the compressed chunks.
    pub plain: Vec<u8>,
}

impl Stream {
    pub(super) fn size(&self) -> usize {
        self.compressed.len() + self.plain.len()
    }

    /// Compresses the chunks that are complete, so that the stream's size tells how large the file gets.
    pub(super) fn compress_full_chunks(&mut self, compressor: Compressor) -> Result<()> {
        let full = self.plain.len() / CHUNK_BYTES * CHUNK_BYTES;
        compressor.append(&mut self.compressed, &self.plain[..full])?;
        self.plain.drain(..full);
        Ok(())
    }

    /// Returns the stream as it is stored, and starts it anew.
    pub(super) fn finish(&mut self, compressor: Compressor) -> Result<Vec<u8>> {
        let Self { mut compressed, plain } = std::mem::take(self);
        compressor.append(&mut compressed, &plain)?;
        Ok(compressed)
    }

    pub(super) fn push_signed(&mut self, values: &[i64]) {
        self.push_integers(values, |value| zigzag(value.into()));
    }

    pub(super) fn push_unsigned(&mut self, values: &[i64]) {
        self.push_integers(values, |value| value as u128);
    }

    pub(super) fn push_decimal(&mut self, value: i128) {
        push_varint(&mut self.plain, zigzag(value));
    }

    fn push_integers(&mut self, values: &[i64], unsigned: impl Fn(i64) -> u128) {
        // Not every reader takes a step of -128.
        let step = |a: i64, b: i64| i8::try_from(b.checked_sub(a)?).ok().filter(|step| *step != i8::MIN);
        for (group, step) in groups(values, step) {
            if let Some(step) = step {
                self.plain.extend([(group.len() - MIN_RUN) as u8, step as u8]);
                push_varint(&mut self.plain, unsigned(group[0]));
            } else {
                self.plain.push((group.len() as u8).wrapping_neg());
                for value in group {
                    push_varint(&mut self.plain, unsigned(*value));
                }
            }
        }
    }

    pub(super) fn push_bytes(&mut self, values: &[u8]) {
        for (group, step) in groups(values, |a, b| (a == b).then_some(0)) {
            if step.is_some() {
                self.plain.extend([(group.len() - MIN_RUN) as u8, group[0]]);
            } else {
                self.plain.push((group.len() as u8).wrapping_neg());
                self.plain.extend_from_slice(group);
            }
        }
    }

    /// Takes all bits of a stripe at once, because only the last byte may be padded.
    pub(super) fn push_bits(&mut self, bits: &mut BooleanBufferBuilder) {
        let bytes: Vec<u8> = bits.finish().values().iter().map(|byte| byte.reverse_bits()).collect();
        self.push_bytes(&bytes);
    }
}

/// A decimal's varint can be longer than those of Protocol Buffers.
fn push_varint(bytes: &mut Vec<u8>, mut value: u128) {
    while value >= 0x80 {
        bytes.push(value as u8 | 0x80);
        value >>= 7;
    }
    bytes.push(value as u8);
}

fn zigzag(value: i128) -> u128 {
    ((value << 1) ^ (value >> 127)) as u128
}

/// Splits values into runs, which come with the step between their values, and the groups of literals between them.
fn groups<T: Copy>(mut values: &[T], step: impl Fn(T, T) -> Option<i8>) -> impl Iterator<Item = (&[T], Option<i8>)> {
    std::iter::from_fn(move || {
        let step_of_run = |values: &[T]| match values {
            [a, b, c, ..] => step(*a, *b).filter(|first| step(*b, *c) == Some(*first)),
            _ => None,
        };
        let run_step = step_of_run(values);
        let length = match run_step {
            Some(_) => {
                1 + values.windows(2).take(MAX_RUN - 1).take_while(|pair| step(pair[0], pair[1]) == run_step).count()
            }
            None => {
                let limit = values.len().min(MAX_LITERALS);
                (1..limit).find(|start| step_of_run(&values[*start..]).is_some()).unwrap_or(limit)
            }
        };
        let (group, rest) = values.split_at(length);
        values = rest;
        (length > 0).then_some((group, run_step))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn encoded(push: impl FnOnce(&mut Stream)) -> Vec<u8> {
        let mut stream = Stream::default();
        push(&mut stream);
        stream.plain
    }

    #[test]
    fn runs_and_literals_are_those_of_the_specification() {
        assert_eq!(encoded(|stream| stream.push_bytes(&[0; 100])), [0x61, 0x00]);
        assert_eq!(encoded(|stream| stream.push_bytes(&[0x44, 0x45])), [0xfe, 0x44, 0x45]);
        assert_eq!(encoded(|stream| stream.push_unsigned(&[7; 100])), [0x61, 0x00, 0x07]);
        let falling: Vec<i64> = (1..=100).rev().collect();
        assert_eq!(encoded(|stream| stream.push_unsigned(&falling)), [0x61, 0xff, 0x64]);
        assert_eq!(encoded(|stream| stream.push_unsigned(&[2, 3, 6, 7, 11])), [0xfb, 2, 3, 6, 7, 11]);
    }
}
