//! Drops the partitions that have expired, in an `OVERWRITE` snapshot. It runs after a write and on
//! `CALL sys.expire_partitions`. Their files go later, when the snapshots that have them expire.

use std::collections::{HashMap, HashSet};

use bytes::Bytes;
use chrono::{DateTime, Utc};
use futures::future::BoxFuture;

use crate::error::{Result, bail};
use crate::paimon::config::{ExpiryStrategy, PartitionExpiryConfig};
use crate::paimon::datum::Datum;
use crate::paimon::java_text::{JavaFormat, java_text};
use crate::paimon::manifest_io::Entries;
use crate::paimon::snapshot::CommitKind;
use crate::paimon::wall_clock::{WallClock, is_older_than};
use crate::tasks::on_heap;
use crate::view::TableState;
use crate::write::changes::{Commit, CommitId, Replaced};
use crate::write::context::WriteContext;
use crate::write::data_files::FileFactory;
use crate::write::retry::{Attempt, Retryable, retry};
use crate::write::support::check_writable;

struct ExpiredPartition {
    serialized: Bytes,
    /// Its values as Java prints them.
    values: Vec<String>,
}

/// Drops the expired partitions, and moves `state` on by what it commits. Returns them as `dt=20240131, hr=12`.
pub(in crate::write) async fn expire_partitions(state: &mut TableState, context: &WriteContext) -> Result<Vec<String>> {
    let schema = std::sync::Arc::clone(&state.schema);
    let Some(config) = &schema.config().partitions()?.expiry else { return Ok(Vec::new()) };
    let retries = *schema.config().retries()?;
    let mut dropped = Vec::new();
    while dropped.len() < config.max_partitions {
        let limit = config.batch_size.min(config.max_partitions - dropped.len());
        let (committed, batch) = retry(&mut DropBatch { limit, context }, state.clone(), retries).await?;
        *state = committed;
        for partition in &batch {
            let pairs =
                schema.partition_keys.iter().zip(&partition.values).map(|(key, value)| format!("{key}={value}"));
            dropped.push(pairs.collect::<Vec<_>>().join(", "));
        }
        if batch.len() < limit {
            break;
        }
    }
    Ok(dropped)
}

/// Drops up to `limit` partitions in one snapshot. After a conflict it looks again, since a write can renew a partition.
struct DropBatch<'a> {
    limit: usize,
    context: &'a WriteContext,
}

impl Retryable for DropBatch<'_> {
    type Output = (TableState, Vec<ExpiredPartition>);

    fn attempt(&mut self, state: TableState) -> BoxFuture<'_, Result<Attempt<Self::Output>>> {
        Box::pin(async move {
            check_writable(&state.schema)?;
            let mut expired = match &state.schema.config().partitions()?.expiry {
                Some(config) => find_expired(&state, config, self.context).await?,
                None => Vec::new(),
            };
            expired.truncate(self.limit);
            if expired.is_empty() {
                return Ok(Attempt::Done((state, expired)));
            }
            let partitions = expired.iter().map(|partition| partition.serialized.clone()).collect();
            let id = CommitId::fresh(state.schema.config().write()?);
            let commit =
                Commit { replaced: Some(Replaced::Partitions(partitions)), ..Commit::new(id, CommitKind::Overwrite) };
            let factory = FileFactory::new(&state, self.context)?;
            let outcome = on_heap(|| commit.run(&state, &factory)).await;
            Attempt::stale_on_conflict(outcome.map(|committed| (committed.state, expired)))
        })
    }
}

/// Returns the expired partitions in Java's order, which is that of their values as text.
async fn find_expired(
    state: &TableState,
    config: &PartitionExpiryConfig,
    context: &WriteContext,
) -> Result<Vec<ExpiredPartition>> {
    let paths = state.paths()?;
    let entries = state.table.entries(&state.manifests().await?).await?;
    let update_times = update_times(&entries);
    let partitions: HashSet<_> = state.table.still_live(entries)?.iter().map(|entry| entry.partition.clone()).collect();
    let now = context.clock()?.now();
    // A file is stamped with its writer's local time, or by version 0.1 of this crate with UTC. It has to be old by both.
    let earlier_now = WallClock::Local.now().min(Utc::now().naive_utc());
    let default_name = &state.schema.config().layout()?.default_partition_name;
    let mut expired = Vec::new();
    let mut without_time = Vec::new();
    for serialized in partitions {
        let values = paths.partition_values(&serialized)?;
        let is_expired = match &config.strategy {
            ExpiryStrategy::ValuesTime(extractor) => {
                let time = extractor.extract(&paths.partition_fields, &values);
                if time.is_none() {
                    without_time.push(paths.describe_partition(&values));
                }
                time.is_some_and(|time| is_older_than(time, config.expiration_time, now))
            }
            ExpiryStrategy::UpdateTime => {
                let time = update_times.get(&serialized).copied().and_then(DateTime::from_timestamp_millis);
                time.is_some_and(|time| is_older_than(time.naive_utc(), config.expiration_time, earlier_now))
            }
        };
        if is_expired {
            let values = values.iter().zip(&paths.partition_fields).map(|(value, field)| match value {
                Datum::Null => default_name.clone(),
                _ => java_text(value, field.kind(), JavaFormat::Legacy),
            });
            expired.push(ExpiredPartition { serialized, values: values.collect() });
        }
    }
    if let Some(example) = without_time.iter().min() {
        log::warn!(
            "table {}: partitions such as {example} ({} in all) never expire, because no time can be read from their values; check 'partition.timestamp-formatter', or use the strategy 'update-time'",
            state.table.name,
            without_time.len()
        );
    }
    expired.sort_by_cached_key(|partition| partition.values.join(","));
    Ok(expired)
}

/// Returns when each partition last got a file, in milliseconds since 1970. As in Java, files that are removed by now
/// count too. A file without a time counts as new for ever.
fn update_times(entries: &Entries) -> HashMap<Bytes, i64> {
    let mut times = HashMap::new();
    for entry in entries {
        let newest = times.entry(entry.partition.clone()).or_insert(i64::MIN);
        *newest = entry.creation_time.unwrap_or(i64::MAX).max(*newest);
    }
    times
}

/// Under `partition.timestamp-format.strict`, refuses new rows in a partition that stands for no time.
pub(in crate::write) fn check_partition_times(state: &TableState, partitions: &HashSet<Bytes>) -> Result<()> {
    let Some(extractor) = &state.schema.config().partitions()?.required_time else { return Ok(()) };
    let paths = state.paths()?;
    for partition in partitions {
        let values = paths.partition_values(partition)?;
        if extractor.extract(&paths.partition_fields, &values).is_none() {
            bail!(
                Invalid,
                "partition {} does not match 'partition.timestamp-pattern' and 'partition.timestamp-formatter'; correct its values, or reset 'partition.timestamp-format.strict'",
                paths.describe_partition(&values)
            );
        }
    }
    Ok(())
}
