//! Declared schemas.

use std::process::Command;

use datafusion_paimon::PaimonSession;
use datafusion_paimon::sync::{Status, SyncOptions, sync};
use serde_json::{Value as Json, json};

use crate::support::{Warehouse, assert_mentions, rows, run};

/// Each table's status, and the text of all changes and errors.
async fn synced(session: &PaimonSession, script: &str, set: impl FnOnce(&mut SyncOptions)) -> (Vec<Status>, String) {
    let mut options = SyncOptions::default();
    set(&mut options);
    let outcomes = sync(session, script, &options).await.unwrap();
    let said =
        outcomes.iter().flat_map(|table| table.changes.iter().map(|change| &change.description).chain(&table.error));
    (outcomes.iter().map(|table| table.status).collect(), said.cloned().collect::<Vec<_>>().join("\n"))
}

async fn status(session: &PaimonSession, script: &str) -> Status {
    synced(session, script, |_| {}).await.0[0]
}

async fn shown(session: &PaimonSession, table: &str) -> String {
    rows(session, &format!("SHOW CREATE TABLE {table}"))
        .await
        .concat()
        .replace('`', "")
        .split_whitespace()
        .collect::<Vec<_>>()
        .join(" ")
}

#[tokio::test]
async fn sparks_types_are_created_and_a_second_run_plans_nothing() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    let script = "\u{feff}-- all; of them\r\nUSE shop; CREATE TABLE t (a TINYINT, b SMALLINT, c INT, d BIGINT, e FLOAT, f DOUBLE, g BOOLEAN, h STRING COMMENT 'x;y',
        i BINARY, j DATE, k TIMESTAMP_NTZ, l TIMESTAMP, m DECIMAL(9, 2), n ARRAY<INT>, o MAP<STRING, INT>, p STRUCT<x: INT NOT NULL>, q VARIANT)
        COMMENT 'all' TBLPROPERTIES ('primary-key' = 'c', 'metadata.iceberg.storage' = 'hadoop-catalog');
        CREATE TABLE u (k INT PRIMARY KEY) WITH ('comment' = 'c', 'metadata.iceberg.storage' = 'table-location',
          'metadata.iceberg.visibility' = 'latest', 'metadata.iceberg.format-version' = '3')";
    assert_eq!(synced(&session, script, |options| options.dry_run = true).await.0, [Status::Drift; 2]);
    assert!(!warehouse.folder("shop.t").exists());
    assert_eq!(synced(&session, script, |_| {}).await.0, [Status::Applied; 2]);
    assert_eq!(synced(&session, script, |_| {}).await, (vec![Status::InSync; 2], String::new()));
    assert_mentions(&shown(&session, "shop.t").await, &["p ROW<x INT>", "'metadata.iceberg.format-version' = '3'"]);
}

#[tokio::test]
async fn columns_are_added_and_widened_and_dropped_only_when_allowed() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(&session, "CREATE TABLE t (\"Id\" INT, gone INT, code CHAR(2), list ARRAY<INT>, s ROW<x VARCHAR(3) NOT NULL 'old'>) WITH ('kept' = 'yes'); INSERT INTO t (\"Id\", gone) VALUES (1, 2)").await;
    let script = "CREATE TABLE t (id BIGINT COMMENT 'key', added DATE, code STRING, list ARRAY<BIGINT>, s STRUCT<x: STRING COMMENT 'new'>) COMMENT 'about' WITH ('my.token' = 'hush')";
    let (statuses, said) = synced(&session, script, |_| {}).await;
    assert!(
        statuses == [Status::Drift]
            && said.contains("drop column `gone`: it needs `allow_drop`")
            && !said.contains("hush"),
        "{said}"
    );
    assert_eq!(rows(&session, "SELECT * FROM t").await, ["1 NULL 2 NULL NULL NULL"]);
    assert_eq!(
        synced(&session, script, |options| options.allow_drop = true).await,
        (vec![Status::Applied], "drop column `gone`".to_owned())
    );
    assert_eq!(status(&session, script).await, Status::InSync);
    assert_mentions(
        &shown(&session, "t").await,
        &["Id BIGINT COMMENT 'key', added DATE, code CHAR(2), list ARRAY<BIGINT>", "about", "kept"],
    );
}

