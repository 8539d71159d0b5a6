//! Reads and writes the bytes of Java's `Roaring64Bitmap`, which `rbm64` columns hold. `unions` calls it.
//!
//! This is not Roaring's portable 64-bit format, so the `roaring` crate cannot read it. The high 48 bits of the values
//! are the keys of an adaptive radix tree, whose nodes are stored parents first. Each leaf points to a container of low
//! 16 bits in the table that follows the tree. Numbers are little-endian.

use std::collections::BTreeMap;

use bytes::{Buf, BufMut};
use roaring::RoaringBitmap;

const KEY_BYTES: usize = 6;
type Key = [u8; KEY_BYTES];

/// The kinds of node. An inner node is named after how many children it can have.
const NODE_4: u8 = 0;
const NODE_16: u8 = 1;
const NODE_48: u8 = 2;
const NODE_256: u8 = 3;
const LEAF: u8 = 4;
/// Marks a byte without a child in a node of 48.
const NO_CHILD: u8 = 0xff;

/// The kinds of container.
const RUNS: u8 = 0;
const BITS: u8 = 1;
const ARRAY: u8 = 2;
const BITS_BYTES: usize = 8192;
/// Starts each row of the table of containers.
const NOT_TRIMMED: u8 = 0xfe;

/// The low 16 bits of the values, by their high bits. No container is empty.
#[derive(Default)]
pub(super) struct Bitmap64(BTreeMap<Key, RoaringBitmap>);

impl Bitmap64 {
    pub(super) fn add_all(&mut self, other: Self) {
        for (key, container) in other.0 {
            *self.0.entry(key).or_default() |= container;
        }
    }

    /// Returns `None` unless the bytes are exactly one bitmap.
    pub(super) fn deserialize(mut bytes: &[u8]) -> Option<Self> {
        let input = &mut bytes;
        let mut bitmap = Self::default();
        if read_flag(input)? {
            let _key_count = input.try_get_u64_le().ok()?;
            let mut leaves = Vec::new();
            read_node(input, &[], &mut leaves)?;
            let mut containers = read_containers(input)?;
            for (key, address) in leaves {
                let container = containers.remove(&address)?;
                if !container.is_empty() {
                    bitmap.0.insert(key, container);
                }
            }
        }
        input.is_empty().then_some(bitmap)
    }

    /// Equal sets give equal bytes.
    pub(super) fn serialize(&self) -> Vec<u8> {
        if self.0.is_empty() {
            return vec![0];
        }
        let count = self.0.len();
        let mut output = vec![1];
        output.put_u64_le(count as u64);
        write_node(&mut output, &self.0.keys().copied().zip(0..).collect::<Vec<_>>(), 0);

        // The table has one row. It ends with the number of containers, and the row and column of the last one.
        output.put_u32_le(1);
        output.put_u8(NOT_TRIMMED);
        output.put_u32_le(count as u32);
        for container in self.0.values() {
            output.put_u8(1);
            write_container(&mut output, container);
        }
        output.put_u64_le(count as u64);
        output.put_u32_le(0);
        output.put_u32_le(count as u32 - 1);
        output
    }
}

fn read_flag(input: &mut &[u8]) -> Option<bool> {
    match input.try_get_u8().ok()? {
        flag @ (0 | 1) => Some(flag == 1),
        _ => None,
    }
}

/// Java packs a node's bytes into big-endian words, and stores those as little-endian. This converts either way.
fn swap_words(bytes: &[u8]) -> Vec<u8> {
    bytes.chunks(8).flat_map(|word| word.iter().rev()).copied().collect()
}

/// Adds the key and the container's address of each leaf at or below the next node. `path` is how their keys start.
fn read_node(input: &mut &[u8], path: &[u8], leaves: &mut Vec<(Key, u64)>) -> Option<()> {
    let kind = input.try_get_u8().ok()?;
    let count = usize::from(input.try_get_u16_le().ok()?);
    let prefix_length = input.try_get_u8().ok()?;
    let prefix = input.split_off(..usize::from(prefix_length))?;
    let branches: Vec<u8> = match kind {
        LEAF => {
            let key: Key = input.split_off(..KEY_BYTES)?.try_into().ok()?;
            leaves.push((key, input.try_get_u64_le().ok()?));
            return key.starts_with(path).then_some(());
        }
        NODE_4 => swap_words(input.split_off(..4)?).get(..count)?.to_vec(),
        NODE_16 => swap_words(input.split_off(..16)?).get(..count)?.to_vec(),
        NODE_48 => {
            let slots = swap_words(input.split_off(..256)?);
            (0..=u8::MAX).filter(|byte| slots[usize::from(*byte)] != NO_CHILD).collect()
        }
        NODE_256 => RoaringBitmap::from_lsb0_bytes(0, input.split_off(..32)?).iter().map(|byte| byte as u8).collect(),
        _ => return None,
    };
    let is_ascending = branches.is_sorted_by(|left, right| left < right);
    if branches.len() != count || !is_ascending || path.len() + prefix.len() >= KEY_BYTES {
        return None;
    }
    branches.into_iter().try_for_each(|branch| read_node(input, &[path, prefix, &[branch]].concat(), leaves))
}

