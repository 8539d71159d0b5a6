//! The duties after a commit that depend on time, or on files that SQL cannot make.

use std::fs::{self, File};
use std::time::{Duration, SystemTime};

use chrono::{Days, Utc};
use serde_json::{Value as Json, json};

use crate::support::{Warehouse, rows, run};

const TABLE: &str = "default.t";
const DAY_MILLIS: i64 = 24 * 3600 * 1000;

fn backdate_snapshot(warehouse: &Warehouse, id: i64, days: i64) {
    let file = warehouse.folder(TABLE).join(format!("snapshot/snapshot-{id}"));
    let mut snapshot: Json = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
    snapshot["timeMillis"] = json!(snapshot["timeMillis"].as_i64().unwrap() - days * DAY_MILLIS);
    fs::write(file, snapshot.to_string()).unwrap();
}

#[tokio::test]
async fn each_day_that_has_ended_gets_a_tag_and_the_oldest_go() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(&session, "CREATE TABLE t (k INT) WITH ('snapshot.time-retained' = '30 d')").await;
    for (id, days) in [(1, 5), (2, 3), (3, 3), (4, 2)] {
        run(&session, &format!("INSERT INTO t VALUES ({id})")).await;
        backdate_snapshot(&warehouse, id, days);
    }
    run(
        &session,
        "ALTER TABLE t SET ('tag.automatic-creation' = 'process-time', 'tag.num-retained-max' = '3',
            'sink.process-time-zone' = 'UTC');
         INSERT INTO t VALUES (5)",
    )
    .await;
    let tag = |days, id| format!("{} {id}", Utc::now().date_naive() - Days::new(days));
    assert_eq!(
        rows(&session, r#"SELECT tag_name, snapshot_id FROM "t$tags""#).await,
        [tag(4, 2), tag(3, 4), tag(1, 5)]
    );
}

#[tokio::test]
async fn the_first_commit_of_a_check_interval_expires_partitions() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(
        &session,
        "CREATE TABLE t (k INT, dt STRING) PARTITIONED BY (dt)
            WITH ('partition.expiration-time' = '7 d', 'partition.expiration-check-interval' = '3650 d');
         INSERT INTO t VALUES (1, '2001-01-01');
         INSERT INTO t VALUES (2, '2999-01-01')",
    )
    .await;
    assert_eq!(rows(&session, "SELECT k FROM t").await, ["1", "2"]);
    backdate_snapshot(&warehouse, 2, 3651);
    run(&session, "INSERT INTO t VALUES (3, '2999-01-01')").await;
    assert_eq!(rows(&session, "SELECT k FROM t").await, ["2", "3"]);
}

#[tokio::test]
async fn an_idle_consumer_stops_holding_snapshots() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(
        &session,
        "CREATE TABLE t (k INT) WITH ('consumer.expiration-time' = '1 h', 'snapshot.num-retained.min' = '1',
            'snapshot.num-retained.max' = '1')",
    )
    .await;
    let consumer = warehouse.folder(TABLE).join("consumer/consumer-job");
    fs::create_dir(consumer.parent().unwrap()).unwrap();
    fs::write(&consumer, r#"{"nextSnapshot": 1}"#).unwrap();
    let snapshots = r#"SELECT snapshot_id FROM "t$snapshots""#;
    run(&session, "INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)").await;
    assert_eq!(rows(&session, snapshots).await, ["1", "2"]);

    File::open(&consumer).unwrap().set_modified(SystemTime::now() - Duration::from_secs(7200)).unwrap();
    run(&session, "INSERT INTO t VALUES (3)").await;
    assert_eq!(rows(&session, snapshots).await, ["3"]);
    assert!(!consumer.exists());
}

#[tokio::test]
async fn a_statement_marks_its_partitions_as_done() {
    let warehouse = Warehouse::with(&[]);
    run(
        &warehouse.session().await,
        "CREATE TABLE t (k INT, p STRING) PARTITIONED BY (p);
         INSERT INTO t VALUES (1, 'before');
         ALTER TABLE t SET ('partition.end-input-to-done' = 'true');
         INSERT INTO t VALUES (2, 'a/b')",
    )
    .await;
    let marker: Json =
        serde_json::from_slice(&fs::read(warehouse.folder(TABLE).join("p=a%2Fb/_SUCCESS")).unwrap()).unwrap();
    assert!(marker["creationTime"].is_i64() && marker["modificationTime"].is_i64(), "{marker}");
    assert!(!warehouse.folder(TABLE).join("p=before/_SUCCESS").exists());
}
