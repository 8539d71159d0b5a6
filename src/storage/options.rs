//! Defines what it takes to reach a store, and tells a store's options from a catalog's other options.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::ObjectStore;

use crate::error::Result;

/// How the names of the options of S3 and OSS start.
pub(super) const S3_OPTION_PREFIXES: [&str; 6] = ["s3.", "s3a.", "fs.s3a.", "hadoop.fs.s3a.", "fs.oss.", "oss."];
const OTHER_PREFIXES: [&str; 7] =
    ["azure.", "dfs.", "fs.", "hadoop.", "hadoop-", "security.kerberos.", "java.security.krb5.conf"];

pub(crate) fn is_store_option(key: &str) -> bool {
    S3_OPTION_PREFIXES.iter().chain(&OTHER_PREFIXES).any(|prefix| key.starts_with(prefix))
}

#[derive(Clone, Default)]
pub(crate) struct StoreAccess {
    /// The caller's own client.
    pub client: Option<Arc<dyn ObjectStore>>,
    /// The `scheme://authority` that the client serves, if it does not serve all.
    pub client_url: Option<String>,
    pub options: BTreeMap<String, String>,
    /// Options over the others.
    #[cfg_attr(not(feature = "cloud"), expect(dead_code))]
    pub renewed: Option<Arc<dyn RenewedOptions>>,
}

/// Credentials that expire, as store options.
#[async_trait]
pub(crate) trait RenewedOptions: Debug + Send + Sync {
    #[cfg_attr(not(feature = "cloud"), expect(dead_code))]
    async fn current(&self) -> Result<Arc<BTreeMap<String, String>>>;
}
