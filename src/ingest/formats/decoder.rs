//! Defines what the decoders of the text formats have in common. `csv` and `json` implement it, and `input` calls it.

use crate::error::Result;
use crate::ingest::chunk::Chunk;

pub(in crate::ingest) const MAX_RECORD_BYTES: usize = 16 << 20;
pub(super) const NOT_UTF8: &str = "it is not UTF-8; save the file in that encoding";

/// Whether more bytes may follow those that a decoder is given.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::ingest) enum InputState {
    Open,
    Ended,
}

pub(in crate::ingest) trait Decoder {
    /// Adds the complete records at the start of `bytes` to the chunk, and returns how many bytes they took.
    fn decode(&mut self, bytes: &[u8], state: InputState, chunk: &mut Chunk) -> Result<usize>;

    /// Returns the line that the next record starts on.
    fn line(&self) -> u64;
}