#[tokio::test]
async fn an_unsafe_change_blocks_its_whole_table() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    let columns = "k INT, n BIGINT, s STRUCT<x: INT>, PRIMARY KEY (k)";
    run(&session, &format!("CREATE TABLE t ({columns})")).await;
    for (old, new, reason) in [
        ("n BIGINT", "n INT", "no widening"),
        ("n BIGINT", "n BIGINT NOT NULL", "may have NULL"),
        ("n BIGINT", "n BIGINT, m INT NOT NULL", "existing rows"),
        ("x: INT", "x: BIGINT", "inside a struct"),
        ("x: INT", "x: INT, y: INT", "inside a struct"),
        ("k INT", "k BIGINT", "type of a key"),
        ("KEY (k)", "KEY (k, n)", "new table"),
    ] {
        let (statuses, said) =
            synced(&session, &format!("CREATE TABLE t ({}, extra INT)", columns.replace(old, new)), |_| {}).await;
        assert!(statuses == [Status::Blocked] && said.contains(reason), "{new}: {said}");
    }
    assert_eq!(rows(&session, "SELECT count(*) FROM \"t$schemas\"").await, ["1"]);
}

#[tokio::test]
async fn each_table_fails_alone() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(&session, "CREATE TABLE odd (a INT, b INT); CREATE TABLE old (a INT) WITH ('metadata.iceberg.storage' = 'table-location')").await;
    warehouse.alter("default.odd", |schema| schema["fields"][1]["type"] = json!("HOLOGRAM"));
    let script = "CREATE TABLE odd (a BIGINT); CREATE TABLE old (a INT, v VARIANT); CREATE TABLE typo (a INTT);
        CREATE TABLE twice (a INT); CREATE TABLE twice (b INT); CREATE TABLE bare (d DECIMAL(9)); CREATE TABLE fine (a INT)";
    for dry_run in [true, false] {
        let (statuses, said) = synced(&session, script, |options| options.dry_run = dry_run).await;
        let last = if dry_run { Status::Drift } else { Status::Applied };
        assert_eq!(
            statuses,
            [&[Status::ReadFailed, Status::ExecutionFailed][..], &[Status::InvalidDeclaration; 4], &[last]].concat(),
            "{said}"
        );
        assert_mentions(&said, &["HOLOGRAM", "format-version", "INTT", "more than once", "both"]);
    }
    let error = sync(&session, "CREATE TABLE a (k INT);\nDROP TABLE fine", &SyncOptions::default()).await.unwrap_err();
    assert_mentions(&error.to_string(), &["line 2"]);
    assert!(!warehouse.folder("default.a").exists());
}

#[test]
fn the_exit_code_tells_sync_drift_and_failure_apart() {
    let warehouse = Warehouse::with(&[]);
    let file = format!("{}/schema.sql", warehouse.root());
    for (column, flag, code, status) in [
        ("BIGINT", "--dry-run", 3, "DRIFT"),
        ("BIGINT", "--allow-drop", 0, "APPLIED"),
        ("BIGINT", "--dry-run", 0, "IN_SYNC"),
        ("INT", "--dry-run", 1, "BLOCKED"),
    ] {
        std::fs::write(&file, format!("CREATE TABLE t (k {column})")).unwrap();
        let arguments = ["sync", "--warehouse", warehouse.root(), &file, flag, "--format", "json"];
        let output = Command::new(env!("CARGO_BIN_EXE_datafusion-paimon")).args(arguments).output().unwrap();
        let report: Json = serde_json::from_slice(&output.stdout).unwrap();
        assert_eq!((output.status.code(), &report["tables"][0]["status"]), (Some(code), &json!(status)));
    }
}

#[tokio::test]
async fn unquoted_names_find_what_java_spelled_with_capitals() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(&session, "CREATE DATABASE `Shop`; CREATE TABLE `Shop`.`Orders` (`ID` INT PRIMARY KEY)").await;
    assert_eq!(status(&session, "CREATE TABLE Shop.Orders (ID INT PRIMARY KEY)").await, Status::InSync);
}
