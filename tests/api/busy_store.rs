//! S3 answers 409 while another request to the file is under way, and its client reports that as "it exists".

use std::sync::Arc;
use std::time::Duration;

use datafusion_paimon::ErrorKind;
use object_store::memory::InMemory;

use crate::faulty_store::{Fault, FaultyStore, process};
use crate::support::{assert_error, rows, run, try_rows};

const SCRIPT: &str = "CREATE TABLE IF NOT EXISTS t (k INT) WITH ('metadata.iceberg.storage' = 'hadoop-catalog');
    INSERT INTO t VALUES (1)";

#[tokio::test]
async fn a_put_is_tried_until_the_file_is_there() {
    for fault in [Fault::Busy, Fault::InFlight] {
        for put in 0.. {
            let store = FaultyStore::over(InMemory::new());
            let writer = process(Arc::new(store.clone())).await;
            store.arm(fault, put);
            let landing = store.clone();
            tokio::spawn(async move {
                landing.hung.notified().await;
                tokio::time::sleep(Duration::from_millis(30)).await;
                landing.resume().await;
            });
            run(&writer, SCRIPT).await;
            let reader = process(Arc::clone(&store.files) as _).await;
            for table in ["t", "ice.default.t"] {
                assert_eq!(rows(&reader, &format!("SELECT * FROM {table}")).await, ["1"], "{fault:?} at put {put}");
            }
            if !store.has_struck() {
                assert!(put > 5);
                break;
            }
        }
    }
}

#[tokio::test]
async fn a_snapshot_that_stays_in_flight_is_in_doubt_and_keeps_its_files() {
    let store = FaultyStore::over(InMemory::new());
    let insert = "INSERT INTO t VALUES (2)";
    let writer = process(Arc::new(store.clone())).await;
    run(&writer, "CREATE TABLE t (k INT)").await;
    store.arm(Fault::InFlight, usize::MAX);
    run(&writer, "INSERT INTO t VALUES (1)").await;
    let mut puts = store.requests().into_iter().flatten();
    store.arm(Fault::InFlight, puts.position(|path| path.as_ref().ends_with("snapshot-1")).unwrap());
    assert_error(&try_rows(&writer, insert).await.unwrap_err(), ErrorKind::InDoubt, &["snapshot-2", "may or may not"]);
    store.resume().await;
    assert_eq!(rows(&process(Arc::clone(&store.files) as _).await, "SELECT * FROM t").await, ["1", "2"]);
}
