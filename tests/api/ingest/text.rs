//! CSV and JSON lines, as people save them.

use datafusion_paimon::ingest::{DateOrder, DecimalMark, Input};
use serde_json::Value as Json;

use super::{Lake, plain};
use crate::support::assert_mentions;

const CLEAN: &str = "id,zip,price,day,note\n1,01234,1234.5,2024-01-31,\"a, \"\"b\"\"\"\n2,99999,,2024-02-13,é\n";

#[tokio::test]
async fn a_csv_gives_the_same_rows_however_it_was_saved() {
    let other = |separator: &str| CLEAN.replace(',', separator).replace(&format!("a{separator} "), "a, ");
    for content in [
        CLEAN.to_owned(),
        format!("\u{feff}{}", CLEAN.replace('\n', "\r\n")),
        CLEAN.replace('\n', "\r"),
        CLEAN.trim_end().to_owned(),
        CLEAN.replace('\n', "\n\n,,,,\n"),
        format!("Sales report\n\n{CLEAN}"),
        format!("Sales report,,,,\nExported,today,,,\n{CLEAN}"),
        CLEAN.replace('\n', ",\n").replace("id,zip", "ID , Zip"),
        other("\t"),
        "id, zip, price, day, note\n1, 01234, 1234.5, 2024-01-31,\"a, \"\"b\"\"\"\n2, 99999, , 2024-02-13, é"
            .to_owned(),
        format!("sep=;\n{}", other(";").replace("1234.5", "1.234,50").replace("2024-01-31", "31.01.2024")),
        CLEAN.replace("1234.5", "\"1,234.50\"").replace("2024-01-31", "1/31/2024").replace("2024-02-13", "13-Feb-2024"),
    ] {
        let lake = Lake::new("").await;
        lake.ingest("in.csv", &content, plain).await;
        assert_mentions(&lake.definition("t").await, &["id BIGINT, zip STRING, price DOUBLE, day DATE, note STRING"]);
        assert_eq!(
            lake.rows("t").await,
            ["1 01234 1234.5 2024-01-31 a, \"b\"", "2 99999 NULL 2024-02-13 é"],
            "{content}"
        );
    }
}

#[tokio::test]
async fn what_could_be_misread_is_refused_with_its_cause() {
    let lake = Lake::new("").await;
    let utf16: Vec<u8> = "\u{feff}a,b\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
    for (name, content, parts) in [
        ("in.csv", &b"a,b\nx,01/02/2024\n"[..], &["in.csv, line 2", "`date_order`"][..]),
        ("in.csv", b"a;b\nx;1,234\n", &["line 2", "`decimal_mark`"]),
        ("in.csv", b"a,b\n\"x\ny\",1\nz\n", &["line 4", "1 values"]),
        ("in.csv", b"a,b\nx,y\nx,y,z\n", &["line 3", "value 3"]),
        ("in.csv", b"a,b\nx,\"y\nz,w\n", &["line 2", "never closed"]),
        ("in.csv", b"a,b\nx,\xe9\n", &["line 2", "UTF-8"]),
        ("in.csv", b"1,x\n2,y\n", &["line 1", "header"]),
        ("in.csv", b"a,A\nx,y\n", &["twice"]),
        ("in.csv", &utf16, &["UTF-16"]),
        ("in.json", b"{\"a\":1}\n{\"a\":\n", &["line 2", "JSON"]),
        ("in.txt", b"a,b\n", &["`Input::with_format`"]),
        ("in.parquet", b"a,b\n", &["cannot read", "in.parquet"]),
        ("in.json", format!("{{\"a\":1}}\n{{\"a\":\"{}\"}}\n", "x".repeat(17 << 20)).as_bytes(), &["line 2", "16 MiB"]),
    ] {
        lake.refuse(name, content, plain, parts).await;
    }
    assert!(lake.has_no_table().await);
    lake.ingest("in.csv", "a;b\n01/02/2024;1,234\n", |options| {
        options.date_order = Some(DateOrder::Dmy);
        options.decimal_mark = Some(DecimalMark::Comma);
    })
    .await;
    assert_eq!(lake.rows("t").await, ["2024-02-01 1.234"]);
}

#[tokio::test]
async fn no_value_is_cut_or_nulled() {
    let columns = "i INT, f FLOAT, x DOUBLE, d DECIMAL(4, 2), s VARCHAR(2), day DATE, ts TIMESTAMP(3), ns TIMESTAMP(9), r ROW<a INT>, b BOOLEAN";
    let lake = Lake::new(&format!("CREATE TABLE t ({columns})")).await;
    for (column, value) in [
        ("i", "2147483648"),
        ("i", "1.5"),
        ("i", "\"N/A\""),
        ("i", "1e999999999999"),
        ("f", "16777217"),
        ("x", "9007199254740993"),
        ("x", "1e999"),
        ("x", "1e-999"),
        ("d", "1.234"),
        ("d", "100"),
        ("s", "\"abc\""),
        ("day", "\"2023-02-29\""),
        ("day", "\"2024-01-01 00:00:01\""),
        ("ts", "\"2024-01-01T00:00:00.0001\""),
        ("ts", "\"2024-01-01T00:00:00+01:00\""),
        ("ts", "1700000000"),
        ("ns", "\"9999-01-01 00:00\""),
        ("r", "{\"b\":1}"),
        ("b", "2"),
    ] {
        lake.refuse(
            "in.json",
            format!("{{\"{column}\":{value}}}"),
            plain,
            &["line 1", &format!("column \"{column}\" is")],
        )
        .await;
    }
    lake.ingest(
        "in.json",
        r#"{"I":"007","f":0.1,"x":1e300,"d":-99.990,"s":"éé","ts":"2024-01-01 1:02 PM","r":{"A":1e2},"b":"yes"}"#,
        plain,
    )
    .await;
    assert_eq!(lake.rows("t").await, ["7 0.1 1e300 -99.99 éé NULL 2024-01-01T13:02:00 NULL {a: 100} true"]);
}

