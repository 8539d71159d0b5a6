//! A name comes back as it was given or is refused, and nothing is written outside the warehouse.

use std::fs;

use datafusion_paimon::{Error, ErrorKind, OpenOptions, PaimonSession};

use crate::folders::files_under;
use crate::support::{Warehouse, rows, run, session, text, try_rows};

/// These must work everywhere.
const PLAIN: [&str; 11] = [
    "a b",
    "50%",
    "%2e%2e%2f",
    "it's",
    "say \"hi\"",
    "`x`",
    "a#1",
    "q?x=1&y",
    "名前",
    "אבג",
    "'); DROP TABLE other; --",
];
/// These may be refused.
const AWKWARD: [&str; 10] = ["..", ".", "../../escape", "/../../up", "a/b", "a\\b", "..\\up", "a\nb", " ", "a$files"];
const PUBLISH: &str = "'metadata.iceberg.storage' = 'hadoop-catalog'";

fn quoted(mark: &str, name: &str) -> String {
    format!("{mark}{}{mark}", name.replace(mark, &mark.repeat(2)))
}

/// Runs the statements for each name. Only the first may be refused, and each later one must return its rows.
async fn try_names(statements: impl Fn(&str, &str, &str) -> Vec<(String, Option<String>)>) {
    for name in PLAIN.into_iter().chain(AWKWARD) {
        let outer = tempfile::tempdir().unwrap();
        let root = outer.path().join("a/b/c/lake");
        let session = session(text(&root), OpenOptions::new()).await;
        run(&session, &format!("CREATE TABLE other WITH ({PUBLISH}) AS SELECT 7 AS k")).await;
        run(
            &session,
            &format!("CREATE CATALOG ice WITH ('type' = 'iceberg', 'warehouse' = '{}/iceberg')", text(&root)),
        )
        .await;
        for (index, (sql, expected)) in
            statements(name, &quoted("\"", name), &quoted("'", name)).into_iter().enumerate()
        {
            match try_rows(&session, &sql).await {
                Ok(found) => assert!(expected.as_ref().is_none_or(|row| found == [row.clone()]), "{sql}: {found:?}"),
                Err(error) => {
                    let is_refusal = Error::find_in(&error).is_some_and(|ours| ours.kind() == ErrorKind::Invalid);
                    assert!(index == 0 && is_refusal && AWKWARD.contains(&name), "{sql}: {error}");
                    break;
                }
            }
        }
        assert!(files_under(outer.path()).iter().all(|file| file.starts_with(&root)), "{name:?}");
        assert_eq!(rows(&session, "SELECT count(*) FROM other").await, ["1"]);
    }
}

fn step(sql: String) -> (String, Option<String>) {
    (sql, None)
}

fn query(sql: String, row: &str) -> (String, Option<String>) {
    (sql, Some(row.to_owned()))
}

#[tokio::test]
async fn databases() {
    try_names(|_, name, _| {
        vec![
            step(format!("CREATE DATABASE {name}")),
            step(format!("CREATE TABLE {name}.t WITH ({PUBLISH}) AS SELECT 1 AS k")),
            query(format!("SELECT a.k FROM {name}.t a JOIN ice.{name}.t b USING (k)"), "1"),
            step(format!("DROP DATABASE {name} CASCADE")),
        ]
    })
    .await;
}

#[tokio::test]
async fn tables() {
    try_names(|_, name, literal| {
        vec![
            step(format!("CREATE TABLE {name} WITH ({PUBLISH}) AS SELECT 1 AS k")),
            step(format!("UPDATE {name} SET k = 2")),
            step(format!("CALL sys.expire_snapshots({literal}, 1)")),
            query(format!("SELECT a.k FROM {name} a JOIN ice.default.{name} b USING (k)"), "2"),
            step(format!("DROP TABLE {name}")),
        ]
    })
    .await;
}

#[tokio::test]
async fn columns() {
    try_names(|_, name, _| {
        vec![
            step(format!("CREATE TABLE t (k INT, {name} INT, n INT, PRIMARY KEY (k, {name})) PARTITIONED BY ({name}) WITH ({PUBLISH})")),
            step("INSERT INTO t VALUES (1, 2, 3)".to_owned()),
            step(format!("UPDATE t SET n = n + {name}")),
            step("CALL sys.compact('t')".to_owned()),
            query(format!("SELECT a.{name}, b.n FROM t a JOIN ice.default.t b USING (k) WHERE b.{name} = 2"), "2 5"),
        ]
    })
    .await;
}

