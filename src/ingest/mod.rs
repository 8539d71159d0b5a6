//! Loads change streams and files into tables.
//!
//! ```
//! # use std::sync::Arc;
//! # use datafusion::prelude::{SessionConfig, SessionContext};
//! # use datafusion_paimon::{PaimonCatalog, PaimonSession};
//! use datafusion_paimon::ingest::{Ingest, IngestOptions, Input};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let context = SessionContext::new_with_config(SessionConfig::new().with_default_catalog_and_schema("lake", "default"));
//! # context.register_catalog("lake", Arc::new(PaimonCatalog::open(&folder.path().to_string_lossy()).await?));
//! # let session = PaimonSession::new(context);
//! let mut options = IngestOptions::default();
//! options.table = Some("shop.stock".into());
//! options.primary_keys = vec!["item".into()];
//!
//! let input = Input::reader("stock.csv", &b"item,amount\n1,10\n1,20\n"[..]);
//! let report = Ingest::new(&session, options).run(vec![input]).await?;
//! assert_eq!(report.records, 2);
//! assert_eq!(session.sql("SELECT * FROM shop.stock").await?.count().await?, 1);
//! # Ok(())
//! # }
//! ```

// input -> formats: chunks of records -> run: a round of them, by table
//       -> shape: the schema that they need -> rows, batches: Arrow -> target: DDL and commit

mod batches;
mod chunk;
mod columns;
mod formats;
mod input;
mod job;
mod naming;
mod options;
mod rejects;
mod round;
mod rows;
mod run;
mod shape;
mod target;
mod transform;
mod values;

pub use input::{Format, Input, RowKind};
pub use options::{DataMode, DateOrder, DecimalMark, IngestOptions, SchemaMode};
pub use run::{Ingest, IngestReport, TableReport};
