//! Adds up the lengths of a list or map column in one stripe. `orc-rust` allocates as many elements as they say, and a
//! failed allocation ends the process, so `stripe` checks the total first.

use bytes::{Buf, Bytes};
use prost_orc::encoding::decode_varint;

/// The widths in bits that the five-bit codes of version 2 stand for.
const WIDTHS: [usize; 32] = [
    1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17, 18, 19, 20, 21, 22, 23, 24, 26, 28, 30, 32, 40, 48, 56,
    64,
];

#[derive(Debug, Clone, Copy)]
pub(super) enum RunLengthEncoding {
    V1,
    V2,
}

/// Returns the sum of a decompressed stream of unsigned integers, or `None` if it is malformed or one passes 32 bits.
pub(super) fn total_length(mut stream: Bytes, encoding: RunLengthEncoding) -> Option<u64> {
    let mut total = 0_u64;
    while let Ok(header) = stream.try_get_u8() {
        let run = match encoding {
            RunLengthEncoding::V1 => run_v1(header, &mut stream),
            RunLengthEncoding::V2 => run_v2(header, &mut stream),
        };
        for length in run? {
            total = total.checked_add(u32::try_from(length).ok()?.into())?;
        }
    }
    Some(total)
}

fn varint(stream: &mut Bytes) -> Option<u64> {
    decode_varint(stream).ok()
}

fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

fn run_v1(header: u8, stream: &mut Bytes) -> Option<Vec<u64>> {
    if header >= 0x80 {
        return (0..header.wrapping_neg()).map(|_| varint(stream)).collect();
    }
    let step = i64::from(stream.try_get_i8().ok()?);
    let first = varint(stream)?;
    (0..i64::from(header) + 3).map(|index| first.checked_add_signed(index * step)).collect()
}

fn run_v2(header: u8, stream: &mut Bytes) -> Option<Vec<u64>> {
    if header >> 6 == 0 {
        let repeated = stream.try_get_uint(usize::from(header >> 3) + 1).ok()?;
        return Some(vec![repeated; usize::from(header & 7) + 3]);
    }
    let width_code = usize::from((header >> 1) & 31);
    let count = usize::from(u16::from_be_bytes([header & 1, stream.try_get_u8().ok()?])) + 1;
    match header >> 6 {
        1 => unpack(stream, count, WIDTHS[width_code]),
        2 => patched_run(stream, count, WIDTHS[width_code]),
        _ => delta_run(stream, count, width_code),
    }
}

/// Reads a run that has a base, the low bits of each value, and a list of patches with the high bits of some.
fn patched_run(stream: &mut Bytes, count: usize, width: usize) -> Option<Vec<u64>> {
    let [third, fourth] = stream.try_get_u16().ok()?.to_be_bytes().map(usize::from);
    let base = stream.try_get_uint((third >> 5) + 1).ok()?;
    let mut values = unpack(stream, count, width)?;
    let patch_width = WIDTHS[third & 31];
    let entry_width = WIDTHS.into_iter().find(|entry_width| *entry_width > patch_width + (fourth >> 5))?;
    let mut position = 0;
    for entry in unpack(stream, fourth & 31, entry_width)? {
        position += (entry >> patch_width) as usize;
        *values.get_mut(position)? |= (entry & ((1 << patch_width) - 1)).checked_shl(width as u32)?;
    }
    values.into_iter().map(|value| value.checked_add(base)).collect()
}

/// Reads a run that has a first value and a first step. Unless the width code is zero, the sizes of the other steps follow.
fn delta_run(stream: &mut Bytes, count: usize, width_code: usize) -> Option<Vec<u64>> {
    let mut value = varint(stream)?;
    let first_step = unzigzag(varint(stream)?);
    let steps = match width_code {
        0 => vec![first_step.unsigned_abs(); count - 1],
        _ => [vec![first_step.unsigned_abs()], unpack(stream, count.checked_sub(2)?, WIDTHS[width_code])?].concat(),
    };
    let mut values = vec![value];
    for step in steps {
        value = if first_step > 0 { value.checked_add(step) } else { value.checked_sub(step) }?;
        values.push(value);
    }
    Some(values)
}

/// Reads big-endian numbers of `width` bits each.
fn unpack(stream: &mut Bytes, count: usize, width: usize) -> Option<Vec<u64>> {
    let mut values = Vec::with_capacity(count);
    let mut buffer = 0_u128;
    let mut buffered_bits = 0;
    for _ in 0..count {
        while buffered_bits < width {
            buffer = (buffer << 8) | u128::from(stream.try_get_u8().ok()?);
            buffered_bits += 8;
        }
        buffered_bits -= width;
        values.push((buffer >> buffered_bits) as u64);
        buffer &= (1 << buffered_bits) - 1;
    }
    Some(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The streams are the examples of the ORC specification.
    #[test]
    fn adds_up_every_kind_of_run() {
        let v1 = |bytes: &'static [u8]| total_length(Bytes::from_static(bytes), RunLengthEncoding::V1);
        let v2 = |bytes: &'static [u8]| total_length(Bytes::from_static(bytes), RunLengthEncoding::V2);
        assert_eq!(v1(&[0x61, 0xff, 0x64]), Some((1..=100).sum()));
        assert_eq!(v1(&[0xfb, 0x02, 0x03, 0x06, 0x07, 0x0b]), Some(29));
        assert_eq!(v2(&[0x0a, 0x27, 0x10]), Some(50_000));
        assert_eq!(v2(&[0x5e, 0x03, 0x5c, 0xa1, 0xab, 0x1e, 0xde, 0xad, 0xbe, 0xef]), Some(173_403));
        assert_eq!(v2(&[0xc6, 0x09, 0x02, 0x02, 0x22, 0x42, 0x42, 0x46]), Some(129));
        let patched = &[
            0x8e, 0x13, 0x2b, 0x21, 0x07, 0xd0, 0x1e, 0x00, 0x14, 0x70, 0x28, 0x32, 0x3c, 0x46, 0x50, 0x5a, 0x64, 0x6e,
            0x78, 0x82, 0x8c, 0x96, 0xa0, 0xaa, 0xb4, 0xbe, 0xfc, 0xe8,
        ];
        assert_eq!(v2(patched), Some(2030 + 2000 + 2020 + 1_000_000 + (2040..=2190).step_by(10).sum::<u64>()));
        assert_eq!(v2(&[0x5e, 0x03, 0x5c]), None);
    }
}
