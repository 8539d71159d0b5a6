//! Skips row groups whose bounding boxes lie outside a spatial filter's query window. `filters` extracts the windows,
//! and `open` applies them.
//!
//! Paimon's manifests have no boxes, so this happens when a file's footer is read. A geography's edges
//! leave the box of their ends, so only geometry columns take part.

use datafusion::arrow::datatypes::Schema;
use datafusion::datasource::listing::FileRange;
use datafusion::logical_expr::utils::{split_binary, split_conjunction};
use datafusion::logical_expr::{Expr, Operator};
use datafusion::physical_plan::metrics::{Count, ExecutionPlanMetricsSet, MetricBuilder};
use parquet::file::metadata::RowGroupMetaData;
use roaring::RoaringBitmap;

use crate::files::Footer;
use crate::geo::Extent;

/// A row can match only if its value in `column` comes within `distance` of `extent`.
#[derive(Debug, Clone)]
struct QueryWindow {
    column: String,
    extent: Extent,
    distance: f64,
}

impl QueryWindow {
    fn of(filter: &Expr, schema: &Schema) -> Option<Self> {
        #[cfg(feature = "spatial")]
        if let Expr::ScalarFunction(call) = filter {
            let (column, extent, distance) = crate::geo::functions::filter_window(call, schema.fields())?;
            return Some(Self { column: column.to_owned(), extent, distance });
        }
        let _ = (filter, schema);
        None
    }

    /// Returns whether the row group's bounding box proves that none of its rows can match.
    fn excludes(&self, group: &RowGroupMetaData) -> bool {
        let chunk =
            group.columns().iter().find(|chunk| chunk.column_path().parts() == std::slice::from_ref(&self.column));
        chunk.and_then(Extent::of_chunk).is_some_and(|stored| !stored.is_near(&self.extent, self.distance))
    }
}

/// A matching row is in at least one window of each list.
#[derive(Debug, Clone, Default)]
pub(super) struct QueryWindows(Vec<Vec<QueryWindow>>);

impl QueryWindows {
    pub(super) fn new(filters: &[Expr], schema: &Schema) -> Self {
        let alternatives =
            |filter| split_binary(filter, Operator::Or).into_iter().map(|one| QueryWindow::of(one, schema)).collect();
        Self(filters.iter().flat_map(split_conjunction).filter_map(alternatives).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// Returns a pruner with metrics for this partition, or `None` if there are no windows.
    pub(super) fn pruner(&self, metrics: &ExecutionPlanMetricsSet, partition: usize) -> Option<BoxPruner> {
        let count = |name: &'static str| MetricBuilder::new(metrics).counter(name, partition);
        (!self.0.is_empty()).then(|| BoxPruner {
            windows: self.clone(),
            skipped_files: count("files_skipped_by_box"),
            skipped_groups: count("row_groups_skipped_by_box"),
            kept_groups: count("row_groups_kept_by_box"),
        })
    }
}

#[derive(Debug, Clone)]
pub(super) struct BoxPruner {
    windows: QueryWindows,
    skipped_files: Count,
    skipped_groups: Count,
    kept_groups: Count,
}

impl BoxPruner {
    /// Returns the positions of the rows that cannot match. A file that is split into ranges is counted once.
    pub(super) fn excluded_rows(&self, footer: &Footer, range: Option<&FileRange>) -> RoaringBitmap {
        let mut excluded = RoaringBitmap::new();
        let mut skipped = 0;
        for (group, rows) in footer.metadata.row_groups().iter().zip(footer.row_group_rows()) {
            if self.windows.0.iter().any(|alternatives| alternatives.iter().all(|window| window.excludes(group))) {
                excluded.insert_range(rows);
                skipped += 1;
            }
        }
        if range.is_none_or(|range| range.start == 0) {
            self.skipped_groups.add(skipped);
            self.kept_groups.add(footer.metadata.num_row_groups() - skipped);
            self.skipped_files.add(usize::from(skipped == footer.metadata.num_row_groups()));
        }
        excluded
    }
}
