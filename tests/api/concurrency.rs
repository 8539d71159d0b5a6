//! Several sessions on one table.

use datafusion_paimon::{ErrorKind, PaimonSession};
use futures::future::join_all;

use crate::recorder::{Interference, Recorder};
use crate::support::{Warehouse, assert_error, rows, run, session, try_rows};

const LATEST: &str = "'metadata.iceberg.storage' = 'hadoop-catalog', 'metadata.iceberg.format-version' = '3',
    'metadata.iceberg.visibility' = 'latest', 'commit.max-retries' = '200', 'commit.max-retry-wait' = '100 ms'";

/// What follows `(k INT, n INT` in `CREATE TABLE`, up to the last options.
const APPEND: [&str; 2] = [") WITH (", ") WITH ('deletion-vectors.enabled' = 'true',"];
const KEYED: [&str; 3] = [
    ", PRIMARY KEY (k)) WITH ('bucket' = '1',",
    ", PRIMARY KEY (k)) WITH (",
    ", PRIMARY KEY (k)) WITH ('bucket' = '1', 'deletion-vectors.enabled' = 'true',",
];

fn every_kind() -> impl Iterator<Item = &'static str> {
    APPEND.into_iter().chain(KEYED)
}

/// A table with the rows (1, 0) and (2, 0), from two commits.
async fn table(kind: &str) -> Warehouse {
    let warehouse = Warehouse::with(&[]);
    let script = format!(
        "CREATE TABLE t (k INT, n INT{kind} {LATEST}); INSERT INTO t VALUES (1, 0); INSERT INTO t VALUES (2, 0)"
    );
    run(&warehouse.session().await, &script).await;
    warehouse
}

async fn assert_rows(warehouse: &Warehouse, columns: &str, expected: &[&str], kind: &str) {
    let session = warehouse.session_with_ice().await;
    for table in ["t", "ice.default.t"] {
        assert_eq!(rows(&session, &format!("SELECT {columns} FROM {table}")).await, expected, "{table} {kind}");
    }
}

/// A session whose next commit is overtaken by the script, just as it creates its snapshot.
async fn overtaken_by(warehouse: &Warehouse, script: &str) -> PaimonSession {
    let store = Recorder::new();
    let rival = warehouse.session().await;
    let script = script.to_owned();
    // A task of its own, because two statements on one stack are too deep for a debug build.
    let overtake = async { tokio::spawn(async move { run(&rival, &script).await }).await.unwrap() };
    store.interfere("/snapshot/snapshot-", Interference::Delay(Box::pin(overtake)));
    session(warehouse.root(), store.options()).await
}

async fn race(kinds: impl IntoIterator<Item = &str>, winner: &str, loser: &str, expected: &[&str]) {
    for kind in kinds {
        let warehouse = table(kind).await;
        run(&overtaken_by(&warehouse, winner).await, loser).await;
        assert_rows(&warehouse, "*", expected, kind).await;
    }
}

#[tokio::test]
async fn the_later_commit_of_a_key_wins() {
    let winner = "INSERT INTO t VALUES (1, 1), (1, 2), (3, 3)";
    race(KEYED, winner, "INSERT INTO t VALUES (1, 9), (3, 9)", &["1 9", "2 0", "3 9"]).await;
}

#[tokio::test]
async fn an_overtaken_update_reads_again() {
    race(every_kind(), "UPDATE t SET n = n + 1", "UPDATE t SET n = n + 10 WHERE k = 1", &["1 11", "2 1"]).await;
}

#[tokio::test]
async fn an_overtaken_update_revives_no_row() {
    race(every_kind(), "DELETE FROM t WHERE k = 1", "UPDATE t SET n = 1", &["2 1"]).await;
    race(every_kind(), "TRUNCATE TABLE t", "UPDATE t SET n = 1", &[]).await;
}

#[tokio::test]
async fn two_merges_insert_a_row_once() {
    let merge = "MERGE INTO t USING (VALUES (3)) s (k) ON t.k = s.k
        WHEN MATCHED THEN UPDATE SET n = n + 1 WHEN NOT MATCHED THEN INSERT VALUES (s.k, 1)";
    race(every_kind(), merge, merge, &["1 0", "2 0", "3 2"]).await;
}

