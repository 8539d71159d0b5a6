//! Published JSON, Avro and Puffin files against the Iceberg specification.

use std::fs;

use parquet::file::reader::{FileReader, SerializedFileReader};
use serde_json::{Value as Json, json};

use crate::avro::local_path;
use crate::published::{FORMAT_3, PUBLISH, Published, each, entries, items, live_files, manifest_list, manifests};

async fn two_rows(options: &str) -> Published {
    Published::after(&format!(
        "CREATE TABLE t (a INT COMMENT 'noted', b STRING) WITH ({options}); INSERT INTO t VALUES (1, 'x'), (2, NULL)"
    ))
    .await
}

fn assert_fields_have_ids(schema: &Json) {
    match schema {
        Json::Array(branches) => branches.iter().for_each(assert_fields_have_ids),
        _ if schema["type"] == "record" => items(&schema["fields"]).iter().for_each(|field| {
            assert!(field["field-id"].is_i64(), "{field}");
            assert_fields_have_ids(&field["type"]);
        }),
        _ if schema["type"] == "array" => {
            assert!(schema["element-id"].is_i64() || schema["logicalType"] == "map", "{schema}");
            assert_fields_have_ids(&schema["items"]);
        }
        _ => {}
    }
}

fn field_type<'a>(record: &'a Json, name: &str) -> &'a Json {
    &items(&record["fields"]).iter().find(|field| field["name"] == name).unwrap()["type"]
}

#[tokio::test]
async fn a_manifest_has_its_header_keys_and_field_ids() {
    for version in ["2", "3"] {
        let table = two_rows(&format!("{PUBLISH}, 'metadata.iceberg.format-version' = '{version}'")).await;
        let manifest = &manifests(&table.snapshot())[0];
        let header =
            ["partition-spec", "partition-spec-id", "format-version", "content"].map(|key| &manifest.header[key]);
        assert_eq!(header, ["[]", "0", version, "data"]);
        assert_eq!(serde_json::from_str::<Json>(&manifest.header["schema"]).unwrap(), table.metadata()["schemas"][0]);
        assert_eq!(field_type(field_type(&manifest.schema, "data_file"), "partition")["type"], "record");
        assert_fields_have_ids(&manifest.schema);
        assert_fields_have_ids(&manifest_list(&table.snapshot()).schema);
    }
}

#[tokio::test]
async fn a_summary_has_every_total() {
    let table = two_rows(PUBLISH).await;
    table.run("INSERT INTO t VALUES (3, 'y')").await;
    let size: u64 =
        table.warehouse.files("default.t", ".parquet").iter().map(|file| file.metadata().unwrap().len()).sum();
    let summary = &table.snapshot()["summary"];
    let totals = ["records", "data-files", "files-size", "delete-files", "position-deletes", "equality-deletes"];
    assert_eq!(totals.map(|name| &summary[format!("total-{name}")]), ["3", "2", &size.to_string(), "0", "0", "0"]);
    assert_eq!(["operation", "added-records"].map(|key| &summary[key]), ["append", "1"]);
}

#[tokio::test]
async fn metadata_has_its_refs_and_logs_and_no_null_comment() {
    let table = two_rows(PUBLISH).await;
    table.run("CALL sys.create_tag('t', 'first'); INSERT INTO t VALUES (3, 'y'); ALTER TABLE t ADD c ARRAY<INT>").await;
    let metadata = table.metadata();
    assert_eq!(
        metadata["refs"],
        json!({"first": {"snapshot-id": 1, "type": "tag"}, "main": {"snapshot-id": 2, "type": "branch"}})
    );
    assert_eq!(each(items(&metadata["snapshot-log"]), "/snapshot-id"), json!([1, 2]));
    assert_eq!(each(items(&metadata["snapshots"]), "/parent-snapshot-id"), json!([null, 1]));
    assert_eq!(["current-schema-id", "last-sequence-number"].map(|key| &metadata[key]), [1, 2]);
    let fields = &metadata["schemas"][1]["fields"];
    assert_eq!((&fields[0]["doc"], fields[1].get("doc")), (&json!("noted"), None));
    assert_eq!(metadata["last-column-id"], fields[2]["type"]["element-id"]);
}

#[tokio::test]
async fn only_format_3_has_row_lineage() {
    let table = two_rows(PUBLISH).await;
    for key in ["next-row-id", "first-row-id", "added-rows"] {
        assert!(!table.metadata().to_string().contains(key), "{key}");
    }
    let table = two_rows(&format!("{PUBLISH}, {FORMAT_3}")).await;
    table.run("INSERT INTO t VALUES (3, 'y')").await;
    let metadata = table.metadata();
    assert_eq!(each(items(&metadata["snapshots"]), "/first-row-id"), json!([0, 2]));
    assert_eq!(each(items(&metadata["snapshots"]), "/added-rows"), json!([2, 1]));
    assert_eq!(metadata["next-row-id"], 3);
}

#[tokio::test]
async fn bounds_are_microseconds_and_unknown_ones_are_left_out() {
    let table = Published::after(&format!(
        "CREATE TABLE t (at TIMESTAMP_LTZ(3), clock TIME(3), n INT) WITH ({PUBLISH}, 'fields.n.stats-mode' = 'none');
         INSERT INTO t VALUES ('1970-01-01 00:00:01.5Z', '00:00:02.25', 7)"
    ))
    .await;
    let file = &live_files(&table.snapshot())[0];
    let bounds =
        json!([{"key": 0, "value": 1_500_000_i64.to_le_bytes()}, {"key": 1, "value": 2_250_000_i64.to_le_bytes()}]);
    assert_eq!([&file["lower_bounds"], &file["upper_bounds"]], [&bounds; 2]);
    assert_eq!(file["null_value_counts"], json!([{"key": 0, "value": 0}, {"key": 1, "value": 0}]));
}

