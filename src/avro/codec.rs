//! Compresses and decompresses the blocks of an Avro container, for `encode` and `container`.

use std::cell::RefCell;
use std::io::{self, Read, Write};

use bytes::Bytes;
use zstd::bulk::Decompressor;

/// Writers cut blocks near 64 KiB, so only damage reaches this.
const MAX_BLOCK_BYTES: usize = 64 << 20;
const TYPICAL_BLOCK_BYTES: usize = 80 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum Codec {
    Null,
    Deflate,
    Snappy,
    Zstandard,
}

impl Codec {
    /// Takes Avro's names and the ones that table options use.
    pub(crate) fn from_name(name: &str) -> Option<Self> {
        match name.to_ascii_lowercase().as_str() {
            "null" | "none" | "uncompressed" => Some(Self::Null),
            "deflate" | "gzip" => Some(Self::Deflate),
            "snappy" => Some(Self::Snappy),
            "zstandard" | "zstd" => Some(Self::Zstandard),
            _ => None,
        }
    }

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Null => "null",
            Self::Deflate => "deflate",
            Self::Snappy => "snappy",
            Self::Zstandard => "zstandard",
        }
    }

    pub(super) fn compress(self, block: &[u8]) -> io::Result<Vec<u8>> {
        match self {
            Self::Null => Ok(block.to_vec()),
            Self::Deflate => {
                let mut encoder = flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
                encoder.write_all(block)?;
                encoder.finish()
            }
            Self::Snappy => {
                let mut compressed = snap::raw::Encoder::new().compress_vec(block)?;
                compressed.extend(crc32fast::hash(block).to_be_bytes());
                Ok(compressed)
            }
            Self::Zstandard => {
                let mut compressor = zstd::bulk::Compressor::new(1)?;
                compressor.include_checksum(true)?;
                compressor.compress(block)
            }
        }
    }

    pub(crate) fn decompress(self, block: Bytes) -> io::Result<Bytes> {
        match self {
            Self::Null => Ok(block),
            Self::Deflate => read_bounded(flate2::bufread::DeflateDecoder::new(&block[..])),
            Self::Zstandard => match decompress_typical_zstandard(&block) {
                Some(plain) => Ok(plain.into_boxed_slice().into()),
                None => read_bounded(zstd::Decoder::with_buffer(&block[..])?),
            },
            Self::Snappy => {
                let (body, checksum) = block.split_last_chunk().ok_or(io::ErrorKind::UnexpectedEof)?;
                if snap::raw::decompress_len(body)? > MAX_BLOCK_BYTES {
                    return Err(too_large());
                }
                let plain = snap::raw::Decoder::new().decompress_vec(body)?;
                if crc32fast::hash(&plain) != u32::from_be_bytes(*checksum) {
                    return Err(io::Error::other("its checksum does not match"));
                }
                Ok(plain.into())
            }
        }
    }
}

/// Setting up a decoder costs about as much as decoding a block, so each thread keeps one.
fn decompress_typical_zstandard(block: &[u8]) -> Option<Vec<u8>> {
    thread_local!(static DECODER: RefCell<Option<Decompressor<'static>>> = RefCell::new(Decompressor::new().ok()));
    let mut plain = Vec::with_capacity(TYPICAL_BLOCK_BYTES);
    DECODER.with_borrow_mut(|decoder| decoder.as_mut()?.decompress_to_buffer(block, &mut plain).ok())?;
    Some(plain)
}

fn read_bounded(reader: impl Read) -> io::Result<Bytes> {
    let mut plain = Vec::with_capacity(TYPICAL_BLOCK_BYTES);
    if reader.take(MAX_BLOCK_BYTES as u64 + 1).read_to_end(&mut plain)? > MAX_BLOCK_BYTES {
        return Err(too_large());
    }
    Ok(plain.into_boxed_slice().into())
}

fn too_large() -> io::Error {
    io::Error::other(format!("it expands past the limit of {} MiB", MAX_BLOCK_BYTES >> 20))
}
