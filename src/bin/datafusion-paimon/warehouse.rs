//! The flags that name a warehouse.

use datafusion::common::config_err;
use datafusion::error::Result;
use datafusion_paimon::{OpenOptions, PaimonCatalog};

#[derive(Debug, clap::Args)]
pub struct WarehouseArgs {
    /// The warehouse folder or URL
    #[arg(short, long, value_name = "PATH_OR_URL")]
    pub warehouse: String,

    #[command(flatten)]
    store: StoreArgs,
}

impl WarehouseArgs {
    pub async fn open(&self) -> Result<PaimonCatalog> {
        Ok(PaimonCatalog::open_with(&self.warehouse, self.store.options()?).await?)
    }
}

#[derive(Debug, clap::Args)]
pub struct StoreArgs {
    /// An option of the warehouse's object store, such as s3.endpoint=URL. Can be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    store_option: Vec<String>,
}

impl StoreArgs {
    pub fn options(&self) -> Result<OpenOptions> {
        let pairs = pairs("--store-option", &self.store_option)?;
        Ok(pairs.into_iter().fold(OpenOptions::new(), |options, (key, value)| options.with_option(key, value)))
    }
}

/// Not left to the flag parser, which would print a malformed secret.
pub fn pairs(flag: &str, texts: &[String]) -> Result<Vec<(String, String)>> {
    let pair = |text: &String| match text.split_once('=') {
        Some((key, value)) => Ok((key.trim().to_owned(), value.trim().to_owned())),
        None => config_err!("{flag} takes key=value, and one has no ="),
    };
    texts.iter().map(pair).collect()
}