#[tokio::test]
async fn compacting_an_append_table_is_a_replace() {
    let table = two_rows(PUBLISH).await;
    table.run("INSERT INTO t VALUES (3, 'y'); CALL sys.compact('t')").await;
    let snapshot = table.snapshot();
    assert_eq!(["operation", "total-records"].map(|key| &snapshot["summary"][key]), ["replace", "3"]);
    let deleted: Vec<_> = entries(&snapshot).into_iter().filter(|entry| entry["status"] == 2).collect();
    assert_eq!(each(&deleted, "/snapshot_id"), json!([3, 3]));
}

#[tokio::test]
async fn a_compaction_that_reveals_rows_is_no_replace() {
    let table = Published::after(&format!(
        "CREATE TABLE t (k INT PRIMARY KEY, v INT) WITH ({PUBLISH});
         INSERT INTO t VALUES (1, 1); INSERT INTO t VALUES (1, 2); CALL sys.compact('t')"
    ))
    .await;
    assert_eq!(table.snapshot()["summary"]["operation"], "overwrite");
}

#[tokio::test]
async fn vectors_of_either_width_become_puffin_files_of_their_stated_size() {
    for is_wide in [false, true] {
        let table = Published::after(&format!(
            "CREATE TABLE t (k INT PRIMARY KEY, v INT)
               WITH ('deletion-vectors.enabled' = 'true', 'deletion-vectors.bitmap64' = '{is_wide}');
             INSERT INTO t SELECT value, 0 FROM generate_series(0, 1999);
             UPDATE t SET v = 1 WHERE k = 7;
             ALTER TABLE t SET ({PUBLISH}, {FORMAT_3})"
        ))
        .await;
        let vector = live_files(&table.snapshot()).into_iter().find(|file| file["content"] == 1).unwrap();
        let file = fs::read(local_path(&vector["file_path"])).unwrap();
        assert_eq!([&vector["file_size_in_bytes"], &vector["record_count"]], [file.len(), 1]);
        assert!(file.starts_with(b"PFA1") && file.ends_with(b"PFA1"));

        let [offset, length] = ["content_offset", "content_size_in_bytes"].map(|key| vector[key].as_u64().unwrap());
        let blob = &file[offset as usize..][..length as usize];
        let (body, checksum) = blob[4..].split_last_chunk().unwrap();
        assert_eq!(blob[..4], (body.len() as u32).to_be_bytes());
        assert_eq!(*checksum, crc32fast::hash(body).to_be_bytes());
        let positions = roaring::RoaringTreemap::deserialize_from(body.strip_prefix(b"\xd1\xd3\x39\x64").unwrap());
        assert_eq!(Vec::from_iter(positions.unwrap()), [7]);
    }
}

#[tokio::test]
async fn manifests_take_the_chosen_codec() {
    assert_eq!(manifests(&two_rows(PUBLISH).await.snapshot())[0].header["avro.codec"], "deflate");
    for (option, codec) in [("snappy", "snappy"), ("zstd", "zstandard"), ("none", "null")] {
        let table = two_rows(&format!("{PUBLISH}, 'metadata.iceberg.manifest-compression' = '{option}'")).await;
        let manifest = &manifests(&table.snapshot())[0];
        assert_eq!(manifest.header["avro.codec"], codec);
        assert_eq!(each(&manifest.records, "/data_file/record_count"), json!([2]));
    }
}

#[tokio::test]
async fn a_manifest_list_can_have_the_legacy_names() {
    for (is_legacy, name) in [(false, "added_files_count"), (true, "added_data_files_count")] {
        let table = two_rows(&format!("{PUBLISH}, 'metadata.iceberg.manifest-legacy-version' = '{is_legacy}'")).await;
        table.run("INSERT INTO t VALUES (3, 'y')").await;
        assert_eq!(each(&manifest_list(&table.snapshot()).records, &format!("/{name}")), json!([1, 1]));
    }
}

#[tokio::test]
async fn merged_manifests_keep_each_files_sequence_number() {
    let limits = "'metadata.iceberg.compaction.min.file-num' = '2', 'metadata.iceberg.compaction.max.file-num' = '3'";
    let table = two_rows(&format!("{PUBLISH}, {limits}")).await;
    for _ in 2..=7 {
        table.run("INSERT INTO t VALUES (3, 'y')").await;
        assert!(manifests(&table.snapshot()).len() <= 4);
    }
    let snapshot = table.snapshot();
    let mut numbers = Vec::new();
    for (listed, manifest) in manifest_list(&snapshot).records.iter().zip(manifests(&snapshot)) {
        for entry in manifest.records {
            let inherited = if entry["status"] == 1 { listed["sequence_number"].as_i64() } else { None };
            numbers.push(entry["sequence_number"].as_i64().or(inherited).unwrap());
        }
    }
    numbers.sort_unstable();
    assert_eq!(numbers, [1, 2, 3, 4, 5, 6, 7]);
}

#[tokio::test]
async fn fields_can_be_numbered_from_one() {
    let table = two_rows(&format!("{PUBLISH}, 'first-field-id' = '1'")).await;
    assert_eq!(each(items(&table.metadata()["schemas"][0]["fields"]), "/id"), json!([1, 2]));
    let file = fs::File::open(&table.warehouse.files("default.t", ".parquet")[0]).unwrap();
    let reader = SerializedFileReader::new(file).unwrap();
    let fields = reader.metadata().file_metadata().schema().get_fields();
    assert_eq!(fields.iter().map(|field| field.get_basic_info().id()).collect::<Vec<_>>(), [1, 2]);
}
