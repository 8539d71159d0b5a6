//! Unites Apache DataSketches with the parameters that Java Paimon uses. `unions` calls it. Each function returns `None`
//! for bytes that are not a sketch.

use std::panic::catch_unwind;

use datasketches::hll::{HllSketch, HllType, HllUnion};
use datasketches::theta::{CompactThetaSketch, ThetaUnionBuilder};

/// Returns the union as a compact `HLL_4` sketch that is no more precise than `input`.
pub(super) fn unite_hll(state: &[u8], input: &[u8]) -> Option<Vec<u8>> {
    // The crate takes a sketch's counters on trust, and asserts on some that contradict its registers.
    let unite = || {
        let state = read_hll(state)?;
        let input = read_hll(input)?;
        let mut union = HllUnion::new(input.lg_config_k()).ok()?;
        union.update(&input);
        union.update(&state);
        Some(union.serialize(HllType::Hll4))
    };
    catch_unwind(unite).ok()?
}

fn read_hll(bytes: &[u8]) -> Option<HllSketch> {
    /// The header's byte for the smallest register, or for the length of a short list.
    const STATE_BYTE: usize = 6;
    const MAX_REGISTER: u8 = 63;
    if *bytes.get(STATE_BYTE)? > MAX_REGISTER {
        return None;
    }
    HllSketch::deserialize(bytes).ok()
}

/// Returns the union as a compact sketch of at most 4,096 ordered hashes.
pub(super) fn unite_theta<'a>(sketches: impl IntoIterator<Item = &'a [u8]>) -> Option<Vec<u8>> {
    const LG_NOMINAL_ENTRIES: u8 = 12;
    let mut union = ThetaUnionBuilder::default().lg_k(LG_NOMINAL_ENTRIES).build().ok()?;
    for bytes in sketches {
        union.update(&CompactThetaSketch::deserialize(bytes).ok()?).ok()?;
    }
    let is_ordered = true;
    Some(union.serialize(is_ordered))
}
