//! The two ways of reading a table that the benchmark compares.

use std::path::PathBuf;
use std::sync::Arc;
use std::time::{Duration, Instant};

use datafusion::arrow::util::pretty::pretty_format_batches;
use datafusion::error::Result;
use datafusion::prelude::{ParquetReadOptions, SessionConfig, SessionContext};
use datafusion_paimon::PaimonTable;

pub enum Reader {
    Provider(PathBuf),
    /// DataFusion alone, over the data files of the append table in this folder.
    Plain(PathBuf),
}

pub struct Run {
    pub time: Duration,
    pub answer: String,
}

impl Reader {
    /// A session with empty caches, in which the table is `lineitem`.
    pub async fn open(&self) -> Result<SessionContext> {
        let context = SessionContext::new_with_config(SessionConfig::from_env()?);
        match self {
            Self::Provider(table) => {
                context.register_table("lineitem", Arc::new(PaimonTable::open(&table.to_string_lossy()).await?))?;
            }
            Self::Plain(table) => {
                let files = format!("{}/bucket-0/", table.display());
                context.register_parquet("lineitem", files, ParquetReadOptions::new()).await?;
            }
        }
        Ok(context)
    }

    /// Times planning and execution. Without an open session, opening one is timed too.
    pub async fn run(&self, open: Option<&SessionContext>, sql: &str) -> Result<Run> {
        let started = Instant::now();
        let context = match open {
            Some(context) => context.clone(),
            None => self.open().await?,
        };
        let batches = context.sql(sql).await?.collect().await?;
        Ok(Run { time: started.elapsed(), answer: pretty_format_batches(&batches)?.to_string() })
    }
}
