//! Where a query learns a keyed table's superseded rows without merging it: from a publication, or an index of keys.

use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use datafusion_paimon::PaimonSession;

use crate::recorder::Recorder;
use crate::support::{Warehouse, assert_mentions, rows, run, session, text, try_rows};

const TWO_RUNS: &str = "CREATE TABLE t (k INT PRIMARY KEY, v INT) WITH ('bucket' = '1', 'write-only' = 'true');
    INSERT INTO t SELECT value, 1 FROM range(100); INSERT INTO t SELECT value, 0 FROM range(0, 100, 10)";
const TOTALS: &str = "SELECT count(*), sum(v) FROM t";

fn publish(options: &str) -> String {
    format!("CALL sys.publish_iceberg('t', 'metadata.iceberg.visibility=latest,{options}')")
}

async fn new_process(warehouse: &Warehouse) -> (PaimonSession, Arc<Recorder>) {
    let store = Recorder::new();
    let session = session(warehouse.root(), store.options()).await;
    run(&session, "SET datafusion.optimizer.repartition_file_min_size = 0").await;
    (session, store)
}

/// Returns the count of rows, and how many data files a new process reads for it.
async fn cold_count(warehouse: &Warehouse) -> (String, usize) {
    let (session, store) = new_process(warehouse).await;
    (rows(&session, "SELECT count(*) FROM t").await.concat(), store.take().files("/bucket-0/").len())
}

async fn cold_totals(warehouse: &Warehouse) -> String {
    rows(&new_process(warehouse).await.0, TOTALS).await.concat()
}

#[tokio::test]
async fn a_new_process_starts_from_the_published_vectors() {
    let publications = [
        "metadata.iceberg.storage=hadoop-catalog,metadata.iceberg.format-version=3",
        "metadata.iceberg.storage=table-location,metadata.iceberg.format-version=2,metadata.iceberg.file-urls=true",
    ];
    for options in publications {
        let warehouse = Warehouse::with(&[]);
        let writer = warehouse.session().await;
        run(&writer, TWO_RUNS).await;
        assert_eq!(cold_count(&warehouse).await, ("100".to_owned(), 2));
        run(&writer, &publish(options)).await;
        assert_eq!(cold_count(&warehouse).await, ("100".to_owned(), 0), "{options}");
        assert_eq!(cold_totals(&warehouse).await, "100 90");
        // The publication is now behind.
        run(&writer, "INSERT INTO t VALUES (10, 5), (11, 5), (500, 5); DELETE FROM t WHERE k IN (20, 21)").await;
        assert_eq!(cold_totals(&warehouse).await, "99 103");
    }
}

#[tokio::test]
async fn a_publication_of_other_files_or_rules_is_not_used() {
    let changes: [(&str, &str); 3] = [
        ("CALL sys.rollback_to('t', snapshot_id => 1); INSERT INTO t VALUES (3, 0)", "100 99"),
        (
            "CREATE OR REPLACE TABLE t (k INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1), (2, 2); INSERT INTO t VALUES (1, 3)",
            "2 5",
        ),
        ("CALL sys.compact('t'); INSERT INTO t VALUES (10, 7)", "100 97"),
    ];
    for (change, expected) in changes {
        let warehouse = Warehouse::with(&[]);
        let writer = warehouse.session().await;
        run(&writer, &format!("{TWO_RUNS}; {}", publish("metadata.iceberg.storage=table-location"))).await;
        // Another writer would not bring the publication up to date.
        let folder = warehouse.folder("default.t").join("metadata");
        let aside = folder.with_file_name("aside");
        fs::rename(&folder, &aside).unwrap();
        run(&writer, change).await;
        fs::rename(&aside, &folder).unwrap();
        assert_eq!(cold_totals(&warehouse).await, expected, "{change}");
    }

    let warehouse = Warehouse::with(&[]);
    run(&warehouse.session().await, &format!("{TWO_RUNS}; {}", publish("metadata.iceberg.storage=table-location")))
        .await;
    warehouse.alter("default.t", |schema| schema["options"]["sequence.field"] = "v".into());
    assert_eq!(cold_totals(&warehouse).await, "100 100");
}

#[tokio::test]
async fn a_damaged_publication_is_passed_over() {
    for part in [".puffin", "/snap-", "-m.", ".metadata.json", "version-hint"] {
        let warehouse = Warehouse::with(&[]);
        let options = "metadata.iceberg.storage=table-location,metadata.iceberg.format-version=3";
        run(&warehouse.session().await, &format!("{TWO_RUNS}; {}", publish(options))).await;
        let files = warehouse.files("default.t", part);
        assert!(!files.is_empty(), "{part}");
        for file in files {
            fs::write(&file, vec![b'x'; fs::read(&file).unwrap().len()]).unwrap();
        }
        assert_eq!(cold_totals(&warehouse).await, "100 90", "{part}");
    }
}

