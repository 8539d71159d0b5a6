//! Encodes deletion vectors as a Puffin file, for the publisher.

use std::ops::Range;

use roaring::RoaringBitmap;
use serde_json::json;

use crate::paimon::deletion_vector::{self, Width};

const MAGIC: &[u8; 4] = b"PFA1";
/// Iceberg's `_pos` column.
const ROW_POSITION_ID: i32 = i32::MAX - 2;

/// Returns the file, and where in it each data file's vector lies.
///
/// DuckDB 1.5 widens a read over a neighbouring gap that is no longer than the read, and then mistakes a
/// vector in that gap for another. Rising sizes and a spare byte after each vector leave it no such gap.
pub(crate) fn encode<'a>(vectors: impl Iterator<Item = (&'a str, &'a RoaringBitmap)>) -> (Vec<u8>, Vec<Range<usize>>) {
    let encode = |(index, (data_file, bitmap))| {
        let mut bytes = Vec::new();
        deletion_vector::encode(bitmap, Width::Bits64, &mut bytes);
        (index, data_file, bitmap, bytes)
    };
    let mut encoded: Vec<(usize, &str, &RoaringBitmap, Vec<u8>)> = vectors.enumerate().map(encode).collect();
    encoded.sort_by_key(|(.., bytes)| bytes.len());
    let mut file = MAGIC.to_vec();
    let mut ranges = vec![0..0; encoded.len()];
    let mut blobs = Vec::new();
    for (index, data_file, bitmap, bytes) in encoded {
        let offset = file.len();
        ranges[index] = offset..offset + bytes.len();
        file.extend(&bytes);
        file.push(0);
        blobs.push(json!({
            "type": "deletion-vector-v1", "fields": [ROW_POSITION_ID], "snapshot-id": -1, "sequence-number": -1,
            "offset": offset, "length": bytes.len(),
            "properties": {"referenced-data-file": data_file, "cardinality": bitmap.len().to_string()},
        }));
    }
    let footer = json!({"blobs": blobs, "properties": {"created-by": crate::paimon::WRITER}}).to_string();
    let flags = [0; 4];
    file.extend([MAGIC, footer.as_bytes(), &(footer.len() as u32).to_le_bytes(), &flags, MAGIC].concat());
    (file, ranges)
}
