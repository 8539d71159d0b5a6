//! Arrow batches and Parquet files.

use datafusion::arrow::array::RecordBatch;
use datafusion_paimon::ingest::{Input, RowKind};
use futures::stream;

use super::{Lake, keyed, plain};
use crate::support::{assert_mentions, run};

impl Lake {
    async fn batch(&self, sql: &str) -> RecordBatch {
        self.session.sql(sql).await.unwrap().collect().await.unwrap().remove(0)
    }
}

#[tokio::test]
async fn batches_carry_row_kinds() {
    use RowKind::{Delete, Insert, UpdateAfter, UpdateBefore};
    let lake = Lake::new("").await;
    let batches = [
        (lake.batch("SELECT * FROM (VALUES (1, 'a'), (2, 'b')) v(k, v)").await, Vec::new()),
        (
            lake.batch("SELECT * FROM (VALUES (1, 'a'), (1, 'c'), (2, NULL), (3, 'd')) v(k, v)").await,
            vec![UpdateBefore, UpdateAfter, Delete, Insert],
        ),
    ];
    lake.try_input(Input::batches("changes", stream::iter(batches.clone().map(Ok))), keyed).await.unwrap();
    assert_eq!(lake.rows("t").await, ["1 c", "3 d"]);
    let uneven = Input::batches("changes", stream::iter([Ok((batches[0].0.clone(), vec![Insert]))]));
    assert_mentions(&lake.try_input(uneven, plain).await.unwrap_err().to_string(), &["2 rows and 1 kinds"]);
}

#[tokio::test]
async fn a_parquet_file_keeps_its_types_and_loses_no_fraction() {
    let lake = Lake::new("CREATE TABLE u (at TIMESTAMP(3), r ROW<b STRING, a BIGINT, c INT>, g GEOMETRY)").await;
    let file = format!("{}/t.parquet", lake.warehouse.root());
    let query = "SELECT column1::TIMESTAMP(6) AS \"At\", {a: 1, b: 'x'} AS r, ST_Point(1, 2) AS g \
        FROM (VALUES ('2024-01-01 00:00:00.001'), ('2024-01-01 00:00:00.0001'), (NULL))";
    run(&lake.session, &format!("COPY ({query}) TO '{file}'")).await;
    lake.try_input(Input::file(&file), |options| options.table = None).await.unwrap();
    assert_mentions(&lake.definition("t").await, &["at TIMESTAMP(6), r ROW<a BIGINT, b STRING>, g GEOMETRY"]);

    let error = lake.try_input(Input::file(&file), |options| options.table = Some("u".into())).await.unwrap_err();
    assert_mentions(&error.to_string(), &["t.parquet, row 2", "\"at\"", "finer fraction"]);
    let rejects = lake.file("rejects", "");
    lake.try_input(Input::file(&file), |options| {
        options.table = Some("u".into());
        options.rejects = Some(rejects.clone().into());
    })
    .await
    .unwrap();
    assert_eq!(
        lake.rows("(SELECT at, r FROM u)").await,
        ["2024-01-01T00:00:00.001 {b: x, a: 1, c: NULL}", "NULL {b: x, a: 1, c: NULL}"]
    );
    assert_mentions(&std::fs::read_to_string(rejects).unwrap(), &["00:00:00.000100"]);
}

#[tokio::test]
async fn the_geo_key_of_a_geoparquet_file_makes_its_shapes_geometry() {
    let lake = Lake::new("").await;
    let file = format!("{}/t.parquet", lake.warehouse.root());
    let geo =
        r#"{"version":"1.0.0","primary_column":"g","columns":{"g":{"encoding":"WKB","geometry_types":["Point"]}}}"#;
    let query = "SELECT decode('0101000000000000000000f03f0000000000000040', 'hex') AS g";
    run(&lake.session, &format!("COPY ({query}) TO '{file}' OPTIONS ('format.metadata::geo' '{geo}')")).await;
    lake.try_input(Input::file(&file), plain).await.unwrap();
    assert_mentions(&lake.definition("t").await, &["g GEOMETRY"]);
    assert_eq!(lake.rows("(SELECT ST_AsText(g) FROM t)").await, ["POINT(1 2)"]);
}
