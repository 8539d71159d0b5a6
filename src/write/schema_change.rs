//! Whether a table's stored rows allow it to go from one schema to another. `ALTER TABLE` asks before it writes
//! the schema, and so does a commit that finds that it raced with one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::WriteContext;
use super::stored_rows::{check_rows_stay, check_values_fit};
use crate::error::{Result, bail};
use crate::paimon::schema::TableSchema;
use crate::view::TableState;

/// Numbers a new table's fields from 1, for readers that reject Paimon's id 0.
pub(super) const FIRST_FIELD_ID: &str = "first-field-id";

/// Options that Java never lets change once a table has data. The last two decide where files lie.
const IMMUTABLE: [&str; 24] = [
    "type",
    "bucket-key",
    "bucket-function.type",
    "data-file.path-directory",
    "merge-engine",
    "sequence.snapshot-ordering",
    "aggregation.remove-record-on-delete",
    "partial-update.remove-record-on-delete",
    "partial-update.remove-record-on-sequence-group",
    "rowkind.field",
    "primary-key.nullable",
    "dynamic-bucket.initial-buckets",
    "force-lookup",
    "row-tracking.enabled",
    "data-evolution.enabled",
    "index-file-in-data-file-dir",
    "blob-field",
    "blob-descriptor-field",
    "blob-view-field",
    "pk-clustering-override",
    "deletion-vectors.enabled",
    "path",
    "partition.legacy-name",
    "partition.default-name",
];

/// The ends of the names of the options that say how the records of a key are merged.
const MERGE_OPTION_ENDS: [&str; 9] = [
    "ignore-delete",
    "sequence.field",
    "sequence.field.sort-order",
    "aggregate-function",
    ".ignore-retract",
    ".distinct",
    ".list-agg-delimiter",
    ".sequence-group",
    ".fail-on-overflow",
];

/// The options, beside those and the immutable ones, under which a writer makes other files.
const WRITER_OPTIONS: [&str; 3] = ["bucket", "changelog-producer", "ignore-update-before"];

fn is_merge_option(key: &str) -> bool {
    MERGE_OPTION_ENDS.iter().any(|end| key.ends_with(end))
}

/// Returns the options whose meaning differs. One that only follows a column to its new name, or goes with
/// a dropped column, has not changed.
fn changed_options(before: &TableSchema, after: &TableSchema) -> BTreeSet<String> {
    let (old, new) = (before.options_for(after), &after.options);
    let is_changed = |key: &&String| match key.as_str() {
        "deletion-vectors.enabled" => old.deletion_vectors().ok() != new.deletion_vectors().ok(),
        "merge-engine" => old.merge_engine().ok() != new.merge_engine().ok(),
        key => old.get(key) != new.get(key),
    };
    old.0.keys().chain(new.0.keys()).filter(is_changed).cloned().collect()
}

/// Returns whether files that were written for one schema would have been written otherwise for the other.
pub(super) fn changes_how_rows_are_written(before: &TableSchema, after: &TableSchema) -> bool {
    let matters = |key: &str| is_merge_option(key) || IMMUTABLE.contains(&key) || WRITER_OPTIONS.contains(&key);
    before.options != after.options && changed_options(before, after).iter().any(|key| matters(key))
}

/// Refuses the changes of options that no stored row could allow.
pub(super) fn check_fixed_options(before: &TableSchema, after: &TableSchema, has_data: bool) -> Result<()> {
    let (old, new) = (&before.options, &after.options);
    let changes_bucket_mode = old.bucket()? != new.bucket()? && old.bucket()?.min(new.bucket()?) < 0;
    let stops_ignoring_deletes = old.ignore_delete()? && !new.ignore_delete()?;
    let is_fixed = |key: &str| match key {
        "primary-key" | "partition" | FIRST_FIELD_ID => true,
        "bucket" => has_data && changes_bucket_mode,
        _ if key.ends_with("ignore-delete") => has_data && stops_ignoring_deletes,
        _ => has_data && IMMUTABLE.contains(&key),
    };
    match changed_options(before, after).iter().find(|key| is_fixed(key)) {
        Some(key) => {
            bail!(
                Invalid,
                "option '{key}' cannot be changed on this table; create a new one with CREATE TABLE ... AS SELECT"
            )
        }
        None => Ok(()),
    }
}

/// Refuses a schema under which the rows that `state` stores would change, or could not be read.
pub(super) async fn check_schema_change(
    state: &TableState,
    after: &Arc<TableSchema>,
    context: &WriteContext,
) -> Result<()> {
    let before = &state.schema;
    if state.snapshot.is_none() {
        return Ok(());
    }
    check_fixed_options(before, after, true)?;
    let altered = TableState { schema: Arc::clone(after), ..state.clone() };
    check_values_fit(&altered, before, context).await?;
    if !before.is_keyed() {
        return Ok(());
    }
    if after.options.hides_level_zero()? && !before.options.hides_level_zero()? {
        let files = state.table.live_entries(&state.manifests().await?).await?;
        if files.iter().any(|file| file.level == 0) {
            bail!(
                Invalid,
                "turning 'deletion-vectors.merge-on-read' off would hide the rows in level 0; run CALL sys.compact first"
            );
        }
    }
    let mut changed = changed_options(before, after);
    changed.retain(|key| is_merge_option(key));
    if changed.is_empty() { Ok(()) } else { check_rows_stay(state, after, &changed, context).await }
}
