//! Work is split across partitions, and never needs a second thread.

use datafusion::physical_plan::ExecutionPlanProperties;

use crate::support::{Warehouse, java_rows, rows, rows_and_scan, run, samples};

#[tokio::test]
async fn the_row_groups_of_one_file_are_split_across_partitions() {
    let session = samples().await;
    rows(&session, "SET datafusion.execution.target_partitions = 8").await;
    // The sample is far below the size that DataFusion finds worth splitting.
    rows(&session, "SET datafusion.optimizer.repartition_file_min_size = 1").await;
    rows(&session, "SET datafusion.execution.batch_size = 10").await;
    let (found, scan) = rows_and_scan(&session, "SELECT * FROM spark.append_row_groups").await;
    assert_eq!(found, java_rows("spark.append_row_groups"));
    assert_eq!(scan.output_partitioning().partition_count(), 8);
}

#[tokio::test]
async fn files_are_spread_across_partitions() {
    let session = samples().await;
    let (found, scan) = rows_and_scan(&session, "SELECT * FROM spark.keyed_overlapping").await;
    assert_eq!(found, java_rows("spark.keyed_overlapping"));
    assert_eq!(scan.output_partitioning().partition_count(), 4);
}

/// A provider that blocked on its own I/O would hang here.
#[tokio::test(flavor = "multi_thread", worker_threads = 1)]
async fn information_schema_is_filtered_on_one_worker() {
    let sql = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'rust'";
    let query = async { rows(&samples().await, sql).await };
    assert_eq!(tokio::spawn(query).await.unwrap(), ["append", "keyed"]);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn concurrent_cold_queries_share_a_cache() {
    let session = samples().await;
    let queries = (0..8).map(|_| {
        let session = session.clone();
        tokio::spawn(async move { rows(&session, "SELECT * FROM spark.keyed_levels").await })
    });
    for found in futures::future::try_join_all(queries).await.unwrap() {
        assert_eq!(found, java_rows("spark.keyed_levels"));
    }
}

/// Expiry reads its files on threads that may block, and must never wait there for another such thread.
#[test]
fn many_snapshots_expire_beside_queries_with_one_blocking_thread() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_all().max_blocking_threads(1).build().unwrap();
    runtime.block_on(async {
        let warehouse = Warehouse::with(&[]);
        let overwrites = (1..=70).map(|value| format!("; INSERT OVERWRITE t VALUES ({value})")).collect::<String>();
        run(&warehouse.session().await, &format!("CREATE TABLE t (a INT){overwrites}")).await;
        let session = warehouse.session().await;
        let queries = futures::future::join_all((0..8).map(|_| rows(&session, "SELECT a FROM t")));
        let (expired, found) = tokio::join!(rows(&session, "CALL sys.expire_snapshots('t', 1)"), queries);
        assert_eq!((expired, found), (vec!["69".to_owned()], vec![vec!["70".to_owned()]; 8]));
        assert_eq!(warehouse.files("default.t", ".parquet").len(), 1);
    });
}
