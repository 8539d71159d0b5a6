//! `sys.verify` names each fault, and its advice mends it.

use std::fs;
use std::path::Path;

use datafusion::arrow::array::AsArray;
use datafusion_paimon::{ErrorKind, PaimonCatalog, PaimonSession};

use crate::folders;
use crate::published::{FORMAT_3, PUBLISH, Published};
use crate::support::{Warehouse, assert_error, assert_mentions, rows, run, samples, text, try_rows};

/// Each finding's status, file and advice.
async fn findings(session: &PaimonSession, table: &str) -> Vec<[String; 3]> {
    let batches = session.sql(&format!("CALL sys.verify('{table}')")).await.unwrap().collect().await.unwrap();
    let cell = |column: usize, row| batches[0].column(column).as_string_view().value(row).to_owned();
    (0..batches[0].num_rows()).map(|row| [0, 1, 3].map(|column| cell(column, row))).collect()
}

async fn assert_sound(session: &PaimonSession, table: &str) {
    let found = findings(session, table).await;
    assert!(matches!(&found[..], [[status, ..]] if status == "ok"), "{table}: {found:?}");
}

async fn table() -> Published {
    Published::after(&format!(
        "CREATE TABLE t (k INT, n INT) WITH ({PUBLISH}, {FORMAT_3}, 'deletion-vectors.enabled' = 'true',
            'metadata.iceberg.previous-versions-max' = '0');
         INSERT INTO t VALUES (9, 9); CALL sys.create_tag('t', 'old'); INSERT OVERWRITE t VALUES (1, 1), (2, 2), (3, 3);
         DELETE FROM t WHERE k = 2"
    ))
    .await
}

fn is_hint(file: &Path) -> bool {
    file.ends_with("LATEST") || file.ends_with("EARLIEST")
}

#[tokio::test]
async fn the_tables_of_other_writers_are_sound() {
    let session = samples().await;
    let catalog = PaimonCatalog::open(text(&folders::samples())).await.unwrap();
    for (database, table) in catalog.list_tables().await.unwrap() {
        assert_sound(&session, &format!("{database}.{table}")).await;
        match try_rows(&session, &format!("CALL sys.verify(table => '{database}.{table}', deep => true)")).await {
            Ok(deep) => assert!(matches!(&deep[..], [only] if only.starts_with("ok")), "{table}: {deep:?}"),
            Err(error) => assert_error(&error, ErrorKind::Unsupported, &["only Parquet"]),
        }
    }
}

#[tokio::test]
async fn every_file_is_missed_and_its_size_compared() {
    let table = table().await;
    let session = table.warehouse.session().await;
    assert_sound(&session, "t").await;
    let files = table.warehouse.files("default.t", "");
    // Without its only schema or its only metadata file, the table or its publication is not there to check.
    let is_anchor =
        |file: &Path| ["schema-0", "v3.metadata.json", "tag-old", "snapshot-1"].iter().any(|name| file.ends_with(name));
    for file in files.iter().filter(|file| !is_hint(file) && !is_anchor(file)) {
        let intact = fs::read(file).unwrap();
        for (content, statuses) in
            [(None, ["missing", "stale"]), (Some([&intact[..], b"x"].concat()), ["wrong size", "damaged"])]
        {
            content.map_or_else(|| fs::remove_file(file), |content| fs::write(file, content)).unwrap();
            let found = findings(&session, "t").await;
            let is_named = |[status, path, _]: &[String; 3]| {
                path == text(file) && (statuses.contains(&&**status) || file.ends_with("version-hint.text"))
            };
            assert!(found.iter().any(is_named), "{file:?} as {statuses:?}: {found:?}");
        }
        fs::write(file, intact).unwrap();
    }
    assert_sound(&session, "t").await;
}

