//! An error keeps the one behind it as its `source`, and stays where callers look for it.

use std::error::Error as _;

use datafusion::error::DataFusionError;
use datafusion_paimon::{Error, ErrorKind, PaimonTable};

use crate::recorder::Recorder;
use crate::support::{Warehouse, run, sample, text, try_rows};

#[tokio::test]
async fn a_store_failure_has_the_stores_error_as_its_source() {
    let recorder =
        Recorder::before_each_read(|_| Err(object_store::Error::Generic { store: "test", source: "down".into() }));
    let error = PaimonTable::open_with(text(&sample("spark.append_plain")), recorder.options()).await.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::Storage);
    assert!(matches!(error.source().unwrap().downcast_ref(), Some(object_store::Error::Generic { store: "test", .. })));
}

#[tokio::test]
async fn a_missing_file_has_its_io_error_behind_the_tables_name() {
    let warehouse = Warehouse::with(&["spark.append_plain"]);
    warehouse.files("spark.append_plain", "manifest-list").iter().for_each(|file| std::fs::remove_file(file).unwrap());
    let error = try_rows(&warehouse.session().await, "SELECT * FROM spark.append_plain").await.unwrap_err();
    let ours = Error::find_in(&error).unwrap();
    assert!(ours.to_string().starts_with("table spark.append_plain: "), "{ours}");
    assert_eq!(ours.source().unwrap().downcast_ref::<std::io::Error>().unwrap().kind(), std::io::ErrorKind::NotFound);
}

#[tokio::test]
async fn find_root_stops_at_our_error_though_an_engine_error_is_behind_it() {
    let warehouse = Warehouse::with(&[]);
    let session = warehouse.session().await;
    run(&session, "CREATE TABLE t (n INT); INSERT INTO t VALUES (0)").await;
    let error = try_rows(&session, "INSERT INTO t SELECT 1 / n FROM t").await.unwrap_err();
    let DataFusionError::External(root) = error.find_root() else { panic!("{error:?}") };
    assert!(root.downcast_ref::<Error>().unwrap().source().unwrap().to_string().contains("Divide by zero"));
}
