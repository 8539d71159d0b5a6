//! Stores the blocks of a `lookup_file`: in memory or in DataFusion's temporary folder, as they are or compressed.

use std::borrow::Cow;
use std::cell::RefCell;
use std::fs::File;
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::sync::Arc;

use datafusion::execution::SpillFile;
use datafusion::execution::disk_manager::DiskManager;
use parking_lot::Mutex;
use zstd::bulk::{Compressor, Decompressor};

use crate::error::{Error, Result, bail, error};

/// The size that a block should have. Each search decodes a whole one, and a disk reads no less than a page.
pub(super) const BLOCK_BYTES: usize = 4096;
/// This many bytes on disk count as one in the cache, whose size thereby bounds the disk space too.
const DISK_BYTES_PER_CACHE_BYTE: usize = 32;

/// Where blocks are kept.
#[derive(Clone, Copy)]
pub(super) enum Medium<'a> {
    /// The quickest to build and to read, for a commit that waits on it.
    Disk(&'a Arc<DiskManager>),
    CompressedDisk(&'a Arc<DiskManager>),
    CompressedMemory,
}

enum Storage {
    Memory(Vec<u8>),
    Disk { file: Mutex<File>, max_bytes: u64, _owner: Arc<dyn SpillFile> },
}

pub(super) struct Block {
    pub bytes: Vec<u8>,
    /// How many records it has, if they are all of one length. Otherwise one.
    pub equal_records: u16,
}

pub(super) struct Blocks {
    storage: Storage,
    is_compressed: bool,
    /// Where each block starts, and then where the last one ends.
    offsets: Vec<u64>,
}

fn failure(cause: impl Into<io::Error>) -> Error {
    let cause = cause.into();
    error!(Storage, source: cause, "cannot use a lookup file in the temporary folder: {cause}")
}

impl Blocks {
    /// Returns `None` if they belong on a disk, and the session has no local temporary folder.
    pub(super) fn create(medium: Medium) -> Result<Option<Self>> {
        let storage = match medium {
            Medium::CompressedMemory => Storage::Memory(Vec::new()),
            Medium::Disk(disks) | Medium::CompressedDisk(disks) => {
                if !disks.tmp_files_enabled() {
                    return Ok(None);
                }
                let owner = disks.create_tmp_file("looking up Paimon keys")?;
                let Some(path) = owner.path() else { return Ok(None) };
                let file = Mutex::new(File::options().read(true).write(true).open(path).map_err(failure)?);
                Storage::Disk { file, max_bytes: disks.max_temp_directory_size(), _owner: owner }
            }
        };
        Ok(Some(Self { storage, is_compressed: !matches!(medium, Medium::Disk(_)), offsets: vec![0] }))
    }

    /// Returns what they count for in the cache.
    pub(super) fn weight(&self) -> usize {
        let stored = match &self.storage {
            Storage::Memory(bytes) => bytes.capacity(),
            Storage::Disk { .. } => self.end() as usize / DISK_BYTES_PER_CACHE_BYTE,
        };
        stored + size_of_val(&self.offsets[..])
    }

    fn end(&self) -> u64 {
        self.offsets.last().copied().unwrap_or_default()
    }

    pub(super) fn append(&mut self, blocks: &[Block]) -> Result<()> {
        let start = self.end();
        let mut zstd = self.is_compressed.then(|| Compressor::new(1)).transpose().map_err(failure)?;
        let mut stored = Vec::new();
        for block in blocks {
            match &mut zstd {
                Some(zstd) => stored.extend(compress(block, zstd).map_err(failure)?),
                None => stored.extend(&block.bytes),
            }
            self.offsets.push(start + stored.len() as u64);
        }
        match &mut self.storage {
            Storage::Memory(bytes) => bytes.extend(stored),
            Storage::Disk { max_bytes, .. } if start + stored.len() as u64 > *max_bytes => {
                bail!(Storage, "the temporary folder's disk limit is reached; raise it")
            }
            Storage::Disk { file, .. } => file.get_mut().write_all(&stored).map_err(failure)?,
        }
        Ok(())
    }

    /// Frees the room that was reserved for further blocks.
    pub(super) fn finish(&mut self) {
        if let Storage::Memory(bytes) = &mut self.storage {
            bytes.shrink_to_fit();
        }
    }

    pub(super) fn read(&self, block: usize) -> Result<Vec<u8>> {
        let (start, end) = (self.offsets[block], self.offsets[block + 1]);
        let stored = match &self.storage {
            Storage::Memory(bytes) => Cow::Borrowed(&bytes[start as usize..end as usize]),
            Storage::Disk { file, .. } => {
                let mut stored = vec![0; (end - start) as usize];
                let mut file = file.lock();
                file.seek(SeekFrom::Start(start)).and_then(|_| file.read_exact(&mut stored)).map_err(failure)?;
                Cow::Owned(stored)
            }
        };
        if self.is_compressed { decompress(&stored).map_err(failure) } else { Ok(stored.into_owned()) }
    }
}

/// Returns the first byte of each of `rows` equal parts, then the second byte of each, and so on.
fn transpose(bytes: &[u8], rows: usize) -> Vec<u8> {
    let width = bytes.len() / rows;
    let mut transposed = vec![0; bytes.len()];
    for (column, target) in transposed.chunks_exact_mut(rows).enumerate() {
        target.iter_mut().zip(bytes.chunks_exact(width)).for_each(|(byte, row)| *byte = row[column]);
    }
    transposed
}

/// The bytes at one place in the records are alike, so they compress better side by side.
fn compress(block: &Block, zstd: &mut Compressor) -> io::Result<Vec<u8>> {
    let frame = match block.equal_records {
        1 => zstd.compress(&block.bytes)?,
        records => zstd.compress(&transpose(&block.bytes, records.into()))?,
    };
    Ok([&block.equal_records.to_le_bytes()[..], &frame].concat())
}

fn decompress(stored: &[u8]) -> io::Result<Vec<u8>> {
    // Setting up a decoder costs more than decoding a block, so each thread keeps one.
    thread_local!(static DECODER: RefCell<Decompressor<'static>> = RefCell::default());
    let (records, frame) = stored.split_first_chunk().ok_or(io::ErrorKind::InvalidData)?;
    let length = zstd::zstd_safe::get_frame_content_size(frame).ok().flatten().ok_or(io::ErrorKind::InvalidData)?;
    let bytes = DECODER.with_borrow_mut(|decoder| decoder.decompress(frame, length as usize))?;
    match usize::from(u16::from_le_bytes(*records)) {
        1 => Ok(bytes),
        records if bytes.is_empty() || !bytes.len().is_multiple_of(records) => Err(io::ErrorKind::InvalidData.into()),
        records => Ok(transpose(&bytes, bytes.len() / records)),
    }
}