#[tokio::test]
async fn json_types_come_from_all_rows_of_the_first_commit() {
    let lake = Lake::new("").await;
    let lines = r#"{"n":1,"big":1,"never":null,"mixed":1,"nest":{"a":[]}}
        {"n":2.5,"big":123456789012345678901,"mixed":"x","nest":{"a":[true]},"late":"2024-01-01"}"#;
    lake.ingest("in.jsonl", lines, plain).await;
    let types = "n DOUBLE, big DECIMAL(38, 0), never STRING, mixed STRING, nest ROW<a ARRAY<BOOLEAN>>, late STRING";
    assert_mentions(&lake.definition("t").await, &[types]);
    assert_eq!(
        lake.rows("t").await,
        ["1.0 1 NULL 1 {a: []} NULL", "2.5 123456789012345678901 NULL x {a: [true]} 2024-01-01"]
    );
}

#[tokio::test]
async fn variants_maps_and_shapes_are_read_from_json() {
    let lake = Lake::new("CREATE TABLE t (v VARIANT, m MAP<INT, STRING>, g GEOMETRY)").await;
    lake.refuse("in.json", "{\"v\":[0.12345678901234567890123]}", plain, &["more digits"]).await;
    lake.ingest("in.json", "{\"v\":{\"a\":[1]},\"m\":{\"1\":\"x\"},\"g\":\"POINT(1 2)\"}\n{}", plain).await;
    assert_eq!(
        lake.rows("(SELECT variant_to_json(v), m, ST_X(g) FROM t)").await,
        ["NULL NULL NULL", "{\"a\":[1]} {1: x} 1.0"]
    );
}

#[tokio::test]
async fn rejects_keep_each_bad_record_with_its_cause() {
    let lake = Lake::new("CREATE TABLE t (k INT NOT NULL)").await;
    let rejects = lake.file("rejects.jsonl", "");
    let report = lake
        .ingest("in.json", "{\"k\":1}\n{\"k\":\"x\"}\nnot json\n{}\n{\"k\":2}\n", |options| {
            options.rejects = Some(rejects.clone().into())
        })
        .await;
    assert_eq!((report.records, report.rejected), (2, 3));
    assert_eq!(lake.rows("t").await, ["1", "2"]);
    let entries: Vec<Json> =
        std::fs::read_to_string(&rejects).unwrap().lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let found: Vec<_> =
        entries.iter().map(|entry| (entry["line"].as_u64().unwrap(), entry["record"].as_str().unwrap())).collect();
    assert_eq!(found, [(2, "{\"k\":\"x\"}"), (3, "not json"), (4, "{}")]);
    assert_mentions(entries[2]["error"].as_str().unwrap(), &["NOT NULL"]);
    let input = format!("{}/in.json", lake.warehouse.root());
    lake.refuse("in.json", "{\"k\":1}\n", |options| options.rejects = Some(input.into()), &["other than rejects"])
        .await;
}

#[tokio::test]
async fn a_stream_keeps_what_precedes_its_bad_record() {
    let lake = Lake::new("CREATE TABLE t (k INT)").await;
    let error = lake.try_input(Input::reader("pipe.csv", &b"k\n1\n2\nx\n3\n"[..]), plain).await.unwrap_err();
    assert_mentions(&error.to_string(), &["pipe.csv, line 4", "everything through pipe.csv, line 3"]);
    assert_eq!(lake.rows("t").await, ["1", "2"]);
}

#[tokio::test]
async fn a_quote_opens_a_csv_value_after_a_space_too() {
    let lake = Lake::new("").await;
    lake.ingest("in.csv", "k, way, city\n1, \"up, down\", Oslo\n2, \"up\", Oslo\n", plain).await;
    assert_eq!(lake.rows("(SELECT k, '<' || way || '>' FROM t)").await, ["1 <up, down>", "2 <up>"]);
}

#[tokio::test]
async fn a_json_file_may_be_one_array_of_objects() {
    for content in
        [r#"[{"k":1,"s":"],"},{"k":2}]"#, "\u{feff}[\r\n  {\n\"k\": 1, \"s\": \"],\"\n  },\n  {\"k\": 2}\n]\n"]
    {
        let lake = Lake::new("").await;
        lake.ingest("in.json", content, plain).await;
        assert_eq!(lake.rows("t").await, ["1 ],", "2 NULL"]);
    }
    let lake = Lake::new("").await;
    lake.refuse("in.json", "[{\"k\":1},\n{\"k\":2}", plain, &["line 2", "never closed"]).await;
    lake.refuse("in.json", "[{\"k\":1}\n{\"k\":2}]", plain, &["line 2", "comma"]).await;
    lake.refuse("in.json", "[{\"k\":1},\n]", plain, &["line 2", "a comma follows"]).await;
    lake.refuse("in.json", "[\n{\"k\":NaN}]", plain, &["line 2", "no NaN"]).await;
}
