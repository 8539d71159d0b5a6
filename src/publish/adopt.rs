//! Reads a `latest` publication back, so that a query need not find the superseded rows that its publisher has found.
//!
//! The vectors go into the cache as the resolutions of the published snapshot. From there they are used, or extended by
//! later files, under the same rules as those of an earlier query.

use std::collections::HashSet;
use std::sync::Arc;

use super::changes::id_of;
use super::head::{Head, ManifestReader};
use super::manifests::COMMIT_IDENTITY;
use super::own_files::Owner;
use super::schemas::PublishedSchemas;
use super::settings::{Settings, metadata_folders};
use super::table_metadata::{BASIS, basis};
use crate::error::Result;
use crate::iceberg::metadata::{HIDDEN_FILES, MetadataFolder, TableMetadata};
use crate::merge::{Merge, MergeRules};
use crate::tasks::concurrently;
use crate::view::{Bucket, BucketId, Levels, TableState, View};

/// Caches what the table's publication knows of these buckets of the view. Without a usable one it does nothing.
pub(crate) async fn adopt_published_vectors(state: &TableState, view: &View, buckets: &[&Bucket], merge: &Merge) {
    if buckets.is_empty() || !state.table.is_main() {
        return;
    }
    let buckets = &buckets.iter().filter_map(|bucket| id_of(view, bucket)).collect();
    let adopt = |folder: MetadataFolder| async move {
        if let Err(cause) = adopt_from(&folder, state, buckets, merge).await {
            log::debug!("the files are merged, since the vectors in {} cannot be used: {cause}", folder.0);
        }
    };
    futures::future::join_all(metadata_folders(&state.table).into_iter().map(adopt)).await;
}

async fn adopt_from(
    folder: &MetadataFolder,
    state: &TableState,
    buckets: &HashSet<BucketId>,
    merge: &Merge,
) -> Result<()> {
    let cache = &state.table.cache;
    // A stale hint gives an older snapshot, which is only less useful.
    let Some(version) = folder.hinted_version().await? else { return Ok(()) };
    let file = folder.version_file(version)?;
    let metadata = TableMetadata::parse_once(&file, &file.read().await?, cache)?;
    let settings = Settings::of_metadata(&state.schemas.latest, &metadata)?;
    let Some(snapshot) = metadata.current_snapshot().filter(|snapshot| snapshot.count(HIDDEN_FILES) == 0) else {
        return Ok(());
    };
    if !settings.shows_latest || !has_same_rules(state, &metadata, &settings, merge).await? {
        return Ok(());
    }
    let source = state.table.find_snapshot(snapshot.paimon_id()).await?;
    let Some(source) = source.filter(|source| snapshot.summary.get(COMMIT_IDENTITY) == Some(&source.identity())) else {
        return Ok(());
    };

    let published = state.with_snapshot(Some(Arc::new(source)));
    let entries = published.live_entries_in(buckets, Levels::Readable.test(&state.schema)?).await?;
    let view = published.view_of_entries(entries).await?;
    let folder = &MetadataFolder(folder.0.with_file_url(settings.has_file_urls));
    let mut wanted = Vec::new();
    for bucket in &view.buckets {
        for file in &view.files[bucket.plain_files().end..bucket.files.end] {
            wanted.push((file.data.location.spelled(settings.has_file_urls), &bucket.partition[..]));
            wanted.push((Owner::of_file(&file.data.location).lookup_key(folder)?, &bucket.partition));
        }
    }
    let head = Head { manifests: snapshot.manifests(&folder.0, cache).await?, snapshot: None };
    let reader = ManifestReader { store: &folder.0, partition_fields: &view.partition_fields, cache };
    let found = &reader.find(&head, Some(&wanted)).await?;

    let sections = view.buckets.iter().flat_map(|bucket| &bucket.overlaps).map(|overlap| &overlap.section);
    let shown = sections.filter(|section| section.files.iter().all(|file| found.shows(&file.data)));
    let adopted = shown.map(|section| async move {
        let hidden = concurrently(section.files.iter().map(|file| reader.vector_of(&file.data, found))).await?;
        merge.resolve_from(section, hidden.into_iter().map(Some).collect()).await
    });
    concurrently(adopted).await.map(drop)
}

/// Returns whether the publisher has ordered each key's records as this merge does. A vector builds on those of
/// earlier versions, so the rules must never have changed.
async fn has_same_rules(
    state: &TableState,
    metadata: &TableMetadata,
    settings: &Settings,
    merge: &Merge,
) -> Result<bool> {
    let latest = &state.schemas.latest;
    let schemas = PublishedSchemas::new(&state.schemas.all().await?, latest, settings)?;
    for schema in &schemas.stored {
        if MergeRules::new(schema)?.fingerprint != merge.rules.fingerprint {
            return Ok(false);
        }
    }
    Ok(metadata.current_schema_id <= latest.id
        && metadata.properties.get(BASIS) == Some(&basis(latest, &schemas, settings)?))
}
