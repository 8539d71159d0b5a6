//! Creating, replacing and evolving the table.

use datafusion_paimon::ingest::{DataMode, IngestOptions, SchemaMode};

use super::{Lake, keyed, plain};
use crate::support::{assert_mentions, rows};

type Setting = fn(&mut IngestOptions);

const ROWS: &str = "k,v\n2,new\n3,new\n";
const TABLES: [&str; 4] =
    ["", "PARTITIONED BY (v)", "WITH ('primary-key' = 'k')", "WITH ('deletion-vectors.enabled' = 'true')"];

async fn filled(rest: &str) -> Lake {
    Lake::new(&format!("CREATE TABLE t (k INT, v STRING) {rest}; INSERT INTO t VALUES (1, 'old'), (2, 'old')")).await
}

fn pair(key: &str, value: &str) -> std::collections::BTreeMap<String, String> {
    [(key.into(), value.into())].into()
}

#[tokio::test]
async fn a_bad_request_fails_before_the_table_exists() {
    let lake = Lake::new("").await;
    let cases: [(Setting, &str); 10] = [
        (
            |options| {
                options.schema_mode = SchemaMode::Recreate;
                options.delete_where = Some("k = 1".into());
            },
            "every row",
        ),
        (|options| options.upsert = true, "`upsert` needs `primary_keys`"),
        (|options| options.primary_keys = vec!["kk".into()], "no column \"kk\""),
        (|options| options.partition_keys = vec!["days(v)".into()], "needs a date"),
        (|options| options.partition_keys = vec!["weeks(v)".into()], "not a partition transform"),
        (|options| options.table_options = pair("bucket", "many"), "'bucket'"),
        (|options| options.write_options = pair("bucket", "2"), "not a writer setting"),
        (|options| options.write_options = pair("file.compression", "zip"), "file.compression"),
        (|options| options.schema_mode = SchemaMode::ErrorIfMissing, "not found"),
        (|options| options.delete_where = Some("k = 1; DROP TABLE t".into()), "`delete_where`"),
    ];
    for (set, cause) in cases {
        lake.refuse("in.csv", ROWS, set, &[cause]).await;
    }
    assert!(lake.has_no_table().await);
}

#[tokio::test]
async fn an_existing_table_keeps_its_options_and_key() {
    let lake = filled("").await;
    lake.refuse("in.csv", ROWS, keyed, &["no primary key"]).await;
    lake.ingest("in.csv", ROWS, |options| {
        options.table_options = pair("metadata.iceberg.format-version", "3");
        options.write_options = pair("target-file-row-num", "1");
        options.evolve_schema = true;
    })
    .await;
    assert_eq!((lake.rows("\"t$options\"").await.len(), lake.rows("\"t$files\"").await.len()), (0, 3));
}

#[tokio::test]
async fn overwrite_and_delete_where_share_the_first_commit() {
    for table in TABLES {
        let lake = filled(table).await;
        lake.ingest("in.csv", ROWS, |options| options.delete_where = Some("k >= 2".into())).await;
        assert_eq!(
            (lake.rows("t").await, lake.rows("\"t$snapshots\"").await.len()),
            (vec!["1 old".into(), "2 new".into(), "3 new".into()], 2)
        );
        lake.ingest("in.csv", "k,v\n7,new\n8,new\n", |options| {
            options.delete_where = Some("v = 'new'".into());
            options.commit_rows = 1;
        })
        .await;
        assert_eq!(lake.rows("t").await, ["1 old", "7 new", "8 new"]);
        lake.refuse("in.csv", "k,v\nx,y\n", |options| options.data_mode = DataMode::Overwrite, &["line 2"]).await;
        lake.refuse("in.csv", ROWS, |options| options.data_mode = DataMode::ErrorIfData, &["it has rows"]).await;
        lake.ingest("in.csv", ROWS, |options| {
            options.data_mode = DataMode::Overwrite;
            options.commit_rows = 1;
        })
        .await;
        assert_eq!(lake.rows("t").await, ["2 new", "3 new"]);
        lake.ingest("in.csv", "k,v\n", |options| options.data_mode = DataMode::Overwrite).await;
        lake.ingest("in.csv", ROWS, |options| {
            options.data_mode = DataMode::ErrorIfData;
            options.commit_rows = 1;
        })
        .await;
        assert_eq!(lake.rows("t").await, ["2 new", "3 new"]);
    }
}

