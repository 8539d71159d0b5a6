//! Adds the bounds of geometry columns to an Iceberg entry. Paimon's manifests have none, so they come from Parquet
//! footers.

use bytes::Bytes;
use geo_types::Coord;

use crate::error::Result;
use crate::files::{DataFile, Naming};
use crate::geo::Extent;
use crate::iceberg::entry::ContentFile;
use crate::paimon::types::Kind;
use crate::tasks::on_heap;

/// A column gets bounds only if every row group's box is known.
pub(super) async fn with_geometry_bounds(mut entry: ContentFile, file: &DataFile) -> Result<ContentFile> {
    let Naming::Schema(written) = &file.naming else { return Ok(entry) };
    let fields: Vec<_> = written.fields.iter().filter(|field| matches!(field.kind(), Kind::Geometry { .. })).collect();
    if fields.is_empty() {
        return Ok(entry);
    }
    let footer = on_heap(|| file.stored_footer()).await?;
    for field in fields {
        let boxes = footer.row_groups().iter().map(|group| {
            let path = std::slice::from_ref(&field.name);
            group.columns().iter().find(|chunk| chunk.column_path().parts() == path).and_then(Extent::of_chunk)
        });
        if let Some(extent) = boxes.collect::<Option<Extent>>().filter(Extent::is_finite) {
            entry.lower_bounds.push((field.id, to_bound(extent.min)));
            entry.upper_bounds.push((field.id, to_bound(extent.max)));
        }
    }
    Ok(entry)
}

fn to_bound(corner: Coord) -> Bytes {
    [corner.x.to_le_bytes(), corner.y.to_le_bytes()].concat().into()
}
