//! Scans a file that DataFusion's Parquet reader cannot, such as ORC. `open` calls it with the file's hidden rows. It
//! skips stripes by the query's filter, but leaves the rows to the filter in the plan above.

use std::ops::Range;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, Int64Array, RecordBatch, RecordBatchOptions, StringViewArray};
use datafusion::arrow::datatypes::{DataType, Field, FieldRef, Schema, SchemaRef};
use datafusion::datasource::listing::PartitionedFile;
use datafusion::error::Result;
use datafusion::physical_expr::PhysicalExpr;
use datafusion::physical_expr::projection::ProjectionExprs;
use datafusion::physical_expr::utils::{collect_columns, reassign_expr_columns};
use datafusion::physical_expr_adapter::rewrite::rewrite_input_file_name_in_projection;
use datafusion::physical_plan::metrics::Count;
use futures::StreamExt;
use futures::stream::BoxStream;
use roaring::RoaringBitmap;

use super::prune::matching_stripes;
use super::request::row_address_fields;
use super::state::ScanState;
use crate::files::{DataFile, OrcTail};
use crate::paimon::data_format::DataFormat;

/// What a plan has pushed into the scan of one partition.
#[derive(Debug, Clone)]
pub(super) struct DecodedScan {
    pub shared: Arc<ScanState>,
    pub projection: ProjectionExprs,
    pub schema: SchemaRef,
    pub filter: Option<Arc<dyn PhysicalExpr>>,
    pub stripes_read: Count,
    pub stripes_skipped: Count,
}

impl DecodedScan {
    /// Returns the rows that fall to this byte range of the file, and that can match the filter.
    pub(super) async fn candidate_rows(&self, data: &DataFile, bytes: Range<u64>) -> Result<RoaringBitmap> {
        // Only an ORC file is split. Of any other, the first byte range reads all.
        if data.format != DataFormat::Orc {
            return Ok(if bytes.start == 0 { data.all_rows() } else { RoaringBitmap::new() });
        }
        let tail = OrcTail::of(data, &self.shared.context.cache).await?;
        let matching = matching_stripes(&tail, data, &self.shared.view.columns, self.filter.as_ref());
        let mut rows = RoaringBitmap::new();
        for (stripe, matches) in tail.stripes.iter().zip(matching) {
            if !bytes.contains(&stripe.streams.start) {
                continue;
            }
            if matches {
                self.stripes_read.add(1);
                rows.insert_range(stripe.rows.clone());
            } else {
                self.stripes_skipped.add(1);
            }
        }
        Ok(rows)
    }

    /// Streams the projection of these rows.
    pub(super) async fn read(
        &self,
        data: &DataFile,
        file: &PartitionedFile,
        rows: RoaringBitmap,
    ) -> Result<BoxStream<'static, Result<RecordBatch>>> {
        let table = &self.shared.view.columns.arrow;
        let projection = rewrite_input_file_name_in_projection(self.projection.clone(), file.path().as_ref())?;
        let mut wanted: Vec<_> = projection.expr_iter().flat_map(|expr| collect_columns(&expr)).collect();
        wanted.sort_unstable_by_key(|column| column.index());
        wanted.dedup();
        // The columns past the table's are the file's name, and the position under one name or another.
        let [name_field, _] = row_address_fields();
        let mut stored: Vec<FieldRef> = Vec::new();
        let mut addresses = Vec::new();
        for column in &wanted {
            match table.fields().get(column.index()) {
                Some(field) => stored.push(Arc::clone(field)),
                None if column.name() == name_field.name() => addresses.push(Arc::clone(&name_field)),
                None => addresses.push(Arc::new(Field::new(column.name(), DataType::Int64, false))),
            }
        }
        let input = Arc::new(Schema::new([&stored[..], &addresses[..]].concat()));
        let projector = projection.try_map_exprs(|expr| reassign_expr_columns(expr, &input))?.make_projector(&input)?;

        let mut positions = rows.clone().into_iter();
        let batches = self.shared.context.read(data, Arc::new(Schema::new(stored)), rows).await?;
        let file_name = data.location.name().to_owned();
        let output = Arc::clone(&self.schema);
        let project = move |batch: crate::Result<RecordBatch>| {
            let (_, mut columns, count) = batch?.into_parts();
            if !addresses.is_empty() {
                let positions = Int64Array::from_iter_values(positions.by_ref().take(count).map(i64::from));
                let names = || StringViewArray::from_iter_values(std::iter::repeat_n(&file_name, count));
                columns.extend(addresses.iter().map(|field| -> ArrayRef {
                    if *field == name_field { Arc::new(names()) } else { Arc::new(positions.clone()) }
                }));
            }
            let options = RecordBatchOptions::new().with_row_count(Some(count));
            let batch = RecordBatch::try_new_with_options(Arc::clone(&input), columns, &options)?;
            let (_, columns, _) = projector.project_batch(&batch)?.into_parts();
            Ok(RecordBatch::try_new_with_options(Arc::clone(&output), columns, &options)?)
        };
        Ok(batches.map(project).boxed())
    }
}
