//! Damage to ORC and Avro data files, and to file indexes.

use std::fs;

use crate::support::{Warehouse, rows, run, try_rows};

#[tokio::test]
async fn a_damaged_file_index_hides_no_row_and_is_reported() {
    let warehouse = Warehouse::with(&[]);
    run(
        &warehouse.session().await,
        "CREATE TABLE t (k INT) WITH ('file-index.bloom-filter.columns' = 'k', 'file-index.bloom-filter.k.items' = '2000');
         INSERT INTO t VALUES (1), (5), (9)",
    )
    .await;
    let files =
        fs::read_dir(warehouse.folder("default.t").join("bucket-0")).unwrap().map(|entry| entry.unwrap().path());
    let index = files.into_iter().find(|file| file.extension().unwrap() == "index").unwrap();
    let mut bytes = fs::read(&index).unwrap();
    bytes[100..].fill(0);
    fs::write(&index, bytes).unwrap();

    let session = warehouse.session().await;
    assert_eq!(rows(&session, "SELECT k FROM t WHERE k = 5").await, ["5"]);
    let findings = rows(&session, "CALL sys.verify('t', true)").await;
    assert!(matches!(&findings[..], [only] if only.starts_with("damaged") && only.contains(".index")), "{findings:?}");
}

/// Whatever byte of an ORC or Avro file changes, a query gives rows or an error that names the file.
#[tokio::test]
async fn damage_to_orc_and_avro_files_is_an_error_that_names_them() {
    for table in ["formats.orc_types", "formats.avro_types"] {
        let warehouse = Warehouse::with(&[table]);
        let files = fs::read_dir(warehouse.folder(table).join("bucket-0")).unwrap().map(|entry| entry.unwrap().path());
        let file = files.max_by_key(|file| file.metadata().unwrap().len()).unwrap();
        let sound = fs::read(&file).unwrap();
        let mut errors = 0;
        for position in (0..sound.len()).step_by(sound.len() / 80) {
            let mut bytes = sound.clone();
            bytes[position] ^= 0x5a;
            fs::write(&file, bytes).unwrap();
            if let Err(error) = try_rows(&warehouse.session().await, &format!("SELECT * FROM {table}")).await {
                assert!(
                    error.to_string().contains(file.file_name().unwrap().to_str().unwrap()),
                    "byte {position}: {error}"
                );
                errors += 1;
            }
        }
        assert!(errors > 20, "{table}: {errors}");
    }
}
