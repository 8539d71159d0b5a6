//! Each query sees the newest snapshot, and one snapshot throughout.

use std::fs;
use std::sync::Arc;

use datafusion::physical_plan::collect;
use datafusion_paimon::{ErrorKind, PaimonTable};
use serde_json::json;

use crate::folders;
use crate::recorder::Recorder;
use crate::support::{Warehouse, assert_error, java_rows, lines, rows, sample, session, text, try_rows};

/// It has 60 rows before its last commit, and 63 after.
const PLAIN: &str = "spark.append_plain";

#[tokio::test]
async fn another_process_appends() {
    let warehouse = Warehouse::with(&[PLAIN]);
    let commit = warehouse.undo_commit(PLAIN);
    let session = warehouse.session().await;
    let folder = warehouse.folder(PLAIN);
    session.context().register_table("registered", Arc::new(PaimonTable::open(text(&folder)).await.unwrap())).unwrap();
    rows(&session, &format!("CREATE EXTERNAL TABLE outside STORED AS PAIMON LOCATION '{}'", text(&folder))).await;
    rows(&session, "CREATE VIEW viewed AS SELECT * FROM spark.append_plain").await;

    for expected in ["60", "63"] {
        for table in [PLAIN, "registered", "outside", "viewed"] {
            assert_eq!(rows(&session, &format!("SELECT count(*) FROM {table}")).await, [expected], "{table}");
        }
        commit.redo();
    }
}

#[tokio::test]
async fn cached_superseded_rows_follow_commits_and_rollbacks() {
    let table = "spark.keyed_overlapping";
    let warehouse = Warehouse::with(&[table]);
    let all = "SELECT * FROM spark.keyed_overlapping";
    let commits = [(); 3].map(|()| warehouse.undo_commit(table));
    let session = warehouse.session().await;
    let mut history = Vec::new();
    for commit in commits.iter().rev() {
        history.push(rows(&session, all).await);
        commit.redo();
        assert_eq!(rows(&session, all).await, rows(&warehouse.session().await, all).await);
    }
    assert_eq!(rows(&session, all).await, java_rows(table));
    assert_eq!(history.iter().map(Vec::len).collect::<Vec<_>>(), [60, 67, 60]);

    for earlier in history.iter().rev() {
        warehouse.undo_commit(table);
        assert_eq!(&rows(&session, all).await, earlier);
    }
}

/// Commits while the first of the query's two counts is planned.
async fn assert_one_snapshot(sql: &str) {
    let warehouse = Warehouse::with(&[PLAIN]);
    let commit = warehouse.undo_commit(PLAIN);
    // The first scan has chosen its snapshot by the time it reads a manifest list.
    let once = std::sync::Once::new();
    let store = Recorder::before_each_read(move |path| {
        if path.contains("manifest-list") {
            once.call_once(|| commit.redo());
        }
        Ok(())
    });
    let session = session(warehouse.root(), store.options()).await;
    rows(&session, "SET datafusion.execution.planning_concurrency = 1").await;
    assert_eq!(rows(&session, sql).await, ["60 60"], "{sql}");
    assert_eq!(rows(&session, sql).await, ["63 63"], "{sql}");
}

#[tokio::test]
async fn a_commit_between_two_scans_of_a_query_is_not_seen() {
    let count = "(SELECT count(*) AS n FROM spark.append_plain)";
    assert_one_snapshot(&format!("SELECT * FROM {count} AS a, {count} AS b")).await;
    assert_one_snapshot(&format!("SELECT {count} AS a, count(*) FROM paimon.spark.append_plain")).await;
}

#[tokio::test]
async fn a_system_table_shares_the_snapshot_of_its_query() {
    let files = r#"(SELECT sum(record_count) FROM spark."append_plain$files")"#;
    assert_one_snapshot(&format!("SELECT {files}, count(*) FROM spark.append_plain")).await;
}

#[tokio::test]
async fn a_plan_keeps_its_snapshot_while_later_queries_move_on() {
    let table = "spark.history";
    let warehouse = Warehouse::with(&[table]);
    let commit = warehouse.undo_commit(table);
    let session = warehouse.session().await;
    let plan = session.sql("SELECT * FROM spark.history").await.unwrap().create_physical_plan().await.unwrap();
    commit.redo();
    assert_eq!(rows(&session, "SELECT * FROM spark.history").await, java_rows(table));
    assert_eq!(lines(&collect(plan, session.context().task_ctx()).await.unwrap()), java_rows("spark.history.snapshot"));
}

#[tokio::test]
async fn a_new_table_is_found_and_a_dropped_one_is_gone() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    let listing = "SELECT table_name FROM information_schema.tables WHERE table_schema = 'spark'";
    warehouse.add("spark.history");
    assert_eq!(rows(&session, "SELECT * FROM spark.history").await, java_rows("spark.history"));
    warehouse.add(PLAIN);
    fs::remove_dir_all(warehouse.folder("spark.history")).unwrap();
    assert_eq!(rows(&session, listing).await, ["append_plain"]);
    let error = try_rows(&session, "SELECT * FROM spark.history").await.unwrap_err();
    assert_error(&error, ErrorKind::NotFound, &["spark.history"]);
}

/// The two tables have the same schema and snapshot ids, so only the files' contents tell them apart.
#[tokio::test]
async fn a_table_that_is_created_again_is_read_afresh() {
    let warehouse = Warehouse::with(&["spark.keyed_partial"]);
    let session = warehouse.session().await;
    let folder = warehouse.folder("spark.keyed_partial");
    assert_eq!(rows(&session, "SELECT * FROM spark.keyed_partial").await, java_rows("spark.keyed_partial"));
    fs::remove_dir_all(&folder).unwrap();
    folders::copy(&sample("spark.keyed_sequence_field"), &folder);
    assert_eq!(rows(&session, "SELECT * FROM spark.keyed_partial").await, java_rows("spark.keyed_sequence_field"));
}

#[tokio::test]
async fn an_option_changes_the_winners_without_a_snapshot() {
    let table = "spark.keyed_sequence_field";
    let warehouse = Warehouse::with(&[table]);
    let session = warehouse.session().await;
    let all = "SELECT * FROM spark.keyed_sequence_field";
    assert_eq!(rows(&session, all).await, java_rows(table));
    warehouse.alter(table, |schema| drop(schema["options"].as_object_mut().unwrap().remove("sequence.field")));
    assert_eq!(rows(&session, all).await, ["1 4 late", "2 5 tied, later", "3 0 has version", "4 NULL no version"]);
}

#[tokio::test]
async fn a_renamed_column_is_followed_by_the_catalog_and_reported_by_an_open_table() {
    let table = "spark.history";
    let warehouse = Warehouse::with(&[table]);
    let session = warehouse.session().await;
    let opened = PaimonTable::open(text(&warehouse.folder(table))).await.unwrap();
    session.context().register_table("opened", Arc::new(opened)).unwrap();
    warehouse.alter(table, |schema| schema["fields"][1]["name"] = json!("word"));

    assert_eq!(rows(&session, "SELECT k, word FROM spark.history").await, java_rows(table));
    assert_eq!(rows(&session, "SELECT k FROM opened").await, ["1", "2", "3"]);
    for sql in ["SELECT v FROM opened", "SELECT k FROM opened WHERE v = 'two'"] {
        assert_error(&try_rows(&session, sql).await.unwrap_err(), ErrorKind::Conflict, &["column \"v\" has changed"]);
    }
}
