//! Work that is skipped once a scan runs. `sql-tests/read` covers the files that planning skips.

use datafusion::physical_plan::ExecutionPlan;
use datafusion::physical_plan::metrics::MetricValue;

use crate::support::{rows, rows_and_scan, samples};

/// How many units a pruning stage skipped, and how many it kept.
fn pruned(scan: &dyn ExecutionPlan, stage: &str) -> (usize, usize) {
    match scan.metrics().unwrap().sum_by_name(stage) {
        Some(MetricValue::PruningMetrics { pruning_metrics, .. }) => {
            (pruning_metrics.pruned(), pruning_metrics.matched())
        }
        other => panic!("{stage} is {other:?}"),
    }
}

fn rows_read(scan: &dyn ExecutionPlan) -> usize {
    scan.metrics().unwrap().output_rows().unwrap()
}

#[tokio::test]
async fn a_filter_skips_row_groups_and_pages_under_a_deletion_vector() {
    let (found, scan) = rows_and_scan(&samples().await, "SELECT v FROM spark.append_row_groups WHERE id = 2500").await;
    assert_eq!(found, ["value 2500"]);
    // The vector deletes two of the seven row groups whole, so those are not even considered.
    assert_eq!(pruned(&*scan, "row_groups_pruned_statistics"), (4, 1));
    assert_eq!(pruned(&*scan, "page_index_pages_pruned"), (4, 1));
    assert_eq!(pruned(&*scan, "page_index_rows_pruned"), (360, 100));
    assert_eq!(rows_read(&*scan), 1);
}

#[tokio::test]
async fn a_page_that_matches_still_hides_its_deleted_rows() {
    let sql = "SELECT id FROM spark.append_row_groups WHERE id BETWEEN 2499 AND 2506";
    assert_eq!(rows_and_scan(&samples().await, sql).await.0, ["2500", "2505"]);
}

#[tokio::test]
async fn a_pushed_down_filter_is_applied_in_the_scan() {
    let session = samples().await;
    rows(&session, "SET datafusion.execution.parquet.pushdown_filters = true").await;
    let (found, scan) = rows_and_scan(&session, "SELECT id FROM spark.append_row_groups WHERE id % 1000 = 0").await;
    assert_eq!(found, ["0", "2000"]);
    assert_eq!(rows_read(&*scan), 2);
}

#[tokio::test]
async fn a_limit_stops_the_scan() {
    let session = samples().await;
    rows(&session, "SET datafusion.execution.target_partitions = 1").await;
    let (found, scan) = rows_and_scan(&session, "SELECT id FROM spark.append_plain LIMIT 1").await;
    assert_eq!((found.len(), rows_read(&*scan)), (1, 1));
}

#[tokio::test]
async fn a_top_k_reads_the_best_file_first_and_skips_the_rest() {
    let session = samples().await;
    rows(&session, "SET datafusion.execution.target_partitions = 1").await;
    let sql = "SELECT id FROM spark.append_vectors32 ORDER BY id DESC NULLS LAST LIMIT 2";
    let (found, scan) = rows_and_scan(&session, sql).await;
    assert_eq!(found, ["187", "188"]);
    assert_eq!(pruned(&*scan, "files_ranges_pruned_statistics"), (2, 1));
}
