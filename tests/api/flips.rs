//! One wrong bit anywhere gives rows or an error that names a file: never a panic or a hang.
//!
//! `FLIPS=500` tries more places in each file.

use std::fs;
use std::time::Duration;

use datafusion_paimon::{Error, ErrorKind};
use rand::rngs::StdRng;
use rand::{Rng, SeedableRng};

use crate::folders::files_under;
use crate::support::{Warehouse, assert_error, assert_mentions, rows, run, text, try_rows};

/// Where `has_checksum` accepts a file and a place in it, a query must also never return other rows.
async fn flip(warehouse: &Warehouse, folder: &str, sql: &str, has_checksum: fn(&str, &[u8], usize) -> bool) {
    let flips = std::env::var("FLIPS").map_or(8, |count| count.parse().unwrap());
    let expected = rows(&warehouse.session_with_ice().await, sql).await;
    let mut random = StdRng::seed_from_u64(flips);
    let mut faults = Vec::new();
    let mut noticed = 0;
    for file in files_under(&warehouse.folder(folder)) {
        let intact = fs::read(&file).unwrap();
        for _ in 0..flips {
            let at = random.random_range(0..intact.len());
            let bit = random.random_range(0..8);
            let mut bytes = intact.clone();
            bytes[at] ^= 1 << bit;
            fs::write(&file, bytes).unwrap();
            let session = warehouse.session_with_ice().await;
            let outcome = tokio::time::timeout(Duration::from_secs(120), try_rows(&session, sql)).await;
            let fault = match outcome.unwrap_or_else(|_| panic!("{file:?}, byte {at}, bit {bit}: it hangs")) {
                Ok(found) => {
                    (found != expected && has_checksum(text(&file), &intact, at)).then(|| format!("{found:?}"))
                }
                Err(error) => {
                    noticed += 1;
                    let is_ours = Error::find_in(&error).is_some_and(|ours| ours.kind() != ErrorKind::Engine);
                    // A schema with another name or type is a valid schema, of which the query is wrong.
                    let is_schema = text(&file).contains("/schema/") || text(&file).ends_with(".json");
                    let message = error.to_string();
                    // A flip in a file name's ending reads as another format.
                    let names_a_file = message.contains('/') || message.contains("data file data-");
                    (message.contains("panic") || !(is_schema || (is_ours && names_a_file))).then_some(message)
                }
            };
            faults.extend(fault.map(|fault| format!("{file:?}, byte {at}, bit {bit}: {fault}")));
        }
        fs::write(&file, intact).unwrap();
    }
    assert!(noticed > 0 && faults.is_empty(), "{faults:#?}");
}

fn is_in_an_avro_block(bytes: &[u8], at: usize) -> bool {
    let sync_marker = &bytes[bytes.len() - 16..];
    bytes.starts_with(b"Obj")
        && bytes.windows(16).position(|window| window == sync_marker).is_some_and(|first| at >= first)
}

#[tokio::test]
async fn in_tables_of_other_writers() {
    for table in ["spark.append_vectors32", "spark.keyed_partial", "spark.append_nested"] {
        let sql = format!("SELECT * FROM {table}");
        flip(&Warehouse::with(&[table]), table, &sql, |path, _, _| path.contains("/index/") || path.ends_with("EST"))
            .await;
    }
}

async fn own_table() -> Warehouse {
    let warehouse = Warehouse::with(&[]);
    let script = "CREATE TABLE t (k INT PRIMARY KEY, s STRING) WITH ('metadata.iceberg.storage' = 'hadoop-catalog',
        'metadata.iceberg.format-version' = '3', 'metadata.iceberg.visibility' = 'latest', 'metadata.iceberg.previous-versions-max' = '0');
        INSERT INTO t SELECT value, 'old ' || value FROM range(50); UPDATE t SET s = 'new' WHERE k % 7 = 0";
    run(&warehouse.session().await, script).await;
    warehouse
}

#[tokio::test]
async fn in_a_table_of_ours() {
    let sql = "SELECT * FROM t WHERE k < 40";
    let has_checksum = |path: &str, bytes: &[u8], at| path.ends_with(".parquet") || is_in_an_avro_block(bytes, at);
    flip(&own_table().await, "default.t", sql, has_checksum).await;
}

#[tokio::test]
async fn no_byte_of_a_data_file_or_a_hash_index_changes_rows_unnoticed() {
    let warehouse = Warehouse::with(&[]);
    let script = "CREATE TABLE t (k INT PRIMARY KEY, n BIGINT) WITH ('file.compression' = 'none');
        INSERT INTO t SELECT value, value * 7919 FROM range(20)";
    run(&warehouse.session().await, script).await;
    let query = "SELECT * FROM t WHERE n > 9";
    let verify = "CALL sys.verify(table => 't', deep => true)";
    let expected = rows(&warehouse.session().await, query).await;
    for (part, step) in [(".parquet", 7), ("/index/", 5)] {
        let file = warehouse.files("default.t", part).remove(0);
        let intact = fs::read(&file).unwrap();
        // With another name, the checksums are some other writer's entry in a file that is whole.
        let name = b"datafusion-paimon.crc32";
        let name = intact.windows(name.len()).position(|window| window == name).map_or(0..0, |at| at..at + name.len());
        for at in (4..intact.len()).step_by(step).filter(|at| !name.contains(at)) {
            let mut bytes = intact.clone();
            bytes[at] ^= 1 << (at % 8);
            fs::write(&file, bytes).unwrap();
            let session = warehouse.session().await;
            match try_rows(&session, query).await {
                Ok(found) => assert_eq!(found, expected, "byte {at} of {file:?}"),
                Err(error) => assert_error(&error, ErrorKind::Damaged, &[text(&file)]),
            }
            assert_mentions(&format!("byte {at}: {:?}", rows(&session, verify).await), &["damaged", text(&file)]);
            if part == "/index/" {
                let refusal = try_rows(&session, "INSERT INTO t VALUES (1, 1)").await.unwrap_err();
                assert_error(&refusal, ErrorKind::Damaged, &[text(&file)]);
            }
        }
        fs::write(&file, intact).unwrap();
    }
    assert!(rows(&warehouse.session().await, verify).await[0].starts_with("ok"));
}

#[tokio::test]
async fn in_iceberg_metadata() {
    flip(&own_table().await, "iceberg", "SELECT * FROM ice.default.t", |path, _, _| path.ends_with(".puffin")).await;
}
