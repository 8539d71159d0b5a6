//! Tells from manifest entries alone whether merging only some of a key's records could give a wrong row. `schedule`,
//! `keyed` and `reconcile` ask before they rely on such a merge.

use crate::error::Result;
use crate::merge::MergeRules;
use crate::paimon::manifest_io::Entries;
use crate::view::TableState;

/// Returns whether merging these files, without the older ones of their bucket, could change a row.
pub(super) async fn needs_oldest_records(state: &TableState, files: &Entries) -> Result<bool> {
    let rules = MergeRules::new(&state.schema)?;
    // Under a sequence field, an older file's record can belong between two of these.
    let has_sequence_field = !rules.engine.picks_a_stored_row() && !rules.sequence.is_empty();
    Ok(has_sequence_field || is_grouping_sensitive(state, &rules, files).await?)
}

/// Returns whether the result of merging these files can depend on the grouping of their records, or be an error.
pub(super) async fn is_grouping_sensitive(state: &TableState, rules: &MergeRules, files: &Entries) -> Result<bool> {
    if rules.engine.picks_a_stored_row() {
        return Ok(false);
    }
    if files.iter().any(|file| file.has_retractions()) || rules.depends_on_grouping()? {
        return Ok(true);
    }
    for (field, max_total) in rules.max_totals()? {
        // A key has at most one record in each file.
        let mut total = 0_i128;
        for file in files {
            let bounds = file.bounds(&*state.schemas.get(file.schema_id).await?, field);
            total = total.saturating_add(match bounds.min.integer().zip(bounds.max.integer()) {
                Some((min, max)) => min.saturating_abs().max(max.saturating_abs()),
                None if bounds.nulls == Some(file.row_count) => 0,
                None => i128::MAX,
            });
        }
        if total > max_total {
            return Ok(true);
        }
    }
    Ok(false)
}
