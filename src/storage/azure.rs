//! Builds the client of Azure Blob Storage or ADLS Gen2, from a URL, the environment and Hadoop's option for a key.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::path::Path;
use object_store::{Error, ObjectStore, ObjectStoreExt, RetryConfig};

use super::object::{FolderMarkers, ObjectBackend};

/// `prefix` is `scheme://container`, or `scheme://container@account.domain` as Hadoop has it.
pub(super) fn connect(
    prefix: &str,
    options: &BTreeMap<String, String>,
    retries: RetryConfig,
) -> Result<ObjectBackend, Error> {
    let mut builder =
        MicrosoftAzureBuilder::from_env().with_url(prefix.replacen("wasb", "abfs", 1)).with_retry(retries);
    let account = prefix.split_once('@').and_then(|(_, host)| host.split('.').next()).unwrap_or_default();
    for (key, value) in options {
        let name = key.trim_start_matches("hadoop.").trim_start_matches("fs.");
        let host = name.strip_prefix("azure.account.key").map(|host| host.trim_start_matches('.'));
        if host.is_some_and(|host| host.is_empty() || host.split('.').next() == Some(account)) {
            builder = builder.with_access_key(value.trim());
        }
    }
    let client: Arc<dyn ObjectStore> = Arc::new(builder.build()?);
    Ok(ObjectBackend { markers: Some(Box::new(Directories(Arc::clone(&client)))), ..ObjectBackend::new(client) })
}

/// ADLS Gen2 has real directories, which are deleted like files once they are empty.
#[derive(Debug)]
struct Directories(Arc<dyn ObjectStore>);

#[async_trait]
impl FolderMarkers for Directories {
    async fn delete(&self, folder: &Path) -> Result<(), Error> {
        match self.0.delete(folder).await {
            // The second is its answer for a directory that a writer has filled again.
            Err(Error::NotFound { .. } | Error::AlreadyExists { .. }) => Ok(()),
            other => other,
        }
    }
}
