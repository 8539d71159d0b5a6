//! Writes the `_SUCCESS` files that schedulers wait for, beside a finished partition or a new tag.

use std::collections::HashSet;

use bytes::Bytes;
use serde_json::{Value as Json, json};

use crate::error::Result;
use crate::storage::Location;
use crate::tasks::concurrently;
use crate::view::TableState;

/// A file that is there already keeps its creation time.
pub(super) async fn write_success_file(file: &Location) -> Result<()> {
    let now = chrono::Utc::now().timestamp_millis();
    let earlier = file.read_if_exists().await?.and_then(|bytes| serde_json::from_slice::<Json>(&bytes).ok());
    let created = earlier.and_then(|earlier| earlier["creationTime"].as_i64()).unwrap_or(now);
    file.write(json!({"creationTime": created, "modificationTime": now}).to_string()).await
}

pub(in crate::write) async fn mark_partitions_done(state: &TableState, partitions: &HashSet<Bytes>) -> Result<()> {
    let paths = state.paths()?;
    let files = partitions.iter().map(|partition| paths.success_file(&paths.partition_values(partition)?));
    let files = files.collect::<Result<Vec<_>>>()?;
    concurrently(files.iter().map(write_success_file)).await.map(drop)
}
