//! A table that would be misread is refused by name, and everything around it keeps working.

use datafusion_paimon::ErrorKind;
use serde_json::{Value as Json, json};

use crate::support::{Warehouse, assert_error, assert_mentions, java_rows, rows, try_rows};

const TABLE: &str = "spark.keyed_partial";

async fn assert_refused(edit: impl FnOnce(&mut Json), parts: &[&str]) {
    let warehouse = Warehouse::with(&[TABLE, "spark.history"]);
    warehouse.alter(TABLE, edit);
    let session = warehouse.session().await;
    // No column is skipped, and no shortcut gets around the refusal.
    for columns in ["*", "count(*)"] {
        let Err(error) = try_rows(&session, &format!("SELECT {columns} FROM {TABLE}")).await else {
            panic!("SELECT {columns} was not refused for {parts:?}");
        };
        assert_error(&error, ErrorKind::Unsupported, &[&[TABLE], parts].concat());
    }
    assert_eq!(rows(&session, "SELECT * FROM spark.history").await, java_rows("spark.history"));
    for listing in ["SHOW TABLES", "SELECT table_name FROM information_schema.columns"] {
        assert_mentions(&rows(&session, listing).await.join("\n"), &["history", "keyed_partial"]);
    }
    assert!(rows(&session, &format!("DESCRIBE {TABLE}")).await.len() >= 3);
    assert_eq!(rows(&session, r#"SELECT snapshot_id FROM spark."keyed_partial$snapshots""#).await, ["1", "2"]);
}

fn add_column(data_type: Json) -> impl FnOnce(&mut Json) {
    move |schema| {
        schema["fields"].as_array_mut().unwrap().push(json!({"id": 3, "name": "extra", "type": data_type}));
        schema["highestFieldId"] = json!(4);
    }
}

#[tokio::test]
async fn a_type_is_refused_with_its_column() {
    let cases = [
        (json!("BLOB"), "BLOB"),
        (json!("HOLOGRAM(3) NOT NULL"), "HOLOGRAM"),
        (json!({"type": "VECTOR", "element": "FLOAT", "length": 3}), "VECTOR"),
        (json!({"type": "ARRAY", "element": "BLOB"}), "BLOB"),
        (json!({"type": "ROW", "fields": [{"id": 4, "name": "inner", "type": "BLOB"}]}), "BLOB"),
    ];
    for (data_type, name) in cases {
        assert_refused(add_column(data_type), &["column \"extra", name, "Java Paimon"]).await;
    }
}

#[tokio::test]
async fn an_option_is_refused_with_its_value() {
    let options = [
        ("data-evolution.enabled", "true"),
        ("type", "format-table"),
        ("incremental-between", "1,2"),
        ("scan.mode", "incremental"),
    ];
    for (key, value) in options {
        assert_refused(|schema| schema["options"][key] = json!(value), &[key, value]).await;
    }
}

#[tokio::test]
async fn an_unknown_engine_or_function_is_named() {
    let warehouse = Warehouse::with(&[TABLE]);
    let session = warehouse.session().await;
    let all = format!("SELECT * FROM {TABLE}");
    warehouse.alter(TABLE, |schema| schema["options"]["merge-engine"] = json!("newest"));
    assert_error(&try_rows(&session, &all).await.unwrap_err(), ErrorKind::Invalid, &[TABLE, "merge-engine", "newest"]);
    warehouse.alter(TABLE, |schema| {
        schema["options"]["merge-engine"] = json!("aggregation");
        schema["options"]["fields.b.aggregate-function"] = json!("my_function");
    });
    assert_error(
        &try_rows(&session, &all).await.unwrap_err(),
        ErrorKind::Unsupported,
        &[TABLE, "my_function", "\"b\""],
    );
}

#[tokio::test]
async fn options_that_change_no_rows_are_accepted() {
    let warehouse = Warehouse::with(&[TABLE]);
    warehouse.alter(TABLE, |schema| {
        schema["options"]["data-evolution.enabled"] = json!("FALSE");
        schema["options"]["team.contact"] = json!("data platform");
        // It applies to new files only.
        schema["options"]["file.format"] = json!("orc");
    });
    assert_eq!(rows(&warehouse.session().await, &format!("SELECT * FROM {TABLE}")).await, java_rows(TABLE));
}
