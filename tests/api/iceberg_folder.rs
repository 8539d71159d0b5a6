//! What the publisher keeps in its folder, and what it costs to add to it.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::PathBuf;

use datafusion_paimon::PaimonTable;
use serde_json::json;

use crate::avro::local_path;
use crate::published::{FORMAT_3, PUBLISH, Published, each, entries, items, live_files, manifest_list};
use crate::recorder::Recorder;
use crate::support::{Warehouse, run, session, text};

const LATEST: &str = "'metadata.iceberg.visibility' = 'latest'";

fn versions(table: &Published) -> Vec<u32> {
    (1..20).filter(|version| table.file(&format!("v{version}.metadata.json")).exists()).collect()
}

/// The manifest lists, manifests and Puffin files that the metadata files lead to.
fn reachable(table: &Published) -> BTreeSet<PathBuf> {
    let mut paths = Vec::new();
    for version in versions(table) {
        for snapshot in items(&table.version(version)["snapshots"]) {
            paths.push(snapshot["manifest-list"].clone());
            paths.extend(manifest_list(snapshot).records.iter().map(|manifest| manifest["manifest_path"].clone()));
            let vectors = live_files(snapshot).into_iter().filter(|file| file["content"] == 1);
            paths.extend(vectors.map(|file| file["file_path"].clone()));
        }
    }
    paths.iter().map(|path| table.file(local_path(path).rsplit('/').next().unwrap())).collect()
}

#[tokio::test]
async fn earlier_metadata_stays_readable_until_it_is_retired() {
    let table = Published::after(&format!(
        "CREATE TABLE t (a INT) WITH ({PUBLISH}); INSERT INTO t VALUES (1); INSERT OVERWRITE t VALUES (2), (3)"
    ))
    .await;
    assert_eq!(each(&live_files(&table.version(1)["snapshots"][0]), "/record_count"), json!([1]));
    table.run("ALTER TABLE t SET ('metadata.iceberg.previous-versions-max' = '1'); INSERT INTO t VALUES (4)").await;
    assert_eq!(versions(&table), [2, 3]);
    let log = each(items(&table.metadata()["metadata-log"]), "/metadata-file");
    assert!(matches!(items(&log), [only] if local_path(only).ends_with("/v2.metadata.json")), "{log}");
    table.run("ALTER TABLE t SET ('metadata.iceberg.delete-after-commit.enabled' = 'false')").await;
    table.run("INSERT INTO t VALUES (5); INSERT INTO t VALUES (6)").await;
    assert_eq!(versions(&table), [2, 3, 4, 5]);
}

#[tokio::test]
async fn the_folder_holds_only_what_its_metadata_needs() {
    let table = Published::after(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY, v INT) WITH ({PUBLISH}, {FORMAT_3}, {LATEST},
           'metadata.iceberg.previous-versions-max' = '1',
           'snapshot.num-retained.min' = '1', 'snapshot.num-retained.max' = '2');
         INSERT INTO t VALUES (1, 0), (2, 0)"
    ))
    .await;
    for _ in 0..8 {
        table.run("UPDATE t SET v = v + 1 WHERE k = 1").await;
    }
    let present = [".avro", ".puffin"].map(|part| table.warehouse.files("default.t", part)).concat();
    let present = BTreeSet::from_iter(present);
    let needed = reachable(&table);
    assert_eq!(present, needed);
}

#[tokio::test]
async fn enabling_late_leaves_no_ref_dangling() {
    let table = Published::after(&format!(
        "CREATE TABLE t (a INT); INSERT INTO t VALUES (1); CALL sys.create_tag('t', 'first');
         INSERT INTO t VALUES (2); INSERT INTO t VALUES (3); ALTER TABLE t SET ({PUBLISH})"
    ))
    .await;
    let metadata = table.metadata();
    let snapshots = items(&metadata["snapshots"]);
    assert_eq!(each(snapshots, "/snapshot-id"), json!([1, 2, 3]));
    assert_eq!(snapshots.iter().map(|snapshot| live_files(snapshot).len()).collect::<Vec<_>>(), [1, 2, 3]);
    assert_eq!(metadata["refs"]["first"]["snapshot-id"], 1);
}

#[tokio::test]
async fn lost_manifests_are_rebuilt_again_and_again() {
    let table = Published::after(&format!(
        "CREATE TABLE t (a INT) WITH ({PUBLISH}, 'metadata.iceberg.previous-versions-max' = '1');
         INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)"
    ))
    .await;
    let uuid = table.metadata()["table-uuid"].clone();
    for files in [3, 4] {
        table.warehouse.files("default.t", ".avro").iter().for_each(|file| fs::remove_file(file).unwrap());
        run(&table.warehouse.session().await, "INSERT INTO t VALUES (3)").await;
        assert_eq!(entries(&table.snapshot()).len(), files);
    }
    assert_eq!((versions(&table), &table.metadata()["table-uuid"]), (vec![3, 4], &uuid));
}

#[tokio::test]
async fn a_rollback_removes_the_higher_versions() {
    let table = Published::after(&format!(
        "CREATE TABLE t (a INT) WITH ({PUBLISH}); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2);
         CALL sys.rollback_to(table => 't', snapshot_id => 1)"
    ))
    .await;
    assert_eq!((versions(&table), &table.snapshot()["snapshot-id"]), (vec![1], &json!(1)));
}

#[tokio::test]
async fn a_publication_counts_hidden_files_and_is_not_repeated() {
    let table = Published::after(
        "CREATE TABLE t (k INT PRIMARY KEY); INSERT INTO t VALUES (1); CALL sys.compact('t');
         INSERT INTO t VALUES (1); INSERT INTO t VALUES (1)",
    )
    .await;
    let store = Recorder::new();
    let folder = table.warehouse.folder("default.t");
    let opened = PaimonTable::open_with(text(&folder), store.options()).await.unwrap();
    opened.publish_iceberg(&BTreeMap::new()).await.unwrap();
    table.run("CALL sys.compact('t'); INSERT INTO t VALUES (1); INSERT INTO t VALUES (2)").await;
    for is_news in [true, false] {
        store.take();
        let publication = opened.publish_iceberg(&BTreeMap::new()).await.unwrap();
        assert_eq!((publication.snapshot_id, publication.hidden_files, publication.changed), (Some(7), 2, is_news));
        assert!(publication.metadata_location.unwrap().ends_with("/t/metadata/v7.metadata.json"));
        assert_eq!(store.take().writes.is_empty(), !is_news);
    }
}

#[tokio::test]
async fn a_published_commit_makes_as_many_requests_on_a_large_table_as_on_a_small_one() {
    for (key, options) in [("", FORMAT_3.to_owned()), (", PRIMARY KEY (p, k)", format!("{FORMAT_3}, {LATEST}"))] {
        let mut counts = Vec::new();
        for partitions in [2, 60] {
            let warehouse = Warehouse::with(&[]);
            let store = Recorder::new();
            let script = format!(
                "CREATE TABLE t (p INT, k INT{key}) PARTITIONED BY (p) WITH ({PUBLISH}, {options});
                 INSERT INTO t SELECT value, 1 FROM generate_series(1, {partitions})"
            );
            run(&warehouse.session().await, &script).await;
            run(&session(warehouse.root(), store.options()).await, "INSERT INTO t VALUES (1, 1)").await;
            let requests = store.take();
            assert!(requests.writes.iter().any(|path| path.ends_with("v2.metadata.json")));
            counts.push([requests.reads.len(), requests.listings.len(), requests.writes.len()]);
        }
        assert_eq!(counts[0], counts[1], "{options}");
    }
}
