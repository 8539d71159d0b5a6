//! Skips row groups whose bounding boxes lie outside a spatial filter's window.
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

/// A row can match only if its value in `column` comes within `reach` of `extent`.
#[derive(Debug, Clone)]
struct Window {
    column: String,
    extent: Extent,
    reach: f64,
}

impl Window {
    fn of(filter: &Expr, schema: &Schema) -> Option<Self> {
        #[cfg(feature = "spatial")]
        if let Expr::ScalarFunction(call) = filter {
            let (column, extent, reach) = crate::geo::functions::reach_of(call, schema.fields())?;
            return Some(Self { column: column.to_owned(), extent, reach });
        }
        let _ = (filter, schema);
        None
    }

    fn misses(&self, group: &RowGroupMetaData) -> bool {
        let chunk =
            group.columns().iter().find(|chunk| chunk.column_path().parts() == std::slice::from_ref(&self.column));
        chunk.and_then(Extent::of_chunk).is_some_and(|stored| !stored.is_near(&self.extent, self.reach))
    }
}

/// A matching row is in at least one window of each list.
#[derive(Debug, Clone, Default)]
pub(super) struct Windows(Vec<Vec<Window>>);

impl Windows {
    pub(super) fn new(filters: &[Expr], schema: &Schema) -> Self {
        let choices =
            |filter| split_binary(filter, Operator::Or).into_iter().map(|one| Window::of(one, schema)).collect();
        Self(filters.iter().flat_map(split_conjunction).filter_map(choices).collect())
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(Vec::len).sum()
    }

    /// `None` when there are no windows.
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
    windows: Windows,
    skipped_files: Count,
    skipped_groups: Count,
    kept_groups: Count,
}

impl BoxPruner {
    /// The positions of the rows that cannot match. A file that is split into ranges is counted once.
    pub(super) fn excluded_rows(&self, footer: &Footer, range: Option<&FileRange>) -> RoaringBitmap {
        let (mut excluded, mut skipped) = (RoaringBitmap::new(), 0);
        for (group, rows) in footer.0.row_groups().iter().zip(footer.row_group_rows()) {
            if self.windows.0.iter().any(|choices| choices.iter().all(|window| window.misses(group))) {
                excluded.insert_range(rows);
                skipped += 1;
            }
        }
        if range.is_none_or(|range| range.start == 0) {
            self.skipped_groups.add(skipped);
            self.kept_groups.add(footer.0.num_row_groups() - skipped);
            self.skipped_files.add(usize::from(skipped == footer.0.num_row_groups()));
        }
        excluded
    }
}
