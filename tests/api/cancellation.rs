//! Dropping work frees its memory, and waiting for a file stops nothing else. `faults` drops changes at each step.

use std::fs;
use std::sync::Arc;
use std::time::Duration;

use datafusion::execution::memory_pool::MemoryPool;
use futures::TryStreamExt;

use crate::support::{Warehouse, rows, run, try_rows};

async fn until(pool: &Arc<dyn MemoryPool>, holds: fn(usize) -> bool) {
    let wait = async {
        while !holds(pool.reserved()) {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), wait).await.unwrap();
}

#[tokio::test]
async fn a_dropped_query_frees_its_memory() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    let insert = "INSERT INTO t SELECT value, value AS n FROM range(40000)";
    let create =
        "CREATE TABLE t (k BIGINT PRIMARY KEY, n BIGINT) WITH ('bucket' = '1', 'merge-engine' = 'partial-update')";
    run(&session, &format!("{create}; {insert}; {insert}")).await;

    let pool = Arc::clone(&session.context().runtime_env().memory_pool);
    let mut batches = session.sql("SELECT * FROM t").await.unwrap().execute_stream().await.unwrap();
    assert!(batches.try_next().await.unwrap().is_some() && pool.reserved() > 0);
    drop(batches);
    until(&pool, |bytes| bytes == 0).await;
}

#[tokio::test]
async fn a_dropped_write_frees_its_memory_and_leaves_no_file() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(&session, "CREATE TABLE t (k BIGINT PRIMARY KEY) WITH ('bucket' = '1', 'write-buffer-size' = '1 mb')").await;
    let pool = Arc::clone(&session.context().runtime_env().memory_pool);
    let before = warehouse.files("default.t", "");
    let under_way = async {
        while warehouse.files("default.t", ".parquet").is_empty() || pool.reserved() == 0 {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::select! {
        outcome = try_rows(&session, "INSERT INTO t SELECT value FROM range(1000000000000)") => panic!("{outcome:?}"),
        () = under_way => {}
    }
    until(&pool, |bytes| bytes == 0).await;
    let cleaned = async {
        while warehouse.files("default.t", "") != before {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(120), cleaned).await.unwrap();
    assert_eq!(rows(&session, "SELECT count(*) FROM t").await, ["0"]);
}

/// Opening a named pipe waits for a writer. The only thread of this runtime has to be free to become it.
#[cfg(unix)]
#[tokio::test]
async fn a_file_that_keeps_a_query_waiting_does_not_block_the_only_thread() {
    for part in ["/schema/schema-0", "/snapshot/snapshot-1", "/manifest/manifest-list-", ".parquet"] {
        let warehouse = Warehouse::with(&[]);
        run(&warehouse.session().await, "CREATE TABLE t AS SELECT 1 AS k").await;
        let session = warehouse.session().await;
        let pipe = warehouse.files("default.t", part).remove(0);
        fs::remove_file(&pipe).unwrap();
        assert!(std::process::Command::new("mkfifo").arg(&pipe).status().unwrap().success());

        let mut query = Box::pin(try_rows(&session, "SELECT * FROM t"));
        assert!(
            tokio::time::timeout(Duration::from_millis(500), &mut query).await.is_err(),
            "{part} was not waited for"
        );
        let release = async {
            loop {
                drop(fs::File::options().read(true).write(true).open(&pipe).unwrap());
                tokio::time::sleep(Duration::from_millis(10)).await;
            }
        };
        tokio::select! {
            outcome = query => assert!(outcome.is_err()),
            () = release => {}
        }
    }
}