#[tokio::test]
async fn the_advice_mends_iceberg_metadata() {
    for part in ["-m.", "/snap-", ".puffin", ".metadata.json", "version-hint"] {
        for content in [None, Some("")] {
            let table = table().await;
            for file in table.warehouse.files("default.t", part) {
                content.map_or_else(|| fs::remove_file(&file), |content| fs::write(&file, content)).unwrap();
            }
            let session = table.warehouse.session().await;
            let [_, _, advice] = &findings(&session, "t").await[0];
            run(&session, advice.strip_prefix("run ").unwrap_or_else(|| panic!("{part}: {advice}"))).await;
            assert_sound(&session, "t").await;
        }
    }
}

#[tokio::test]
async fn metadata_that_shows_other_rows_differs() {
    let table = table().await;
    let session = table.warehouse.session().await;
    let mut metadata = table.metadata();
    // The lists of the snapshots before the delete, and before the overwrite.
    for (earlier, count) in [(1, 1), (0, 2)] {
        for key in ["manifest-list", "summary"] {
            metadata["snapshots"][2][key] = metadata["snapshots"][earlier][key].clone();
        }
        metadata["snapshots"][2]["summary"].as_object_mut().unwrap().remove("paimon-commit-identity");
        fs::write(table.file("v3.metadata.json"), metadata.to_string()).unwrap();
        let found = findings(&session, "t").await;
        assert!(
            found.len() == count
                && found.iter().all(|[status, file, _]| status == "differs" && file.ends_with(".parquet")),
            "{found:?}"
        );
    }
}

#[tokio::test]
async fn a_commit_that_is_not_published_is_stale() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(&session, "CREATE TABLE t AS SELECT 1 AS k").await;
    for change in ["INSERT INTO t VALUES (2)", "ALTER TABLE t ADD c INT", "CALL sys.create_tag('t', 'new')"] {
        run(&session, &format!("CALL sys.publish_iceberg('t'); {change}")).await;
        assert_mentions(
            &rows(&session, "CALL sys.verify('t')").await.join("\n"),
            &["stale", ".metadata.json", "sys.publish_iceberg"],
        );
    }
}

#[tokio::test]
async fn the_advice_gets_past_lost_files_of_the_table() {
    let script = format!(
        "CREATE TABLE t (k INT) WITH ({PUBLISH}); INSERT INTO t VALUES (1); INSERT OVERWRITE t VALUES (2); INSERT OVERWRITE t VALUES (3)"
    );
    let cases = [
        (1, "sys.expire_snapshots", "CALL sys.expire_snapshots(table => 't', retain_max => 1)", "3"),
        (3, "sys.rollback_to", "CALL sys.rollback_to(table => 't', snapshot_id => 2)", "2"),
    ];
    for (id, advised, statement, expected) in cases {
        for key in ["deltaManifestList", "itself"] {
            let table = Published::after(&script).await;
            let folder = table.warehouse.folder("default.t");
            let file = folder.join(format!("snapshot/snapshot-{id}"));
            let snapshot: serde_json::Value = serde_json::from_slice(&fs::read(&file).unwrap()).unwrap();
            fs::write(snapshot[key].as_str().map_or(file, |name| folder.join("manifest").join(name)), "").unwrap();
            let session = table.warehouse.session().await;
            assert_mentions(&findings(&session, "t").await[0][2], &[advised]);
            run(&session, statement).await;
            assert_eq!(rows(&session, "SELECT k FROM t").await, [expected]);
            assert_sound(&session, "t").await;
        }
    }
}

#[tokio::test]
async fn a_run_that_is_not_published_after_the_levels_were_lowered_is_no_fault() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    let script = format!(
        "CREATE TABLE t (k INT PRIMARY KEY) WITH ({PUBLISH}, 'compaction.size-ratio' = '-99',
            'compaction.max-size-amplification-percent' = '99999');
         INSERT INTO t VALUES (1); CALL sys.compact('t');
         ALTER TABLE t SET ('num-sorted-run.compaction-trigger' = '2'); INSERT INTO t VALUES (1); INSERT INTO t VALUES (1)"
    );
    run(&session, &script).await;
    assert_eq!(rows(&session, "SELECT level FROM \"t$files\"").await, ["4", "5"]);
    assert_sound(&session, "t").await;
}
