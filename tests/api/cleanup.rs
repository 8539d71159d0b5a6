//! Which files expiry and orphan removal delete.

use std::fs;
use std::time::SystemTime;

use crate::support::{Warehouse, rows, run};

#[tokio::test]
async fn a_data_file_goes_with_the_last_snapshot_tag_or_branch_that_needs_it() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    let steps = [
        ("CREATE TABLE t AS SELECT 1 AS a; CALL sys.create_tag('t', 'one')", 1),
        ("INSERT OVERWRITE t VALUES (2); INSERT OVERWRITE t VALUES (3)", 3),
        ("CALL sys.expire_snapshots('t', 1)", 2),
        ("CALL sys.create_branch('t', 'side', 'one'); INSERT INTO \"t$branch_side\" VALUES (4)", 3),
        ("CALL sys.delete_tag('t', 'one')", 3),
        ("CALL sys.delete_branch('t', 'side')", 1),
        ("INSERT INTO t VALUES (5); CALL sys.rollback_to(table => 't', snapshot_id => 3)", 1),
    ];
    for (script, files) in steps {
        run(&session, script).await;
        assert_eq!(warehouse.files("default.t", ".parquet").len(), files, "{script}");
    }
    assert_eq!(rows(&warehouse.session().await, "SELECT a FROM t").await, ["3"]);
}

#[tokio::test]
async fn a_consumer_keeps_the_snapshots_that_it_has_not_read() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    let consumers = warehouse.folder("default.t").join("consumer");
    run(&session, "CREATE TABLE t AS SELECT 1 AS a; INSERT OVERWRITE t VALUES (2); INSERT OVERWRITE t VALUES (3)")
        .await;
    fs::create_dir(&consumers).unwrap();
    fs::write(consumers.join("consumer-job"), r#"{"nextSnapshot": 2}"#).unwrap();
    assert_eq!(rows(&session, "CALL sys.expire_snapshots('t', 1)").await, ["1"]);
    assert_eq!(rows(&warehouse.session().await, "SELECT a FROM t VERSION AS OF 2").await, ["2"]);
}

#[tokio::test]
async fn only_old_files_that_nothing_needs_are_orphans() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    let folder = warehouse.folder("default.t");
    let script =
        "CREATE TABLE t (k INT PRIMARY KEY) WITH ('deletion-vectors.enabled' = 'true', 'changelog-producer' = 'input',
          'metadata.iceberg.storage' = 'table-location', 'metadata.iceberg.format-version' = '3');
        INSERT INTO t VALUES (1), (2); CALL sys.create_tag('t', 'one'); CALL sys.create_branch('t', 'side');
        INSERT INTO \"t$branch_side\" VALUES (3); INSERT OVERWRITE t VALUES (4), (5);
        CALL sys.expire_snapshots('t', 1); DELETE FROM t WHERE k = 4";
    run(&session, script).await;
    let orphans = ["bucket-0/data-lost-0.parquet", "index/index-lost-0", "manifest/manifest-lost-0"];
    orphans.iter().chain(&["notes.txt"]).for_each(|name| fs::write(folder.join(name), "lost").unwrap());
    for file in warehouse.files("default.t", "") {
        fs::File::open(file).unwrap().set_modified(SystemTime::UNIX_EPOCH).unwrap();
    }
    fs::write(folder.join("bucket-0/data-young-0.parquet"), "being written").unwrap();

    let mut files = warehouse.files("default.t", "");
    for is_dry_run in [true, false] {
        let found =
            rows(&session, &format!("CALL sys.remove_orphan_files(table => 't', dry_run => {is_dry_run})")).await;
        let found: Vec<_> = found.iter().map(|row| row.split_once("/default.db/t/").unwrap().1).collect();
        assert_eq!(found, orphans.map(|name| format!("{name} 4")));
        files.retain(|file| is_dry_run || !orphans.iter().any(|name| file.ends_with(name)));
        assert_eq!(warehouse.files("default.t", ""), files);
    }
}