#[tokio::test]
async fn recreate_drops_only_once_the_input_is_known_to_be_good() {
    let lake = filled("").await;
    lake.refuse("in.csv", "a,b\nx\n", |options| options.schema_mode = SchemaMode::Recreate, &["line 2"]).await;
    assert_eq!(lake.rows("t").await.len(), 2);
    lake.ingest("in.csv", "a\nx\ny\n", |options| {
        options.schema_mode = SchemaMode::Recreate;
        options.commit_rows = 1;
    })
    .await;
    assert_eq!(lake.rows("t").await, ["x", "y"]);
}

#[tokio::test]
async fn a_branch_is_created_and_evolves_alone() {
    let lake = filled("").await;
    lake.ingest("in.csv", "k,more\n5,true\n", |options| {
        options.branch = Some("trial".into());
        options.evolve_schema = true;
    })
    .await;
    assert_eq!(
        (lake.rows("\"t$branch_trial\"").await, lake.rows("t").await),
        (vec!["5 NULL true".into()], vec!["1 old".into(), "2 old".into()])
    );
}

#[tokio::test]
async fn values_add_columns_and_widen_types_only_when_asked() {
    let lake = Lake::new("CREATE TABLE t (n INT, d DECIMAL(3, 1), s VARCHAR(1))").await;
    let lines = "{\"n\":1}\n{\"N\":3000000000,\"d\":1.25,\"s\":\"ab\"}\n{\"extra\":1}\n";
    lake.refuse("in.json", lines, plain, &["line 3", "no column \"extra\"", "`evolve_schema`"]).await;
    lake.refuse("in.json", "{\"N\":1}", |options| options.case_sensitive = true, &["no column \"N\""]).await;
    lake.ingest("in.json", lines, |options| {
        options.evolve_schema = true;
        options.commit_rows = 1;
    })
    .await;
    assert_mentions(&lake.definition("t").await, &["n BIGINT, d DECIMAL(4, 2), s STRING, extra BIGINT"]);
    assert_eq!(lake.rows("t").await, ["1 NULL NULL NULL", "3000000000 1.25 ab NULL", "NULL NULL NULL 1"]);
    lake.refuse("in.json", "{\"n\":0.5}", |options| options.evolve_schema = true, &["column \"n\""]).await;
}

#[tokio::test]
async fn transforms_give_icebergs_values() {
    // The Iceberg spec hashes 34 to 2017239379, and "iceberg" to 1210000089.
    let lake = Lake::new("").await;
    let transforms = [
        "years(ts)",
        "months(ts)",
        "hours(ts)",
        "bucket(1000, n)",
        "bucket(1000, s)",
        "truncate(10, n)",
        "truncate(3, s)",
    ];
    lake.ingest("in.csv", "ts,n,s\n1969-12-31 23:59:59.5,34,iceberg\n", |options| {
        options.partition_keys = transforms.map(Into::into).into()
    })
    .await;
    let derived = rows(&lake.session, "SELECT * EXCLUDE (ts, n, s) FROM t").await;
    let renamed = crate::support::try_rows(&lake.session, "ALTER TABLE t RENAME COLUMN n TO m").await;
    assert_mentions(&renamed.unwrap_err().to_string(), &["derived-from"]);
    assert_eq!(derived, ["1969 1969-12 1969-12-31-23 379 89 30 ice"]);
}
