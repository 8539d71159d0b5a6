//! Reads and writes a `bloom-filter` index: the number of hash functions, big-endian, and then the bits.

use twox_hash::XxHash64;

use super::value::Value;

/// No rate of false positives that a double can hold needs more.
const MAX_HASHES: u32 = 2048;

/// A filter that is being built owns its bits, and one that is read borrows them.
pub(super) struct BloomFilter<Bits> {
    hashes: u32,
    bits: Bits,
}

impl BloomFilter<Vec<u8>> {
    pub(super) fn new(bytes: usize, hashes: u32) -> Self {
        Self { hashes, bits: vec![0; bytes] }
    }

    pub(super) fn add(&mut self, value: Value) {
        for bit in positions(value, self.hashes, self.bits.len()) {
            self.bits[bit / 8] |= 1 << (bit % 8);
        }
    }

    pub(super) fn finish(self) -> Vec<u8> {
        [&self.hashes.to_be_bytes()[..], &self.bits].concat()
    }
}

impl<'a> BloomFilter<&'a [u8]> {
    /// Returns `None` if the bytes are not a filter.
    pub(super) fn parse(bytes: &'a [u8]) -> Option<Self> {
        let (hashes, bits) = bytes.split_first_chunk()?;
        let hashes = u32::from_be_bytes(*hashes);
        ((1..=MAX_HASHES).contains(&hashes) && !bits.is_empty()).then_some(Self { hashes, bits })
    }

    pub(super) fn may_contain(&self, value: Value) -> bool {
        positions(value, self.hashes, self.bits.len()).all(|bit| self.bits[bit / 8] & (1 << (bit % 8)) != 0)
    }
}

/// Returns the bits that stand for a value, by double hashing with the two halves of one hash.
fn positions(value: Value, hashes: u32, bytes: usize) -> impl Iterator<Item = usize> + use<> {
    let hash = match value {
        Value::Number(number) => wang_hash(number),
        Value::Bytes(bytes) => XxHash64::oneshot(0, bytes) as i64,
    };
    let low = hash as i32;
    let high = (hash >> 32) as i32;
    (1..=hashes as i32).map(move |round| {
        let combined = low.wrapping_add(round.wrapping_mul(high));
        (if combined < 0 { !combined } else { combined }) as usize % (bytes * 8)
    })
}

/// Thomas Wang's 64-bit mix. Java's right shifts keep the sign here, unlike the original's.
fn wang_hash(number: i64) -> i64 {
    let mut hash = (!number).wrapping_add(number << 21);
    for (shift, factor) in [(24, 265), (14, 21), (28, (1 << 31) + 1)] {
        hash = (hash ^ (hash >> shift)).wrapping_mul(factor);
    }
    hash
}
