//! Writes whose storage fails part of the way.

use std::sync::Arc;

use datafusion_paimon::{ErrorKind, PaimonSession};

use crate::recorder::{Interference, Recorder};
use crate::support::{Warehouse, assert_error, rows, run, session, try_rows};

/// A published table with the row (1, 'old'), a session on a store that can fail, and a sound one.
async fn table(options: &str) -> (Warehouse, Arc<Recorder>, PaimonSession, PaimonSession) {
    let warehouse = Warehouse::with(&[]);
    let store = Recorder::new();
    let writer = session(warehouse.root(), store.options()).await;
    let reader = warehouse.session_with_ice().await;
    let script = format!(
        "CREATE TABLE t (k INT, v STRING) WITH ('metadata.iceberg.storage' = 'hadoop-catalog'{options});
         INSERT INTO t VALUES (1, 'old')"
    );
    run(&reader, &script).await;
    (warehouse, store, writer, reader)
}

#[tokio::test]
async fn a_failed_publication_says_so_and_the_next_commit_catches_up() {
    // Creating a file is tried three times.
    for (file, times) in [("/metadata/snap-", 1), ("v2.metadata.json", 3), ("version-hint.text", 1)] {
        let (_warehouse, store, writer, reader) = table("").await;
        (0..times).for_each(|_| store.interfere(file, Interference::Fail));
        let error = try_rows(&writer, "INSERT INTO t VALUES (2, 'new')").await.unwrap_err();
        assert_error(&error, ErrorKind::Committed, &["is committed", "the connection broke", "sys.publish_iceberg"]);
        assert_eq!(rows(&reader, "SELECT k FROM t").await, ["1", "2"]);
        run(&writer, "INSERT INTO t VALUES (3, 'new')").await;
        assert_eq!(rows(&reader, "SELECT k FROM ice.default.t").await, ["1", "2", "3"]);
        assert_eq!(rows(&reader, "SELECT k FROM ice.default.t VERSION AS OF 2").await, ["1", "2"]);
    }
}

#[tokio::test]
async fn a_snapshot_is_committed_once_whether_or_not_its_failed_request_took_effect() {
    for interference in [Interference::Fail, Interference::FailAfterwards] {
        let (_warehouse, store, writer, reader) = table("").await;
        store.interfere("/snapshot/snapshot-2", interference);
        assert_eq!(rows(&writer, "INSERT INTO t VALUES (2, 'new')").await, ["1"]);
        assert_eq!(store.pending(), 0);
        assert_eq!(rows(&reader, "SELECT k FROM ice.default.t").await, ["1", "2"]);
        assert_eq!(rows(&reader, "SELECT snapshot_id FROM \"t$snapshots\"").await, ["1", "2"]);
    }
}

#[tokio::test]
async fn a_failure_before_the_snapshot_leaves_the_folder_as_it_was() {
    for file in [".parquet", "/manifest/manifest-", "/manifest/manifest-list-"] {
        let (warehouse, store, writer, _) = table("").await;
        let before = warehouse.files("default.t", "");
        store.interfere(file, Interference::FailAfterwards);
        let error = try_rows(&writer, "UPDATE t SET v = 'new'").await.unwrap_err();
        assert_error(&error, ErrorKind::Storage, &["the connection broke"]);
        assert_eq!(warehouse.files("default.t", ""), before, "{file}");
    }
}

#[tokio::test]
async fn a_stop_between_the_two_snapshots_shows_the_old_rows_until_the_next_write() {
    let options = ", 'primary-key' = 'k', 'bucket' = '4', 'deletion-vectors.enabled' = 'true',
        'metadata.iceberg.format-version' = '3'";
    let next_writes = [
        ("INSERT INTO t VALUES (5, 'other')", &["1 new", "5 other"][..]),
        ("UPDATE t SET v = v || 'er'", &["1 newer"]),
        ("CALL sys.compact('t')", &["1 new"]),
    ];
    for (next, expected) in next_writes {
        let (_warehouse, store, writer, reader) = table(options).await;
        (0..100).for_each(|_| store.interfere("/snapshot/snapshot-4", Interference::Fail));
        let error = try_rows(&writer, "INSERT INTO t VALUES (1, 'new')").await.unwrap_err();
        assert_error(&error, ErrorKind::Committed, &["the data is committed", "sys.compact"]);
        for (sql, expected) in [("SELECT 1", &["1 old"][..]), (next, expected)] {
            run(&reader, sql).await;
            assert_eq!(rows(&reader, "SELECT * FROM t").await, expected, "{sql}");
            assert_eq!(rows(&reader, "SELECT * FROM ice.default.t").await, expected, "{sql}");
        }
    }
}

#[tokio::test]
async fn expiry_deletes_nothing_while_the_publication_is_behind() {
    let (_warehouse, store, writer, reader) = table("").await;
    (0..100).for_each(|_| store.interfere(".metadata.json", Interference::Fail));
    try_rows(&writer, "INSERT OVERWRITE t VALUES (2, 'new')").await.unwrap_err();
    let error = try_rows(&writer, "CALL sys.expire_snapshots('t', 1)").await.unwrap_err();
    assert_error(&error, ErrorKind::Storage, &["no snapshot was expired"]);
    assert_eq!(rows(&reader, "SELECT * FROM ice.default.t").await, ["1 old"]);
}

#[tokio::test]
async fn an_unreachable_catalog_is_named_and_loses_no_commit() {
    // It hangs up on every caller.
    let listener = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap().to_string();
    std::thread::spawn(move || listener.incoming().for_each(drop));
    for (storage, key, scheme, service) in
        [("rest", "rest.uri", "http", "REST catalog"), ("hive", "uri", "thrift", "Hive metastore")]
    {
        let warehouse = Warehouse::with(&[]);
        let session = warehouse.session_with_ice().await;
        let options = format!(
            "'metadata.iceberg.storage' = '{storage}-catalog', 'metadata.iceberg.{key}' = '{scheme}://{address}'"
        );
        run(&session, &format!("CREATE TABLE t (k INT) WITH ({options})")).await;
        let error = try_rows(&session, "INSERT INTO t VALUES (1)").await.unwrap_err();
        assert_error(&error, ErrorKind::Committed, &[service, &address, "does not answer"]);
        assert_eq!(rows(&session, "SELECT * FROM t UNION ALL SELECT * FROM ice.default.t").await, ["1", "1"]);
        run(&session, "DROP TABLE t").await;
    }
}