/// Writes the tree of these sorted leaves, whose keys agree in their first `depth` bytes.
fn write_node(output: &mut Vec<u8>, leaves: &[(Key, u64)], depth: usize) {
    let (first, address) = &leaves[0];
    let (last, _) = &leaves[leaves.len() - 1];
    let Some(fork) = (depth..KEY_BYTES).find(|index| first[*index] != last[*index]) else {
        write_node_header(output, LEAF, 0, &[]);
        output.put_slice(first);
        output.put_u64_le(*address);
        return;
    };
    let children: Vec<_> = leaves.chunk_by(|(left, _), (right, _)| left[fork] == right[fork]).collect();
    let branches: Vec<u8> = children.iter().map(|child| child[0].0[fork]).collect();
    let padded = |length: usize| swap_words(&[&branches[..], &vec![0; length - branches.len()]].concat());
    let (kind, body) = match branches.len() {
        ..=4 => (NODE_4, padded(4)),
        5..=16 => (NODE_16, padded(16)),
        17..=48 => {
            let mut slots = [NO_CHILD; 256];
            branches.iter().zip(0..).for_each(|(branch, slot)| slots[usize::from(*branch)] = slot);
            (NODE_48, swap_words(&slots))
        }
        _ => (NODE_256, bits_of(branches.iter().map(|branch| u32::from(*branch)), 32)),
    };
    write_node_header(output, kind, children.len(), &first[depth..fork]);
    output.put_slice(&body);
    children.into_iter().for_each(|child| write_node(output, child, fork + 1));
}

fn write_node_header(output: &mut Vec<u8>, kind: u8, children: usize, prefix: &[u8]) {
    output.put_u8(kind);
    output.put_u16_le(children as u16);
    output.put_u8(prefix.len() as u8);
    output.put_slice(prefix);
}

fn bits_of(values: impl Iterator<Item = u32>, length: usize) -> Vec<u8> {
    let mut bits = vec![0; length];
    values.for_each(|value| bits[value as usize / 8] |= 1 << (value % 8));
    bits
}

/// Returns the containers by their address, which has the row in its high half and the column in its low half.
fn read_containers(input: &mut &[u8]) -> Option<BTreeMap<u64, RoaringBitmap>> {
    const TRAILER_BYTES: usize = 16;
    let mut containers = BTreeMap::new();
    for row in 0..input.try_get_u32_le().ok()? {
        let _trim_mark = input.try_get_u8().ok()?;
        for column in 0..input.try_get_u32_le().ok()? {
            if read_flag(input)? {
                containers.insert(u64::from(row) << 32 | u64::from(column), read_container(input)?);
            }
        }
    }
    input.split_off(..TRAILER_BYTES)?;
    Some(containers)
}

fn read_container(input: &mut &[u8]) -> Option<RoaringBitmap> {
    let kind = input.try_get_u8().ok()?;
    let cardinality = input.try_get_u32_le().ok()?;
    let mut container = RoaringBitmap::new();
    match kind {
        RUNS => {
            for _ in 0..input.try_get_u16_le().ok()? {
                let start = input.try_get_u16_le().ok()?;
                let end = start.checked_add(input.try_get_u16_le().ok()?)?;
                container.insert_range(u32::from(start)..=u32::from(end));
            }
        }
        BITS => container = RoaringBitmap::from_lsb0_bytes(0, input.split_off(..BITS_BYTES)?),
        ARRAY => {
            for _ in 0..cardinality {
                container.try_push(input.try_get_u16_le().ok()?.into()).ok()?;
            }
        }
        _ => return None,
    }
    (container.len() == u64::from(cardinality)).then_some(container)
}

/// Writes the container in the smallest of its three forms.
fn write_container(output: &mut Vec<u8>, container: &RoaringBitmap) {
    let mut values = container.iter();
    let runs: Vec<_> = std::iter::from_fn(|| values.next_range()).collect();
    let array_bytes = 2 * container.len() as usize;
    let kind = match array_bytes {
        _ if 2 + 4 * runs.len() < array_bytes.min(BITS_BYTES) => RUNS,
        ..=BITS_BYTES => ARRAY,
        _ => BITS,
    };
    output.put_u8(kind);
    output.put_u32_le(container.len() as u32);
    match kind {
        RUNS => {
            output.put_u16_le(runs.len() as u16);
            for run in runs {
                output.put_u16_le(*run.start() as u16);
                output.put_u16_le((run.end() - run.start()) as u16);
            }
        }
        ARRAY => container.iter().for_each(|value| output.put_u16_le(value as u16)),
        _ => output.put_slice(&bits_of(container.iter(), BITS_BYTES)),
    }
}