#[tokio::test]
async fn partition_values() {
    try_names(|name, _, literal| {
        vec![
            step(format!("CREATE TABLE t PARTITIONED BY (p) WITH ({PUBLISH}) AS SELECT 1 AS k, {literal} AS p")),
            step(format!("UPDATE t SET k = 2 WHERE p = {literal}")),
            step("CALL sys.expire_snapshots('t', 1)".to_owned()),
            query(format!("SELECT a.p FROM t a JOIN ice.default.t b USING (k) WHERE b.p = {literal}"), name),
        ]
    })
    .await;
}

#[tokio::test]
async fn tags() {
    try_names(|name, _, literal| {
        vec![
            step(format!("CALL sys.create_tag('other', {literal})")),
            step("INSERT OVERWRITE other VALUES (8)".to_owned()),
            step("CALL sys.expire_snapshots('other', 1)".to_owned()),
            query("SELECT tag_name FROM \"other$tags\"".to_owned(), name),
            query(format!("SELECT k FROM other VERSION AS OF {literal}"), "7"),
            query(format!("SELECT k FROM ice.default.other VERSION AS OF {literal}"), "7"),
            step(format!("CALL sys.delete_tag('other', {literal})")),
        ]
    })
    .await;
}

#[tokio::test]
async fn branches() {
    try_names(|name, _, literal| {
        let branch = quoted("\"", &format!("other$branch_{name}"));
        vec![
            step(format!("CALL sys.create_branch('other', {literal})")),
            step(format!("INSERT INTO {branch} VALUES (1)")),
            query("SELECT branch_name FROM \"other$branches\"".to_owned(), name),
            query(format!("SELECT k FROM {branch}"), "1"),
            step(format!("CALL sys.delete_branch('other', {literal})")),
        ]
    })
    .await;
}

/// Replaces the text in the table's uncompressed manifests by text of the same length.
fn forge(warehouse: &Warehouse, old: &str, new: &str) {
    let mut forged = 0;
    for file in warehouse.files("default.t", "/manifest/manifest-") {
        let mut bytes = fs::read(&file).unwrap();
        if let Some(at) = bytes.windows(old.len()).position(|window| window == old.as_bytes()) {
            bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
            fs::write(file, bytes).unwrap();
            forged += 1;
        }
    }
    assert!(forged > 0);
}

async fn clean_up(session: &PaimonSession) {
    // Either may refuse the table.
    for sql in ["CALL sys.expire_snapshots('t', 1)", "CALL sys.remove_orphan_files('t', now())"] {
        drop(try_rows(session, sql).await);
    }
}

#[tokio::test]
async fn clean_up_stays_in_the_table_whatever_a_manifest_claims() {
    let warehouse = Warehouse::with(&[]);
    run(&warehouse.session().await, "CREATE TABLE t WITH ('manifest.compression' = 'null') AS SELECT 1 AS k").await;
    let file = warehouse.files("default.t", ".parquet").remove(0);
    run(&warehouse.session().await, "INSERT OVERWRITE t VALUES (2)").await;
    let name = file.file_name().unwrap().to_str().unwrap();
    let claimed = format!("../../u/bucket-0/{}", &name[17..]);
    let victim = warehouse.folder("default.t").join("../u/bucket-0").join(&name[17..]);
    fs::create_dir_all(victim.parent().unwrap()).unwrap();
    fs::write(&victim, "another table's").unwrap();
    forge(&warehouse, name, &claimed);

    let session = warehouse.session().await;
    clean_up(&session).await;
    assert_eq!(rows(&session, "SELECT snapshot_id FROM \"t$snapshots\"").await, ["2"]);
    assert!(victim.exists());
}

#[cfg(unix)]
#[tokio::test]
async fn clean_up_follows_no_link_out_of_the_table() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(&session, "CREATE TABLE t AS SELECT 1 AS k; CREATE TABLE u AS SELECT 2 AS k").await;
    std::os::unix::fs::symlink(warehouse.folder("default.u"), warehouse.folder("default.t").join("link")).unwrap();
    tokio::time::sleep(std::time::Duration::from_millis(20)).await;
    assert_eq!(rows(&session, "CALL sys.remove_orphan_files('t', now())").await, [""; 0]);
    assert_eq!(rows(&warehouse.session().await, "SELECT k FROM u").await, ["2"]);
}