#[tokio::test]
async fn a_compaction_and_a_change_both_survive() {
    let compact = "CALL sys.compact('t')";
    for (change, expected) in
        [("INSERT INTO t VALUES (3, 3)", &["1 0", "2 0", "3 3"][..]), ("DELETE FROM t WHERE k = 1", &["2 0"])]
    {
        race(every_kind(), compact, change, expected).await;
        race(APPEND.into_iter().chain([KEYED[0]]), change, compact, expected).await;
    }
}

#[tokio::test]
async fn a_column_that_is_added_during_an_insert_is_published() {
    race(
        every_kind(),
        "ALTER TABLE t ADD c INT",
        "INSERT INTO t (k, n) VALUES (3, 3)",
        &["1 0 NULL", "2 0 NULL", "3 3 NULL"],
    )
    .await;
}

#[tokio::test]
async fn a_commit_without_retries_reports_its_conflict_and_leaves_no_file() {
    let warehouse = table(APPEND[0]).await;
    run(&warehouse.session().await, "ALTER TABLE t SET ('commit.max-retries' = '0')").await;
    let session = overtaken_by(&warehouse, "INSERT INTO t VALUES (3, 3)").await;
    let error = try_rows(&session, "INSERT INTO t VALUES (4, 4)").await.unwrap_err();
    assert_error(&error, ErrorKind::Conflict, &["nothing was committed"]);
    assert_rows(&warehouse, "k", &["1", "2", "3"], "").await;
    assert_eq!(warehouse.files("default.t", ".parquet").len(), 3);
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn free_running_sessions_lose_nothing() {
    for kind in every_kind() {
        let warehouse = table(kind).await;
        let writer = async |number: i32| {
            let session = warehouse.session().await;
            for round in 0..3 {
                run(&session, &format!("INSERT INTO t VALUES ({}, 0)", 10 * number + round)).await;
                run(&session, "UPDATE t SET n = n + 1 WHERE k = 1").await;
                if number == 1 {
                    run(&session, "CALL sys.compact('t')").await;
                }
            }
        };
        join_all((1..=3).map(writer)).await;
        assert_rows(&warehouse, "count(*), sum(n)", &["11 9"], kind).await;
    }
}

#[tokio::test]
async fn an_overtaken_publisher_leaves_no_file() {
    let warehouse = Warehouse::with(&[]);
    let publish = "CALL sys.publish_iceberg('t')";
    let store = Recorder::new();
    let rival = warehouse.session().await;
    run(&rival, "CREATE TABLE t (k INT); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)").await;
    let overtake = async move { tokio::spawn(async move { run(&rival, publish).await }).await.unwrap() };
    store.interfere("/metadata/snap-2-", Interference::Delay(Box::pin(overtake)));
    run(&session(warehouse.root(), store.options()).await, publish).await;
    assert_eq!(store.pending(), 0);
    // The winner's list and manifest for each snapshot.
    assert_eq!(warehouse.files("default.t", ".avro").len(), 4);
    assert!(rows(&warehouse.session().await, "CALL sys.verify('t')").await[0].starts_with("ok "));
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_table_is_dropped_whole_while_two_writers_loop() {
    let warehouse = Warehouse::with(&[]);
    let [first, second, dropper] = [warehouse.session().await, warehouse.session().await, warehouse.session().await];
    for round in 0..8 {
        run(&dropper, "CREATE TABLE t (k INT, p INT) PARTITIONED BY (p)").await;
        assert_eq!(rows(&dropper, "SELECT count(*) FROM t").await, ["0"]);
        let write = async |session: PaimonSession| {
            while try_rows(&session, "INSERT INTO t SELECT value, value FROM range(4)").await.is_ok() {}
        };
        let writers = [first.clone(), second.clone()].map(|session| tokio::spawn(write(session)));
        tokio::time::sleep(std::time::Duration::from_millis(60 + 13 * round)).await;
        run(&dropper, "DROP TABLE t").await;
        futures::future::try_join_all(writers).await.unwrap();
        assert!(rows(&dropper, "SHOW TABLES FROM paimon.default").await.is_empty());
    }
}
