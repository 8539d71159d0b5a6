//! Runs every file in `sql-tests/`. Its README describes the conventions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::displayable;
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::{PaimonCatalog, PaimonSession};
use sqllogictest::harness::{Arguments, Failed, Trial};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

#[path = "api/folders.rs"]
mod folders;

const SCAN_FACTS: [&str; 6] =
    ["snapshot=", "files_kept=", "files_skipped=", "deletion_vectors=", "files_resolved=", "files_merged="];

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("sql-tests");
    let files: Vec<_> = folders::files_under(&root)
        .into_iter()
        .filter(|file| file.extension().is_some_and(|extension| extension == "slt"))
        .collect();
    assert!(!files.is_empty(), "no .slt file under {}", root.display());
    let trials = files
        .into_iter()
        .map(|file| Trial::test(file.strip_prefix(&root).unwrap().display().to_string(), move || run(&file)));
    sqllogictest::harness::run(&Arguments::from_args(), trials.collect()).exit();
}

fn run(file: &Path) -> Result<(), Failed> {
    let scratch = tempfile::tempdir()?;
    let (warehouse, samples) = (scratch.path().join("warehouse"), scratch.path().join("samples"));
    let script = std::fs::read_to_string(file)?;
    if script.contains("${SAMPLES}") {
        folders::copy(&folders::samples(), &samples);
    }
    let script = script.replace("${W}", &warehouse.to_string_lossy()).replace("${SAMPLES}", &samples.to_string_lossy());
    let name = file.display().to_string();
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_stack_size(16 << 20)
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut runner = Runner::new(|| Connection::open(warehouse.clone()));
        runner.run_script_with_name_async(&script, name).await.map_err(|error| error.display(false).into())
    })
}

struct Connection(PaimonSession);

impl Connection {
    async fn open(warehouse: PathBuf) -> Result<Self> {
        let config = SessionConfig::new()
            .with_default_catalog_and_schema("paimon", "default")
            .with_information_schema(true)
            .with_target_partitions(4);
        let context = SessionContext::new_with_config(config);
        context.register_catalog("paimon", Arc::new(PaimonCatalog::open(&warehouse.to_string_lossy()).await?));
        Ok(Self(PaimonSession::new(context.enable_url_table())))
    }

    /// The facts that `EXPLAIN` shows of each Paimon scan, without the file names around them.
    async fn scans(&self, query: &str) -> Result<Vec<Vec<String>>> {
        let plan = self.0.sql(query).await?.create_physical_plan().await?;
        let text = displayable(plan.as_ref()).indent(false).to_string();
        let facts = |line: &str| {
            line.split(", ")
                .filter(|part| SCAN_FACTS.iter().any(|fact| part.starts_with(fact)))
                .collect::<Vec<_>>()
                .join(" ")
        };
        let scans: Vec<_> =
            text.lines().map(facts).filter(|facts| !facts.is_empty()).map(|facts| vec![facts]).collect();
        Ok(if scans.is_empty() { vec![vec!["no scan".to_owned()]] } else { scans })
    }
}

fn rows(batch: &RecordBatch) -> Result<Vec<Vec<String>>> {
    let options = FormatOptions::new().with_null("NULL");
    let columns = batch
        .columns()
        .iter()
        .map(|column| ArrayFormatter::try_new(column, &options))
        .collect::<Result<Vec<_>, _>>()?;
    let cell = |text: String| if text.is_empty() { "(empty)".to_owned() } else { text.replace('\n', " ") };
    Ok((0..batch.num_rows())
        .map(|row| columns.iter().map(|column| cell(column.value(row).to_string())).collect())
        .collect())
}

#[async_trait]
impl AsyncDB for Connection {
    type Error = DataFusionError;
    type ColumnType = DefaultColumnType;

    async fn run(&mut self, sql: &str) -> Result<DBOutput<DefaultColumnType>> {
        let rows = match sql.strip_prefix("SCANS OF") {
            Some(query) => self.scans(query).await?,
            None => self.0.sql(sql).await?.collect().await?.iter().map(rows).collect::<Result<Vec<_>>>()?.concat(),
        };
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }

    async fn shutdown(&mut self) {}
}
