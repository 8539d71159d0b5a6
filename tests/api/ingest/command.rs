//! The subcommand as a process: pipes, signals and being killed.

use std::io::Write;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use datafusion_paimon::ingest::IngestOptions;
use datafusion_paimon::sync::{SyncOptions, sync};

use super::{Lake, keyed, plain};
use crate::support::{assert_mentions, rows};

fn command(lake: &Lake, arguments: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_datafusion-paimon"));
    command.args(["ingest", "--warehouse", lake.warehouse.root(), "--table", "t"]).args(arguments);
    command
}

fn start(lake: &Lake, arguments: &[&str]) -> Child {
    command(lake, arguments).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap()
}

async fn wait_for_rows(lake: &Lake, child: &mut Child, count: usize) {
    while lake.rows("t").await.len() < count {
        assert!(child.try_wait().unwrap().is_none() || lake.rows("t").await.len() >= count, "it ended early");
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
}

#[tokio::test]
async fn an_idle_stream_commits_by_time() {
    let lake = Lake::new("CREATE TABLE t (k INT)").await;
    let mut child = start(&lake, &["--commit-interval", "50ms"]);
    for count in 1..=2 {
        writeln!(child.stdin.as_mut().unwrap(), "{{\"k\":{count}}}").unwrap();
        wait_for_rows(&lake, &mut child, count).await;
    }
    assert_eq!(child.wait_with_output().unwrap().stdout, b"default.t: 2 records in 2 commits\n");
}

#[tokio::test]
async fn an_interrupt_commits_what_is_complete() {
    let lake = Lake::new("CREATE TABLE t (k INT)").await;
    let mut child = start(&lake, &["-", "--format", "csv", "--commit-rows", "2", "--commit-interval", "1h"]);
    let mut input = child.stdin.take().unwrap();
    input.write_all(b"k\n1\n2\n3\n4").unwrap();
    wait_for_rows(&lake, &mut child, 2).await;
    assert!(Command::new("sh").args(["-c", &format!("kill -INT {}", child.id())]).status().unwrap().success());
    let output = child.wait_with_output().unwrap();
    assert_mentions(&String::from_utf8(output.stdout).unwrap(), &["3 records", "Stopped"]);
    assert_eq!(lake.rows("t").await, ["1", "2", "3"]);
}

#[tokio::test]
async fn a_job_that_is_killed_again_and_again_writes_each_row_once() {
    let lake = Lake::new("CREATE TABLE t (k BIGINT)").await;
    let file = lake.file("in.json", (0..600).map(|k| format!("{{\"k\":{k}}}\n")).collect::<String>());
    for count in [50, 200, 350] {
        let mut child = start(&lake, &[&file, "--job", "j", "--commit-rows", "13"]);
        wait_for_rows(&lake, &mut child, count).await;
        child.kill().unwrap();
        child.wait().unwrap();
    }
    assert!(start(&lake, &[&file, "--job", "j"]).wait_with_output().unwrap().status.success());
    assert_eq!(rows(&lake.session, "SELECT count(*), count(DISTINCT k) FROM t").await, ["600 600"]);
}

#[tokio::test]
async fn a_word_among_numbers_gets_a_warning() {
    let lake = Lake::new("").await;
    let file = lake.file("in.csv", "n,code,x\n1,01,NaN\n2,12,1.5\nTotal,,\n");
    let arguments = ["ingest", "--warehouse", lake.warehouse.root(), &file];
    let said = String::from_utf8(
        Command::new(env!("CARGO_BIN_EXE_datafusion-paimon")).args(arguments).output().unwrap().stderr,
    )
    .unwrap();
    assert!(said.starts_with("Warning: column \"n\" becomes STRING") && said.lines().count() == 1, "{said}");
    assert_mentions(&lake.definition("\"in\"").await, &["n STRING, code STRING, x DOUBLE"]);
}

#[tokio::test]
async fn an_empty_overwrite_counts_its_commit_and_tells_the_way_back() {
    let lake = Lake::new("CREATE TABLE t (k INT); INSERT INTO t VALUES (1)").await;
    let output = command(&lake, &[&lake.file("in.csv", "k\n"), "--data-mode", "overwrite"]).output().unwrap();
    assert_eq!(String::from_utf8(output.stdout).unwrap(), "default.t: 0 records in 1 commit\n");
    let way_back = "CALL sys.rollback_to(table => 'default.t', snapshot_id => 1)";
    assert_mentions(&String::from_utf8(output.stderr).unwrap(), &["is now empty", way_back]);
    assert!(lake.rows("t").await.is_empty());
    rows(&lake.session, way_back).await;
    assert_eq!(lake.rows("t").await, ["1"]);
}

#[tokio::test]
async fn messages_name_fields_in_rust_and_flags_in_the_shell() {
    let lake = Lake::new("CREATE TABLE t (born DATE, gone INT)").await;
    let dates = "born\n01/02/2024\n";
    let shell_error = |name: &str, flags: &[&str]| {
        let output = command(&lake, &[&lake.file(name, dates)]).args(flags).output().unwrap();
        String::from_utf8(output.stderr).unwrap()
    };

    lake.refuse("in.csv", dates, plain, &["give `date_order`", "aside with `rejects`"]).await;
    assert_mentions(&shell_error("in.csv", &[]), &["give --date-order", "aside with --rejects"]);

    lake.refuse("in.csv", dates, keyed, &["with `primary_keys`, or `schema_mode` set to `Recreate`"]).await;
    assert_mentions(
        &shell_error("in.csv", &["--primary-keys", "k"]),
        &["with --primary-keys, or --schema-mode recreate"],
    );

    lake.refuse("in.txt", dates, plain, &["give `Input::with_format`"]).await;
    assert_mentions(&shell_error("in.txt", &[]), &["give --format"]);

    let bucket = |options: &mut IngestOptions| options.write_options = [("bucket".into(), "2".into())].into();
    lake.refuse("in.csv", dates, bucket, &["so `write_options` cannot override it; use `table_options` for"]).await;
    assert_mentions(
        &shell_error("in.csv", &["--write-option", "bucket=2"]),
        &["so --write-option cannot override it; use --option for"],
    );

    let rejects = lake.file("rejects", "");
    lake.ingest("in.csv", dates, |options| options.rejects = Some(rejects.clone().into())).await;
    assert_eq!(shell_error("in.csv", &["--rejects", &rejects]), "");
    assert_mentions(&std::fs::read_to_string(&rejects).unwrap(), &["give `date_order`", "give --date-order"]);

    let script = "CREATE TABLE t (born DATE)";
    let outcomes = sync(&lake.session, script, &SyncOptions::default()).await.unwrap();
    assert_eq!(outcomes[0].changes[0].description, "drop column `gone`: it needs `allow_drop`");
    let arguments = ["sync", "--warehouse", lake.warehouse.root(), &lake.file("schema.sql", script)];
    let output = Command::new(env!("CARGO_BIN_EXE_datafusion-paimon")).args(arguments).output().unwrap();
    assert_mentions(&String::from_utf8(output.stdout).unwrap(), &["drop column `gone`: it needs --allow-drop"]);
}
