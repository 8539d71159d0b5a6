//! A named job loses and repeats nothing.

use datafusion_paimon::ingest::{DataMode, IngestOptions, Input, SchemaMode};

use super::{Lake, events};
use crate::support::{assert_mentions, run};

fn job(options: &mut IngestOptions) {
    options.job = Some("nightly".into());
    options.commit_rows = 2;
}

#[tokio::test]
async fn a_restart_skips_what_is_committed_even_after_expiry() {
    let lake = Lake::new("CREATE TABLE t (k INT)").await;
    lake.refuse("in.csv", "k\n1\n2\n3\nx\n", job, &["line 5"]).await;
    run(&lake.session, "INSERT INTO t VALUES (0); CALL sys.expire_snapshots(`table` => 't', retain_max => 1)").await;
    for skipped in [2, 5] {
        assert_eq!(lake.ingest("in.csv", "k\n1\n2\n3\n4\n5\n", job).await.skipped, skipped);
        assert_eq!(lake.rows("t").await, ["0", "1", "2", "3", "4", "5"]);
    }
}

#[tokio::test]
async fn a_restart_does_not_replace_the_table_again() {
    let lake = Lake::new("CREATE TABLE t AS SELECT 'old' AS other").await;
    for input in ["k\n1\n", "k\n1\n2\n"] {
        lake.ingest("in.csv", input, |options| {
            job(options);
            options.schema_mode = SchemaMode::Recreate;
            options.data_mode = DataMode::Overwrite;
        })
        .await;
    }
    assert_eq!(lake.rows("t").await, ["1", "2"]);
}

#[tokio::test]
async fn another_input_under_the_same_name_is_refused() {
    let lake = Lake::new("").await;
    lake.ingest("in.csv", "k\n1\n2\n3\n", job).await;
    for other in ["k\n1\n9\n3\n4\n", "k\n1\n2\n"] {
        let refusal = lake.try_input(Input::file(lake.file("in.csv", other)), job).await.unwrap_err().to_string();
        assert_mentions(&refusal, &["job nightly", "first 3 records", "new job name", "nothing was committed"]);
        assert!(!refusal.contains("through line"), "{refusal}");
    }
    assert_eq!(lake.rows("t").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_table_that_is_behind_the_others_catches_up_alone() {
    let lake = Lake::new("").await;
    let pair = |k: i32| {
        let event = events(&format!("c null {{\"k\":{k}}}"));
        event.clone() + &event.replace("Items", "other")
    };
    let input = pair(1) + "bad\n" + &pair(2) + &pair(3);
    let rejects = lake.file("rejects", "");
    let set = |options: &mut IngestOptions| {
        job(options);
        options.table = None;
        options.rejects = Some(rejects.clone().into());
    };
    lake.ingest("in.json", &input, set).await;
    run(&lake.session, "CALL sys.rollback_to('other', snapshot_id => 1)").await;
    assert_eq!(lake.ingest("in.json", &input, set).await.records, 2);
    assert_eq!([lake.rows("items").await, lake.rows("other").await], [["1", "2", "3"]; 2]);
    assert_eq!(std::fs::read_to_string(&rejects).unwrap().lines().count(), 1);
}

#[tokio::test]
async fn rejects_are_told_apart_by_their_input() {
    let lake = Lake::new("CREATE TABLE a (k INT); CREATE TABLE b (k INT)").await;
    let rejects = lake.file("rejects", "");
    for (name, content) in [("a.csv", "k\n1\n2,2\n3\n"), ("b.csv", "k\nx\n1\n")] {
        for rejected in [1, 0] {
            let report = lake.ingest(name, content, |options| {
                job(options);
                options.table = None;
                options.rejects = (rejected > 0).then(|| rejects.clone().into());
            });
            assert_eq!(report.await.rejected, rejected);
        }
    }
}
