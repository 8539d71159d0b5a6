//! A JDBC catalog in SQLite, over an object store. `tests/peers` has Java Paimon and the other catalogs.

use std::sync::Arc;

use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::{ErrorKind, OpenOptions, PaimonCatalog, PaimonSession};
use futures::TryStreamExt;
use object_store::ObjectStore;
use object_store::memory::InMemory;
use tempfile::TempDir;

use crate::faulty_store::WAREHOUSE;
use crate::support::{assert_error, rows, run, text, try_rows};

struct Lake {
    files: Arc<InMemory>,
    folder: TempDir,
}

impl Lake {
    fn new() -> Self {
        Self { files: Arc::default(), folder: tempfile::tempdir().unwrap() }
    }

    async fn catalog(&self, more: &[(&str, &str)]) -> PaimonCatalog {
        let options = OpenOptions::new()
            .with_object_store(Arc::clone(&self.files) as _)
            .with_option("metastore", "jdbc")
            .with_option("uri", format!("jdbc:sqlite:{}/catalog.db", text(self.folder.path())));
        let options = more.iter().fold(options, |options, (key, value)| options.with_option(*key, *value));
        PaimonCatalog::open_with(WAREHOUSE, options).await.unwrap()
    }

    async fn session(&self, more: &[(&str, &str)]) -> PaimonSession {
        let context =
            SessionContext::new_with_config(SessionConfig::new().with_default_catalog_and_schema("lake", "default"));
        context.register_catalog("lake", Arc::new(self.catalog(more).await));
        PaimonSession::new(context)
    }

    async fn files_of(&self, table: &str) -> usize {
        let folder = format!("lake/default.db/{table}").into();
        self.files.list(Some(&folder)).try_collect::<Vec<_>>().await.unwrap().len()
    }
}

#[tokio::test]
async fn a_rename_copies_the_table_with_its_tags_and_branches() {
    let lake = Lake::new();
    let session = lake.session(&[]).await;
    run(
        &session,
        "CREATE TABLE t (k INT PRIMARY KEY, v INT); INSERT INTO t VALUES (1, 1); CALL sys.create_tag('t', 'first');
         CALL sys.create_branch('t', 'b', 'first'); UPDATE t SET v = 2",
    )
    .await;
    let count = lake.files_of("t").await;
    let unlocked = lake.session(&[("lock.enabled", "false")]).await;
    let refusal = try_rows(&unlocked, "ALTER TABLE t RENAME TO u").await.unwrap_err();
    assert_error(&refusal, ErrorKind::Unsupported, &["'lock.enabled'"]);

    run(&session, "ALTER TABLE t RENAME TO u").await;
    assert_eq!((lake.files_of("t").await, lake.files_of("u").await), (0, count));
    let reader = lake.session(&[]).await;
    assert_eq!(rows(&reader, "SELECT v FROM u").await, ["2"]);
    assert_eq!(rows(&reader, "SELECT v FROM u VERSION AS OF 'first'").await, ["1"]);
    assert_eq!(rows(&reader, "SELECT v FROM \"u$branch_b\"").await, ["1"]);
}

/// Whenever the rename comes, each insert is refused or is in the renamed table.
#[tokio::test(flavor = "multi_thread")]
async fn a_rename_loses_no_commit_of_another_writer() {
    let lake = Lake::new();
    let (writer, renamer) = (lake.session(&[]).await, lake.session(&[]).await);
    for round in 0..6 {
        run(&writer, &format!("CREATE TABLE t{round} (k INT)")).await;
        let (sender, mut acknowledged) = tokio::sync::watch::channel(0);
        let write = async {
            while try_rows(&writer, &format!("INSERT INTO t{round} VALUES (1)")).await.is_ok() {
                sender.send_modify(|count| *count += 1);
            }
        };
        let rename = async {
            acknowledged.wait_for(|count| *count > round).await.map(drop).unwrap();
            run(&renamer, &format!("ALTER TABLE t{round} RENAME TO u{round}")).await;
        };
        tokio::join!(write, rename);
        let stored: i32 = rows(&renamer, &format!("SELECT count(*) FROM u{round}")).await[0].parse().unwrap();
        // The one that failed may have been in doubt.
        assert!((0..=1).contains(&(stored - *sender.borrow())), "{stored} rows for {}", *sender.borrow());
    }
}

#[tokio::test]
async fn a_catalog_key_keeps_catalogs_apart() {
    let lake = Lake::new();
    run(&lake.session(&[("catalog-key", "one")]).await, "CREATE TABLE t (k INT)").await;
    let listed = async |key| lake.catalog(&[("catalog-key", key)]).await.list_tables().await.unwrap();
    assert_eq!(listed("one").await, [("default".to_owned(), "t".to_owned())]);
    assert_eq!(listed("two").await, []);
}
