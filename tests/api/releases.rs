//! What earlier releases stored still opens, whole. See `tests/releases/README.md`.

use std::path::Path;
use std::sync::Arc;

use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_paimon::ingest::{Ingest, IngestOptions, Input};
use datafusion_paimon::{OpenOptions, PaimonSession};
use object_store::local::LocalFileSystem;

use crate::folders;
use crate::support::{rows, run, session};

const BUCKET: &str = "s3://released";
const EVENTS: &str = "id,name\n1,one\n2,two\n";
const SCRIPT: &str = "
    CREATE TABLE keyed (k INT PRIMARY KEY, v STRING) WITH (
        'metadata.iceberg.storage' = 'hadoop-catalog', 'metadata.iceberg.format-version' = '3',
        'metadata.iceberg.visibility' = 'latest');
    INSERT INTO keyed VALUES (1, 'a'), (2, 'b'), (3, 'c');
    CALL sys.create_tag('keyed', 'first');
    CALL sys.create_branch('keyed', 'trial', 'first');
    UPDATE keyed SET v = 'B' WHERE k = 2;
    DELETE FROM keyed WHERE k = 3;
    ALTER TABLE keyed RENAME COLUMN v TO name;
    CREATE TABLE places (day DATE, id INT, place GEOMETRY) PARTITIONED BY (day) WITH ('deletion-vectors.enabled' = 'true');
    INSERT INTO places VALUES (DATE '2026-01-31', 1, ST_Point(1, 2)), (DATE '2026-01-31', 2, ST_Point(3, 4));
    DELETE FROM places WHERE id = 1;
    CALL sys.publish_iceberg('places', options => 'metadata.iceberg.storage=hadoop-catalog,metadata.iceberg.format-version=3')";

async fn open(folder: &Path) -> PaimonSession {
    let store = Arc::new(LocalFileSystem::new_with_prefix(folder).unwrap());
    let session = session(BUCKET, OpenOptions::new().with_object_store(Arc::clone(&store) as _)).await;
    session.context().register_object_store(ObjectStoreUrl::parse(BUCKET).unwrap().as_ref(), store);
    run(&session, &format!("CREATE CATALOG ice WITH ('type' = 'iceberg', 'warehouse' = '{BUCKET}/iceberg')")).await;
    session
}

async fn ingest(session: &PaimonSession, text: String) {
    let mut options = IngestOptions::default();
    options.table = Some("default.events".into());
    options.job = Some("nightly".into());
    let input = Input::reader("events.csv", std::io::Cursor::new(text));
    Ingest::new(session, options).run(vec![input]).await.unwrap();
}

async fn check(folder: &Path) {
    let session = &open(folder).await;
    for catalog in ["paimon", "ice"] {
        let from = async |rest: &str| rows(session, &rest.replace('@', &format!("{catalog}.default."))).await;
        assert_eq!(from("SELECT k, name FROM @keyed").await, ["1 a", "2 B"]);
        assert_eq!(from("SELECT k, v FROM @keyed VERSION AS OF 'first'").await, ["1 a", "2 b", "3 c"]);
        assert_eq!(from("SELECT day, id, ST_AsText(place) FROM @places").await, ["2026-01-31 2 POINT(3 4)"]);
    }
    assert_eq!(rows(session, "SELECT count(*) FROM \"keyed$branch_trial\"").await, ["3"]);

    // The job goes on where it stopped, and both publications are continued with their options.
    ingest(session, format!("{EVENTS}3,three\n")).await;
    assert_eq!(rows(session, "SELECT * FROM events").await, ["1 one", "2 two", "3 three"]);
    run(
        session,
        "INSERT INTO keyed VALUES (1, 'A'); DELETE FROM places WHERE id = 2; CALL sys.publish_iceberg('places')",
    )
    .await;
    assert_eq!(rows(session, "SELECT * FROM ice.default.keyed").await, ["1 A", "2 B"]);
    assert_eq!(rows(session, "SELECT count(*) FROM ice.default.places").await, ["0"]);
    for table in ["keyed", "places", "events"] {
        let findings = rows(session, &format!("CALL sys.verify('{table}')")).await;
        assert!(matches!(&findings[..], [only] if only.starts_with("ok ")), "{findings:?}");
    }
}

#[tokio::test]
async fn today() {
    let folder = tempfile::tempdir().unwrap();
    let session = open(folder.path()).await;
    run(&session, SCRIPT).await;
    ingest(&session, EVENTS.to_owned()).await;
    if let Some(kept) = std::env::var_os("KEEP_WAREHOUSE") {
        folders::copy(folder.path(), Path::new(&kept));
    }
    check(folder.path()).await;
}

#[tokio::test]
async fn earlier_ones() {
    let all = std::fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases")).unwrap();
    let releases: Vec<_> = all.map(|entry| entry.unwrap().path()).filter(|path| path.is_dir()).collect();
    assert!(!releases.is_empty());
    for release in releases {
        let copy = tempfile::tempdir().unwrap();
        folders::copy(&release, copy.path());
        check(copy.path()).await;
    }
}

/// That release took `force-lookup` and looked nothing up, so its level 1 holds 6 of the key's 16.
#[tokio::test]
async fn sums_that_the_first_release_compacted_without_a_lookup() {
    let copy = tempfile::tempdir().unwrap();
    folders::copy(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/releases/0.1.0"), copy.path());
    let session = &open(copy.path()).await;
    let query = "SELECT max(total), sum(total) FROM sums";
    assert_eq!(rows(session, query).await, ["16 3006"]);
    for statement in ["INSERT INTO sums VALUES (1, 100, NULL)", "CALL sys.compact('sums')"] {
        run(session, statement).await;
        assert_eq!(rows(session, query).await, ["116 3106"]);
    }
}