/// Makes a table with one large file, and returns that. Its keys are `key` of 0 to 49,999.
async fn large_file(warehouse: &Warehouse, key_type: &str, key: &str, options: &str) -> PathBuf {
    let script = format!(
        "CREATE TABLE t (k {key_type} PRIMARY KEY, v INT, at INT) WITH ('bucket' = '1', 'write-only' = 'true' {options});
        INSERT INTO t SELECT {key}, 1, 5 FROM range(50000)"
    );
    run(&warehouse.session().await, &script).await;
    warehouse.files("default.t", ".parquet").pop().unwrap()
}

#[tokio::test]
async fn a_query_finds_a_commits_keys_in_the_index_that_an_earlier_one_has_left() {
    let long_text = "'a start that all keys share ' || value";
    let tables = [("INT", "value", ""), ("STRING", long_text, ""), ("BIGINT", "-value", ", 'sequence.field' = 'at'")];
    for (key_type, key, options) in tables {
        let warehouse = Warehouse::with(&[]);
        let large = large_file(&warehouse, key_type, key, options).await;
        let writer = warehouse.session().await;
        let (reader, store) = new_process(&warehouse).await;
        // With a step of 17, the keys are at every place in the index's blocks.
        for commit in 1..=4 {
            run(&writer, &format!("INSERT INTO t SELECT {key}, 0, 6 FROM range({commit} - 1, 49997, 17)")).await;
            store.take();
            // The filter leaves the large file out of the scan, though not out of the merge.
            assert_eq!(rows(&reader, "SELECT count(*) FROM t WHERE v = 0").await, [(2941 * commit).to_string()]);
            assert_eq!(store.take().files(text(&large)).is_empty(), commit > 1, "{key_type}, commit {commit}");
            assert_eq!(rows(&reader, TOTALS).await, [format!("50000 {}", 50000 - 2941 * commit)]);
        }
        // The last key is deleted, and a late record of the first one counts only without a sequence field.
        let last = format!("DELETE FROM t WHERE k IN (SELECT {key} FROM range(49999, 50000))");
        run(&writer, &format!("{last}; INSERT INTO t SELECT {key}, 100, 1 FROM range(1)")).await;
        let sum = 49999 - 4 * 2941 + if options.is_empty() { 100 } else { 0 };
        assert_eq!(rows(&reader, TOTALS).await, [format!("49999 {sum}")], "{key_type}");
    }
}

#[tokio::test]
async fn keys_that_would_fill_the_cache_get_no_index() {
    // Both fit into the cache, and not into half of it. The largest text says nothing of the others' length.
    let texts = "CASE value WHEN 0 THEN 'z' ELSE repeat('a', 100) || value END";
    for (key_type, key, cache_bytes) in [("BIGINT", "value", 800_000), ("STRING", texts, 9_000_000)] {
        let warehouse = Warehouse::with(&[]);
        let large = large_file(&warehouse, key_type, key, "").await;
        let store = Recorder::new();
        let reader = session(warehouse.root(), store.options().with_cache_bytes(cache_bytes)).await;
        for commit in 1..=2 {
            let insert = format!("INSERT INTO t SELECT {key}, 0, 6 FROM range({commit}, 50000, 100)");
            run(&warehouse.session().await, &insert).await;
            store.take();
            assert_eq!(rows(&reader, "SELECT count(*) FROM t WHERE v = 0").await, [(500 * commit).to_string()]);
            assert!(!store.take().files(text(&large)).is_empty(), "{key_type}");
        }
    }
}

#[tokio::test]
async fn a_few_rows_from_the_index_take_little_of_the_memory_pool() {
    let warehouse = Warehouse::with(&[]);
    let key = "repeat('long ', 40) || value";
    let large = large_file(&warehouse, "STRING", key, "").await;
    let (reader, store) = new_process(&warehouse).await;
    for commit in 1..=2 {
        let insert = format!("INSERT INTO t SELECT {key}, 0, 6 FROM range({commit}, 50000, 1000)");
        run(&warehouse.session().await, &insert).await;
        store.take();
        assert_eq!(rows(&reader, "SELECT count(*) FROM t WHERE v = 0").await, [(50 * commit).to_string()]);
        // The keys have 10 MB.
        run(&reader, "SET datafusion.runtime.memory_limit = '3M'").await;
    }
    assert!(store.take().files(text(&large)).is_empty());
}

/// A partition also resolves sections that others read, and passes over their failures.
#[tokio::test(flavor = "multi_thread")]
async fn a_failure_in_any_section_fails_the_query_and_is_not_remembered() {
    let warehouse = Warehouse::with(&[]);
    run(&warehouse.session().await, &TWO_RUNS.replace("'bucket' = '1'", "'bucket' = '4'")).await;
    let files = warehouse.files("default.t", ".parquet");
    assert!(files.len() > 4, "{files:?}");
    for file in files {
        let (session, _) = new_process(&warehouse).await;
        run(&session, "SET datafusion.execution.target_partitions = 8").await;
        let bytes = fs::read(&file).unwrap();
        fs::write(&file, vec![b'x'; bytes.len()]).unwrap();
        let error = try_rows(&session, TOTALS).await.unwrap_err();
        assert_mentions(&error.to_string(), &[file.file_name().unwrap().to_str().unwrap()]);
        fs::write(&file, bytes).unwrap();
        assert_eq!(rows(&session, TOTALS).await, ["100 90"]);
    }
}
