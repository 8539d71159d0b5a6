//! A statement is paused before each of its requests in turn, while another process acts on its table.

use std::sync::Arc;

use datafusion_paimon::{Error, ErrorKind, PaimonSession};
use object_store::memory::InMemory;

use crate::faulty_store::{Fault, FaultyStore, process};
use crate::support::{rows, run, try_rows};

const THREE_ROWS: &str =
    "CREATE TABLE t (k INT); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2); INSERT INTO t VALUES (3)";

struct Ending {
    /// Whether the statement had written a file when it was paused.
    had_written: bool,
    outcome: Result<(), Option<ErrorKind>>,
    reader: PaimonSession,
    place: String,
}

async fn endings(setup: &str, paused: &str, meanwhile: &str) -> Vec<Ending> {
    let start = Arc::new(InMemory::new());
    run(&process(Arc::clone(&start) as _).await, setup).await;
    let mut endings = Vec::new();
    loop {
        let store = FaultyStore::over(start.fork());
        let writer = process(Arc::new(store.clone())).await;
        store.arm(Fault::Pause, endings.len());
        let mut running = Box::pin(try_rows(&writer, paused));
        tokio::select! {
            result = &mut running => break assert!(result.is_ok() && endings.len() > 10, "{result:?}"),
            () = store.hung.notified() => {}
        }
        let had_written = store.requests().iter().any(Option::is_some);
        run(&process(Arc::clone(&store.files) as _).await, meanwhile).await;
        store.resume().await;
        let result = running.await;
        endings.push(Ending {
            had_written,
            place: format!("paused at request {}: {result:?}", endings.len()),
            outcome: result.map(drop).map_err(|error| Error::find_in(&error).map(Error::kind)),
            reader: process(Arc::clone(&store.files) as _).await,
        });
    }
    endings
}

impl Ending {
    async fn rows(&self) -> Vec<String> {
        let findings = rows(&self.reader, "CALL sys.verify('t')").await;
        assert!(findings[0].starts_with("ok"), "{}: {findings:?}", self.place);
        rows(&self.reader, "SELECT * FROM t").await
    }
}

#[tokio::test]
async fn an_overwrite_from_the_table_itself_keeps_a_half_finished_insert() {
    let setup = "CREATE TABLE t (k INT PRIMARY KEY, v INT) WITH ('bucket' = '1', 'deletion-vectors.enabled' = 'true');
        INSERT INTO t VALUES (1, 1)";
    let insert = "INSERT INTO t VALUES (2, 2)";
    let overwrite = "INSERT OVERWRITE t SELECT * FROM t";
    for (paused, meanwhile) in [(insert, overwrite), (overwrite, insert)] {
        for ending in endings(setup, paused, meanwhile).await {
            assert_eq!(ending.outcome, Ok(()), "{}", ending.place);
            assert_eq!(ending.rows().await, ["1 1", "2 2"], "{}", ending.place);
        }
    }
}

#[tokio::test]
async fn an_insert_leaves_a_table_alone_that_was_created_in_place_of_its_own() {
    let meanwhile = "DROP TABLE t; CREATE TABLE t (x STRING); INSERT INTO t VALUES ('new')";
    let endings = endings(THREE_ROWS, "INSERT INTO t VALUES (4)", meanwhile).await;
    for ending in endings.iter().filter(|ending| ending.had_written) {
        assert_eq!(ending.rows().await, ["new"], "{}", ending.place);
    }
    let first = endings.iter().find(|ending| ending.had_written).unwrap();
    assert_eq!(first.outcome, Err(Some(ErrorKind::Conflict)), "{}", first.place);
}

#[tokio::test]
async fn the_name_of_a_table_that_was_dropped_during_an_insert_is_free() {
    for ending in endings(THREE_ROWS, "INSERT INTO t VALUES (4)", "DROP TABLE t").await {
        assert!(rows(&ending.reader, "SHOW TABLES FROM paimon.default").await.is_empty(), "{}", ending.place);
        run(&ending.reader, "CREATE TABLE t (x STRING); INSERT INTO t VALUES ('new')").await;
        assert_eq!(ending.rows().await, ["new"], "{}", ending.place);
    }
}

#[tokio::test]
async fn an_insert_does_not_bring_back_what_was_rolled_back() {
    let rollback = "CALL sys.rollback_to('t', snapshot_id => 1)";
    let again = format!("{rollback}; INSERT INTO t VALUES (5); INSERT INTO t VALUES (6)");
    for (meanwhile, left) in [(rollback, &["1"][..]), (&again, &["1", "5", "6"])] {
        let endings = endings(THREE_ROWS, "INSERT INTO t VALUES (4)", meanwhile).await;
        for ending in &endings {
            let mut found = ending.rows().await;
            // An insert that had not read the table yet comes after the rollback.
            found.retain(|row| row != "4" || ending.had_written || ending.outcome.is_err());
            assert_eq!(found, left, "{}", ending.place);
        }
        let first = endings.iter().find(|ending| ending.had_written).unwrap();
        assert_eq!(first.outcome, Err(Some(ErrorKind::Conflict)), "{}", first.place);
    }
}

#[tokio::test]
async fn an_update_whose_files_expire_runs_again() {
    let meanwhile = "INSERT OVERWRITE t SELECT * FROM t; CALL sys.expire_snapshots('t', 1)";
    for ending in endings(THREE_ROWS, "UPDATE t SET k = k + 10", meanwhile).await {
        assert_eq!(ending.outcome, Ok(()), "{}", ending.place);
        assert_eq!(ending.rows().await, ["11", "12", "13"], "{}", ending.place);
    }
}
