//! Describes a view's file as an Iceberg manifest entry, for `manifests`.

use std::sync::Arc;

use super::geometry_bounds::with_geometry_bounds;
use crate::error::Result;
use crate::files::Naming;
use crate::iceberg::entry::ContentFile;
use crate::iceberg::values::to_bound;
use crate::paimon::datum::Datum;
use crate::view::ViewFile;

/// A file to publish. It is described only when its manifest is written, since the entry takes far more memory.
pub(super) struct NewFile {
    pub file: ViewFile,
    pub partition: Arc<[Datum]>,
}

impl NewFile {
    pub(super) async fn describe(&self) -> Result<ContentFile> {
        with_geometry_bounds(data_file(&self.file, &self.partition), &self.file.data).await
    }
}

/// Bounds are in the types that the file was written with. What is not known is left out.
fn data_file(file: &ViewFile, partition: &[Datum]) -> ContentFile {
    let record_count = file.data.rows.into();
    let mut entry = ContentFile {
        path: file.data.location.to_string(),
        format: file.data.format.iceberg_name().to_owned(),
        partition: partition.to_vec(),
        record_count,
        file_size: file.data.size as i64,
        ..ContentFile::default()
    };
    let Naming::Schema(written) = &file.data.naming else { return entry };
    for field in written.fields.iter().filter(|field| field.kind().is_ordered()) {
        let bounds = file.bounds(field);
        if let Some(nulls) = bounds.nulls {
            entry.value_counts.push((field.id, record_count));
            entry.null_counts.push((field.id, nulls));
        }
        if let Some((lower, upper)) = to_bound(&bounds.min, field.kind()).zip(to_bound(&bounds.max, field.kind())) {
            entry.lower_bounds.push((field.id, lower));
            entry.upper_bounds.push((field.id, upper));
        }
    }
    entry
}
