//! Warehouses to change, and ways to look at results and plans. Tables are named `database.table`.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::datasource::source::DataSourceExec;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::{ExecutionPlan, collect};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::{Error, ErrorKind, OpenOptions, PaimonCatalog, PaimonSession};
use serde_json::Value as Json;
use tempfile::TempDir;

use crate::folders;

pub fn text(path: &Path) -> &str {
    path.to_str().unwrap()
}

pub fn sample(table: &str) -> PathBuf {
    folders::samples().join(table.replace('.', ".db/"))
}

/// A temporary warehouse with copies of some sample tables.
pub struct Warehouse(TempDir);

impl Warehouse {
    pub fn with(tables: &[&str]) -> Self {
        let warehouse = Self(tempfile::tempdir().unwrap());
        tables.iter().for_each(|table| warehouse.add(table));
        warehouse
    }

    pub fn add(&self, table: &str) {
        folders::copy(&sample(table), &self.folder(table));
    }

    pub fn root(&self) -> &str {
        text(self.0.path())
    }

    pub fn folder(&self, table: &str) -> PathBuf {
        self.0.path().join(table.replace('.', ".db/"))
    }

    pub async fn session(&self) -> PaimonSession {
        session(self.root(), OpenOptions::new()).await
    }

    /// A session that also has the catalog `ice`, which reads what is published.
    pub async fn session_with_ice(&self) -> PaimonSession {
        let session = self.session().await;
        let root = self.root();
        let options = format!("'type' = 'iceberg', 'catalog-type' = 'hadoop', 'warehouse' = '{root}/iceberg'");
        rows(&session, &format!("CREATE CATALOG ice WITH ({options})")).await;
        session
    }

    /// The table's files, at any depth, whose paths have this part.
    pub fn files(&self, table: &str, part: &str) -> Vec<PathBuf> {
        folders::files_under(&self.folder(table)).into_iter().filter(|file| text(file).contains(part)).collect()
    }

    /// Writes an edited copy of the newest schema as the next one, as `ALTER TABLE` does.
    pub fn alter(&self, table: &str, edit: impl FnOnce(&mut Json)) {
        let newest = self.newest(table, "schema");
        let folder = self.folder(table).join("schema");
        let mut schema: Json =
            serde_json::from_slice(&fs::read(folder.join(format!("schema-{newest}"))).unwrap()).unwrap();
        schema["id"] = (newest + 1).into();
        edit(&mut schema);
        fs::write(folder.join(format!("schema-{}", newest + 1)), schema.to_string()).unwrap();
    }

    /// Takes the newest commit back, so that a test can play the process that makes it.
    pub fn undo_commit(&self, table: &str) -> Commit {
        let id = self.newest(table, "snapshot");
        let folder = self.folder(table).join("snapshot");
        let file = folder.join(format!("snapshot-{id}"));
        let snapshot = fs::read(&file).unwrap();
        fs::write(folder.join("LATEST"), (id - 1).to_string()).unwrap();
        fs::remove_file(file).unwrap();
        Commit { folder, id, snapshot }
    }

    fn newest(&self, table: &str, kind: &str) -> u64 {
        let files = folders::files_under(&self.folder(table).join(kind));
        files.iter().filter_map(|file| text(file).rsplit('-').next()?.parse().ok()).max().unwrap()
    }
}

pub struct Commit {
    folder: PathBuf,
    id: u64,
    snapshot: Vec<u8>,
}

impl Commit {
    pub fn redo(&self) {
        fs::write(self.folder.join(format!("snapshot-{}", self.id)), &self.snapshot).unwrap();
        fs::write(self.folder.join("LATEST"), self.id.to_string()).unwrap();
    }
}

/// A session whose default catalog is the warehouse.
pub async fn session(warehouse: &str, options: OpenOptions) -> PaimonSession {
    let config = SessionConfig::new()
        .with_default_catalog_and_schema("paimon", "default")
        .with_information_schema(true)
        .with_target_partitions(4);
    let context = SessionContext::new_with_config(config);
    context.register_catalog("paimon", Arc::new(PaimonCatalog::open_with(warehouse, options).await.unwrap()));
    PaimonSession::new(context)
}

/// A session on the sample warehouse itself, for tests that change nothing.
pub async fn samples() -> PaimonSession {
    session(text(&folders::samples()), OpenOptions::new()).await
}

/// Each row as its values with spaces between them, sorted.
pub fn lines(batches: &[RecordBatch]) -> Vec<String> {
    let options = FormatOptions::new().with_null("NULL");
    let mut lines = Vec::new();
    for batch in batches {
        let columns: Vec<_> =
            batch.columns().iter().map(|column| ArrayFormatter::try_new(column, &options).unwrap()).collect();
        let line = |row| columns.iter().map(|column| column.value(row).to_string()).collect::<Vec<_>>().join(" ");
        lines.extend((0..batch.num_rows()).map(line));
    }
    lines.sort();
    lines
}

pub async fn try_rows(session: &PaimonSession, sql: &str) -> Result<Vec<String>> {
    Ok(lines(&session.sql(sql).await?.collect().await?))
}

pub async fn rows(session: &PaimonSession, sql: &str) -> Vec<String> {
    try_rows(session, sql).await.unwrap_or_else(|error| panic!("{sql}: {error}"))
}

/// Runs statements with `;` between them.
pub async fn run(session: &PaimonSession, script: &str) {
    for sql in script.split(';') {
        rows(session, sql).await;
    }
}

/// Java's rows for a case of `cases.tsv`, in the form of [`lines`]. Only integers and text print alike.
pub fn java_rows(case: &str) -> Vec<String> {
    let file = folders::samples().with_file_name("expected").join(format!("{case}.jsonl"));
    let cell = |value: &Json| match value {
        Json::Null => "NULL".to_owned(),
        Json::String(text) => text.clone(),
        other => other.to_string(),
    };
    let line = |json: &str| {
        let row: Json = serde_json::from_str(json).unwrap();
        row.as_object().unwrap().values().map(cell).collect::<Vec<_>>().join(" ")
    };
    let mut lines: Vec<_> = fs::read_to_string(file).unwrap().lines().map(line).collect();
    lines.sort();
    lines
}

#[track_caller]
pub fn assert_mentions(message: &str, parts: &[&str]) {
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in: {message}");
    }
}

#[track_caller]
pub fn assert_error(error: &DataFusionError, kind: ErrorKind, parts: &[&str]) {
    assert_eq!(Error::find_in(error).map(Error::kind), Some(kind), "{error}");
    assert_mentions(&error.to_string(), parts);
}

/// Runs a query with one scan. Returns its rows, and the scan with its metrics.
pub async fn rows_and_scan(session: &PaimonSession, sql: &str) -> (Vec<String>, Arc<dyn ExecutionPlan>) {
    let mut plan = session.sql(sql).await.unwrap().create_physical_plan().await.unwrap();
    let batches = collect(Arc::clone(&plan), session.context().task_ctx()).await.unwrap();
    while !plan.is::<DataSourceExec>() {
        plan = Arc::clone(plan.children()[0]);
    }
    (lines(&batches), plan)
}
