//! Encodes and decodes Paimon's `BinaryRow`. Manifests hold partitions, keys and bounds in this form, and it is the
//! input of the bucket hash.

use bytes::Bytes;

use super::datum::{Datum, minimal_be_bytes};
use super::types::{Field, Kind};

const NANOS_PER_MILLI: i128 = 1_000_000;
/// In manifests, a big-endian field count precedes the row.
const PREFIX: usize = 4;

fn header_bytes(fields: usize) -> usize {
    (fields + 8).div_ceil(64) * 8
}

/// Returns the number of fields of a row from a manifest.
pub(crate) fn arity(serialized: &[u8]) -> usize {
    serialized.first_chunk().map_or(0, |count| u32::from_be_bytes(*count) as usize)
}

/// Reads one field of a row from a manifest. `None` means that the bytes are no such row.
pub(crate) fn get(serialized: &Bytes, index: usize, kind: &Kind) -> Option<Datum> {
    let fields = arity(serialized);
    if index >= fields {
        return None;
    }
    let row = serialized.get(PREFIX..)?;
    if row.get(1 + index / 8)? >> (index % 8) & 1 == 1 || !kind.is_ordered() {
        return Some(Datum::Null);
    }
    let at = header_bytes(fields) + 8 * index;
    let slot = i64::from_le_bytes(*row.get(at..)?.first_chunk()?);
    let offset = (slot as u64 >> 32) as usize;
    let low = slot as u32 as usize;
    Some(match kind {
        Kind::Boolean => Datum::Integer((slot as u8 != 0).into()),
        Kind::TinyInt => Datum::Integer((slot as i8).into()),
        Kind::SmallInt => Datum::Integer((slot as i16).into()),
        Kind::Int | Kind::Date | Kind::Time(_) => Datum::Integer((slot as i32).into()),
        Kind::BigInt | Kind::Decimal { precision: ..=18, .. } => Datum::Integer(slot.into()),
        Kind::Float => Datum::Float(f32::from_bits(slot as u32).into()),
        Kind::Double => Datum::Float(f64::from_bits(slot as u64)),
        Kind::Decimal { .. } => Datum::from_be_bytes(row.get(offset..offset + low)?)?,
        Kind::Timestamp(..=3) | Kind::TimestampLtz(..=3) => Datum::Integer(i128::from(slot) * NANOS_PER_MILLI),
        Kind::Timestamp(_) | Kind::TimestampLtz(_) => {
            let millis = i64::from_le_bytes(*row.get(offset..)?.first_chunk()?);
            Datum::Integer(i128::from(millis) * NANOS_PER_MILLI + low as i128)
        }
        _ => {
            let range = if slot < 0 { at..at + ((slot as u64 >> 56) as usize & 0x7f) } else { offset..offset + low };
            Datum::Bytes(serialized.slice_ref(row.get(range)?))
        }
    })
}

pub(crate) fn decode(serialized: &Bytes, fields: &[Field]) -> Option<Vec<Datum>> {
    if arity(serialized) != fields.len() {
        return None;
    }
    fields.iter().enumerate().map(|(index, field)| get(serialized, index, field.kind())).collect()
}

/// A row as manifests hold it.
pub(crate) fn serialize(values: &[Datum], fields: &[Field]) -> Bytes {
    let mut row = Vec::new();
    encode(values, fields, &mut row);
    [&(fields.len() as u32).to_be_bytes()[..], &row].concat().into()
}

/// Replaces `row` by the bytes that Java hashes and compares.
pub(crate) fn encode(values: &[Datum], fields: &[Field], row: &mut Vec<u8>) {
    let header = header_bytes(fields.len());
    row.clear();
    row.resize(header + 8 * fields.len(), 0);
    for (index, (value, field)) in values.iter().zip(fields).enumerate() {
        if value.is_null() {
            row[1 + index / 8] |= 1 << (index % 8);
        }
        let integer = value.integer().unwrap_or_default();
        let millis = integer.div_euclid(NANOS_PER_MILLI) as i64;
        let slot = match (field.kind(), value) {
            // Wide decimals and timestamps reserve their bytes even for NULL.
            (Kind::Decimal { precision: 19.., .. }, _) => {
                let digits = value.integer().map(minimal_be_bytes).unwrap_or_default();
                append(row, &digits, 16) | digits.len() as u64
            }
            (Kind::Timestamp(4..) | Kind::TimestampLtz(4..), _) => {
                append(row, &millis.to_le_bytes(), 8) | integer.rem_euclid(NANOS_PER_MILLI) as u64
            }
            (Kind::Timestamp(_) | Kind::TimestampLtz(_), _) => millis as u64,
            (Kind::Boolean | Kind::TinyInt, _) => u64::from(integer as u8),
            (Kind::SmallInt, _) => u64::from(integer as u16),
            (Kind::Int | Kind::Date | Kind::Time(_), _) => u64::from(integer as u32),
            (Kind::Float, Datum::Float(value)) => u64::from((*value as f32).to_bits()),
            (_, Datum::Float(value)) => value.to_bits(),
            (_, Datum::Bytes(bytes)) if bytes.len() < 8 => {
                let mut inline = [0, 0, 0, 0, 0, 0, 0, 0x80 | bytes.len() as u8];
                inline[..bytes.len()].copy_from_slice(bytes);
                u64::from_le_bytes(inline)
            }
            (_, Datum::Bytes(bytes)) => append(row, bytes, bytes.len().next_multiple_of(8)) | bytes.len() as u64,
            _ => integer as u64,
        };
        row[header + 8 * index..][..8].copy_from_slice(&slot.to_le_bytes());
    }
}

/// Appends to the variable part, and returns the offset in its place in a slot.
fn append(row: &mut Vec<u8>, bytes: &[u8], reserved: usize) -> u64 {
    let offset = row.len();
    row.extend_from_slice(bytes);
    row.resize(offset + reserved, 0);
    (offset as u64) << 32
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn fields() -> Vec<Field> {
        let kinds =
            [Kind::SmallInt, Kind::STRING, Kind::Decimal { precision: 38, scale: 2 }, Kind::Timestamp(9), Kind::Double];
        kinds.into_iter().map(|kind| Field::new(0, "f", kind.nullable())).collect()
    }

    proptest! {
        #[test]
        fn rows_survive_a_round_trip(small: i16, text: String, decimal: i128, nanos: i64, nulls: [bool; 5]) {
            let values = [Datum::Integer(small.into()), Datum::Bytes(text.into()), Datum::Integer(decimal), Datum::Integer(nanos.into()), Datum::Float(-0.5)];
            let values: Vec<_> = values.into_iter().zip(nulls).map(|(value, null)| if null { Datum::Null } else { value }).collect();
            prop_assert_eq!(decode(&serialize(&values, &fields()), &fields()), Some(values));
        }

        #[test]
        fn a_row_without_its_last_slot_is_rejected(body in prop::collection::vec(any::<u8>(), 2..48)) {
            let mut bytes = [&[0, 0, 0, 5][..], &body].concat();
            bytes[5] = 0;
            prop_assert_eq!(decode(&bytes.into(), &fields()), None);
        }
    }
}
