//! Reads a table's stored rows to find out what another schema would make of them.
//! `schema_change` and rollbacks call it.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use futures::TryStreamExt;

use super::context::WriteContext;
use crate::cache::Fingerprint;
use crate::error::{ErrorKind, Result, bail};
use crate::files::{Naming, have_same_rows};
use crate::merge::{Merge, MergeRules, Retractions, Section};
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::datum::Datum;
use crate::paimon::options::{columns_of_option, keys};
use crate::paimon::schema::TableSchema;
use crate::paimon::types::{Field, Kind};
use crate::view::{Levels, TableState, View, with_current_options};

/// Refuses a state in which a column that has been widened since `earlier` cannot hold a stored value.
/// That is so only for timestamps, whose range shrinks as their unit does.
pub(super) async fn check_values_fit(state: &TableState, earlier: &TableSchema, context: &WriteContext) -> Result<()> {
    let is_timestamp = |kind: &Kind| matches!(kind, Kind::Timestamp(_) | Kind::TimestampLtz(_));
    let is_widened = |field: &&Field| {
        field.find(&is_timestamp).is_some()
            && earlier.fields.iter().any(|then| then.id == field.id && then.kind() != field.kind())
    };
    for field in state.schema.fields.iter().filter(is_widened) {
        let view = state.view(Levels::Stored).await?;
        let reader = view.read_context(context.pool());
        for file in &view.files {
            let bounds = file.bounds(field);
            if Datum::to_array(field.kind(), [&bounds.min, &bounds.max].into_iter())?.null_count() == 0 {
                continue;
            }
            let rows = file.data.kept_rows(&reader.cache).await?;
            let values = reader.read(&file.data, arrow_schema([field]), rows).await?;
            match values.try_for_each(|_| std::future::ready(Ok(()))).await {
                Err(error) if error.kind() == ErrorKind::Unsupported => bail!(
                    Invalid,
                    "column \"{}\" holds a timestamp that {} cannot: nanoseconds reach only from 1677 to 2262; change or delete those rows, and run CALL sys.compact first",
                    field.name,
                    field.kind()
                ),
                other => other?,
            }
        }
    }
    Ok(())
}

/// Refuses options under which any retained version would have other rows. As in Java, past versions are read
/// under the table's newest options.
pub(super) async fn check_rows_unchanged(
    state: &TableState,
    after: &Arc<TableSchema>,
    changed: &BTreeSet<String>,
    context: &WriteContext,
) -> Result<()> {
    let table = &state.table;
    let past = table.snapshots().await?.all().await?.into_iter().rev().chain(table.tags().await?.into_values());
    let mut compared = HashSet::new();
    for (age, snapshot) in state.snapshot.clone().into_iter().chain(past).enumerate() {
        let (old, new) = if age == 0 {
            // Under the new columns, so that only the options differ.
            (with_options_of(after, &state.schema), Arc::clone(after))
        } else {
            let then = state.schemas.get(snapshot.schema_id).await?;
            (with_current_options(Arc::clone(&then), &state.schema), with_current_options(then, after))
        };
        if old == new {
            continue;
        }
        let id = snapshot.id;
        let view = TableState { schema: old, ..state.with_snapshot(Some(snapshot)) }.view(Levels::All).await?;
        let Some(old) = view.merge(context.pool()) else { continue };
        let new = Merge::new(MergeRules::new(&new)?, old.context.clone());
        for overlap in view.buckets.iter().flat_map(|bucket| &bucket.overlaps) {
            let section = &overlap.section;
            let files: Vec<_> = section.files.iter().map(|file| (&file.data.location, &file.data.vector)).collect();
            let is_new = compared.insert(Fingerprint::of((files, &new.rules.schema)));
            if is_new && may_matter(changed, &view, section) && !merges_give_same_rows(&old, &new, section).await? {
                let options = changed.iter().map(|key| format!("'{key}'")).collect::<Vec<_>>().join(", ");
                bail!(
                    Invalid,
                    "changing {options} would change the stored rows of snapshot {id}; run CALL sys.compact, expire the earlier snapshots and delete their tags first, or copy the table with CREATE TABLE ... AS SELECT"
                );
            }
        }
    }
    Ok(())
}

/// Returns the schema with the options of `before`, which follow its columns to their new names.
fn with_options_of(schema: &TableSchema, before: &TableSchema) -> Arc<TableSchema> {
    Arc::new(TableSchema { options: before.options_for(schema), ..schema.clone() })
}

/// Returns whether the changed options can affect the section.
/// This spares reading files for the usual changes: those about deletes that they lack, or columns added after them.
fn may_matter(changed: &BTreeSet<String>, view: &View, section: &Section) -> bool {
    let is_stored = |name: &str| {
        let Some(field) = view.columns.fields.iter().find(|field| field.name == name) else { return false };
        section.files.iter().any(|file| match &file.data.naming {
            Naming::Schema(written) => written.fields.iter().any(|stored| stored.id == field.id),
            Naming::Ids(_) => true,
        })
    };
    changed.iter().any(|key| match columns_of_option(key) {
        _ if keys::IGNORE_DELETE.matches(key) => section.files.iter().any(|file| file.has_retractions),
        Some(column) if !keys::SEQUENCE_GROUP.matches(key) => is_stored(column),
        _ => true,
    })
}

async fn merges_give_same_rows(old: &Merge, new: &Merge, section: &Section) -> Result<bool> {
    let schema = old.rules.input_schema(|_| true);
    let rows = old.stored_rows(section).await?;
    let merged = |merge: &Merge| merge.combine(section, rows.clone(), &schema, Retractions::Drop);
    let is_refusal = |error: &crate::Error| matches!(error.kind(), ErrorKind::Invalid | ErrorKind::Unsupported);
    let compare = async { have_same_rows(merged(old)?, merged(new)?, old.rules.schema.fields.len()).await };
    match compare.await {
        // Records that cannot be merged today have no rows to keep, and the new options may be the cure.
        Err(error) if is_refusal(&error) => {
            let read = async { merged(old)?.try_for_each(|_| std::future::ready(Ok(()))).await };
            read.await.map(|()| false).or_else(|error| if is_refusal(&error) { Ok(true) } else { Err(error) })
        }
        other => other,
    }
}
