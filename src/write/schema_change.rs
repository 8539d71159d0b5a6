//! Checks whether a table's stored rows allow it to go from one schema to another. `ALTER TABLE` asks before it
//! writes the schema, and so does a commit that finds that it raced with one.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::context::WriteContext;
use super::stored_rows::{check_rows_unchanged, check_values_fit};
use crate::error::{Result, bail};
use crate::paimon::bucket::POSTPONED_BUCKET;
use crate::paimon::config::BucketMode;
use crate::paimon::options::{OnChange, keys};
use crate::paimon::schema::TableSchema;
use crate::view::TableState;

fn on_change(key: &str) -> OnChange {
    keys::find(key).map_or(OnChange::Nothing, |spec| spec.on_change)
}

/// Returns the options whose meaning differs. One that only follows a column to its new name, or goes with
/// a dropped column, has not changed.
fn changed_options(before: &Arc<TableSchema>, after: &Arc<TableSchema>) -> BTreeSet<String> {
    let old = before.options_for(after);
    let new = &after.options;
    let is_changed = |key: &&String| match keys::find(key) {
        // Spelling out the default of these is no change.
        Some(spec) if [&keys::DELETION_VECTORS, &keys::MERGE_ENGINE].contains(&spec) => {
            !old.text_or_default(spec).trim().eq_ignore_ascii_case(new.text_or_default(spec).trim())
        }
        _ => old.get(key) != new.get(key),
    };
    old.0.keys().chain(new.0.keys()).filter(is_changed).cloned().collect()
}

/// Returns whether files that were written for one schema would have been written otherwise for the other.
pub(super) fn changes_how_rows_are_written(before: &Arc<TableSchema>, after: &Arc<TableSchema>) -> bool {
    before.options != after.options
        && changed_options(before, after).iter().any(|key| on_change(key) != OnChange::Nothing)
}

/// Refuses the changes of options that the table rules out, whatever its rows are.
pub(super) fn check_fixed_options(state: &TableState, after: &Arc<TableSchema>) -> Result<()> {
    let before = &state.schema;
    let has_data = state.snapshot.is_some();
    for key in changed_options(before, after) {
        let is_fixed = if keys::BUCKET.matches(&key) {
            let old = before.config().bucket_mode()?;
            let new = after.config().bucket_mode()?;
            has_data && old != new && !(old.hashes_keys() && new.hashes_keys())
        } else if keys::IGNORE_DELETE.matches(&key) {
            has_data && before.config().merge()?.ignore_delete && !after.config().merge()?.ignore_delete
        } else {
            on_change(&key) == OnChange::Fixed || (has_data && on_change(&key) == OnChange::FixedWithData)
        };
        if is_fixed {
            bail!(
                Invalid,
                "option '{key}' cannot be changed on this table; create a new one with CREATE TABLE ... AS SELECT"
            );
        }
    }
    Ok(())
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
    check_fixed_options(state, after)?;
    let altered = TableState { schema: Arc::clone(after), ..state.clone() };
    check_values_fit(&altered, before, context).await?;
    if !before.is_keyed() {
        return Ok(());
    }
    if before.config().bucket_mode()? == BucketMode::Postponed && after.config().bucket_mode()? != BucketMode::Postponed
    {
        let files = state.table.live_entries(&state.manifests().await?).await?;
        if files.iter().any(|file| file.bucket == POSTPONED_BUCKET) {
            bail!(
                Invalid,
                "option 'bucket' cannot leave '-2' while rows wait for a bucket; run CALL sys.compact first"
            );
        }
    }
    if after.config().merge()?.hides_level_zero() && !before.config().merge()?.hides_level_zero() {
        let files = state.table.live_entries(&state.manifests().await?).await?;
        if files.iter().any(|file| file.level == 0) {
            bail!(
                Invalid,
                "turning 'deletion-vectors.merge-on-read' off would hide the rows in level 0; run CALL sys.compact first"
            );
        }
    }
    let mut changed = changed_options(before, after);
    let changes_shadowing =
        before.config().newer_levels_shadow_older()? != after.config().newer_levels_shadow_older()?;
    changed.retain(|key| {
        on_change(key) == OnChange::AffectsMerging || (changes_shadowing && keys::CHANGELOG_PRODUCER.matches(key))
    });
    if changed.is_empty() { Ok(()) } else { check_rows_unchanged(state, after, &changed, context).await }
}
