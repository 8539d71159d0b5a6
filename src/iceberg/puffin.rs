//! Puffin files of deletion vectors.

use std::ops::Range;

use roaring::RoaringBitmap;
use serde_json::json;

use crate::paimon::deletion_vector::{self, Width};

const MAGIC: &[u8; 4] = b"PFA1";
/// Iceberg's `_pos` column.
const ROW_POSITION_ID: i32 = i32::MAX - 2;

/// Returns the file, and where in it each data file's vector lies.
pub(crate) fn encode<'a>(vectors: impl Iterator<Item = (&'a str, &'a RoaringBitmap)>) -> (Vec<u8>, Vec<Range<usize>>) {
    let (mut file, mut ranges, mut blobs) = (MAGIC.to_vec(), Vec::new(), Vec::new());
    for (data_file, bitmap) in vectors {
        let offset = file.len();
        deletion_vector::encode(bitmap, Width::Bits64, &mut file);
        ranges.push(offset..file.len());
        blobs.push(json!({
            "type": "deletion-vector-v1", "fields": [ROW_POSITION_ID], "snapshot-id": -1, "sequence-number": -1,
            "offset": offset, "length": file.len() - offset,
            "properties": {"referenced-data-file": data_file, "cardinality": bitmap.len().to_string()},
        }));
    }
    let footer = json!({"blobs": blobs, "properties": {"created-by": crate::paimon::WRITER}}).to_string();
    let flags = [0; 4];
    file.extend([MAGIC, footer.as_bytes(), &(footer.len() as u32).to_le_bytes(), &flags, MAGIC].concat());
    (file, ranges)
}
