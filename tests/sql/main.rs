//! Runs every file in `sql-tests/`. Its README describes the conventions.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::util::display::{ArrayFormatter, FormatOptions};
use datafusion::common::exec_err;
use datafusion::error::{DataFusionError, Result};
use datafusion::physical_plan::{collect, displayable};
use datafusion::prelude::{SessionConfig, SessionContext};
use datafusion_paimon::{PaimonCatalog, PaimonSession};
use sqllogictest::harness::{Arguments, Failed, Trial};
use sqllogictest::{AsyncDB, DBOutput, DefaultColumnType, Runner};

mod cluster;
#[path = "../api/folders.rs"]
mod folders;

const SCAN_FACTS: [&str; 6] =
    ["snapshot=", "files_kept=", "files_skipped=", "deletion_vectors=", "files_resolved=", "files_merged="];

/// How the names of the files start that also run on a cluster.
const ON_CLUSTER: [&str; 4] = ["cluster/", "read/", "write/", "spatial/"];

fn main() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("sql-tests");
    let files: Vec<_> = folders::files_under(&root)
        .into_iter()
        .filter(|file| file.extension().is_some_and(|extension| extension == "slt"))
        .collect();
    assert!(!files.is_empty(), "no .slt file under {}", root.display());
    let mut trials = Vec::new();
    for file in files {
        let name = file.strip_prefix(&root).unwrap().display().to_string();
        let here = file.clone();
        let there = file;
        if !name.starts_with("cluster/") {
            trials.push(Trial::test(name.clone(), move || run(&here, None)));
        }
        if ON_CLUSTER.iter().any(|start| name.starts_with(start)) {
            trials.push(Trial::test(format!("{name} on a cluster"), move || {
                let cluster = cluster::Cluster::start();
                run(&there, Some(&cluster.url))
            }));
        }
    }
    sqllogictest::harness::run(&Arguments::from_args(), trials).exit();
}

fn run(file: &Path, cluster: Option<&str>) -> Result<(), Failed> {
    let scratch = tempfile::tempdir()?;
    let warehouse = scratch.path().join("warehouse");
    let samples = scratch.path().join("samples");
    let script = std::fs::read_to_string(file)?;
    if script.contains("${SAMPLES}") {
        folders::copy(&folders::samples(), &samples);
    }
    let script = script.replace("${W}", &warehouse.to_string_lossy()).replace("${SAMPLES}", &samples.to_string_lossy());
    let name = file.display().to_string();
    let needs_cluster = cluster.is_some() && file.parent().is_some_and(|folder| folder.ends_with("read"));
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .worker_threads(2)
        .thread_stack_size(16 << 20)
        .enable_all()
        .build()?;
    runtime.block_on(async {
        let mut runner = Runner::new(|| Connection::open(warehouse.clone(), cluster, needs_cluster));
        runner.add_label(if cluster.is_some() { "cluster" } else { "alone" });
        runner.run_script_with_name_async(&script, name).await.map_err(|error| error.display(false).into())
    })
}

struct Connection {
    session: PaimonSession,
    needs_cluster: bool,
}

impl Connection {
    async fn open(warehouse: PathBuf, cluster: Option<&str>, needs_cluster: bool) -> Result<Self> {
        let config = SessionConfig::new()
            .with_default_catalog_and_schema("paimon", "default")
            .with_information_schema(true)
            .with_target_partitions(4);
        let context = SessionContext::new_with_config(config);
        context.register_catalog("paimon", Arc::new(PaimonCatalog::open(&warehouse.to_string_lossy()).await?));
        if let Some(url) = cluster {
            datafusion_paimon::cluster::connect(&context, url).await?;
        }
        Ok(Self { session: PaimonSession::new(context.enable_url_table()), needs_cluster })
    }

    async fn plan(&self, query: &str) -> Result<String> {
        let plan = self.session.sql(query).await?.create_physical_plan().await?;
        Ok(displayable(plan.as_ref()).indent(false).to_string())
    }

    /// In the files about reading, a query that fell back to this process would prove nothing.
    async fn query(&self, sql: &str) -> Result<Vec<Vec<String>>> {
        let frame = self.session.sql(sql).await?;
        let task = Arc::new(frame.task_ctx());
        let plan = frame.create_physical_plan().await?;
        let text = displayable(plan.as_ref()).indent(false).to_string();
        if self.needs_cluster && text.contains("file_type=paimon") && !text.contains("ClusterExec") {
            return exec_err!("this query did not run on the cluster: {text}");
        }
        Ok(collect(plan, task).await?.iter().map(rows).collect::<Result<Vec<_>>>()?.concat())
    }

    /// The facts that `EXPLAIN` shows of each Paimon scan, without the file names around them.
    async fn scans(&self, query: &str) -> Result<Vec<Vec<String>>> {
        let text = self.plan(query).await?;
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
        let rows = if let Some(query) = sql.strip_prefix("SCANS OF") {
            self.scans(query).await?
        } else if let Some(query) = sql.strip_prefix("PLACE OF") {
            vec![vec![if self.plan(query).await?.contains("ClusterExec") { "cluster" } else { "here" }.to_owned()]]
        } else {
            self.query(sql).await?
        };
        Ok(DBOutput::Rows { types: vec![DefaultColumnType::Any; rows.first().map_or(0, Vec::len)], rows })
    }

    async fn shutdown(&mut self) {}
}
