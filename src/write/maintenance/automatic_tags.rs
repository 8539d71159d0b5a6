//! Creates the tags that `tag.automatic-creation` asks for, and deletes those beyond `tag.num-retained-max`. `duties`
//! calls it after a commit.

use std::collections::BTreeSet;
use std::sync::Arc;

use chrono::NaiveDateTime;

use super::tags::Tags;
use crate::error::Result;
use crate::paimon::config::{TagCreation, TagPeriods, TagTime};
use crate::paimon::snapshot::Snapshot;
use crate::storage::if_found;
use crate::view::TableState;
use crate::write::context::{PeriodTag, WriteContext};

/// Goes through the snapshots since the last automatic tag. The first one after the end of a period gets that period's
/// tag, whoever committed it.
pub(in crate::write) async fn create_period_tags(state: &TableState, context: &WriteContext) -> Result<()> {
    let tags = Tags::new(&state.table, &state.schema, context)?;
    let (TagCreation::Periodic(periods), Some(newest)) = (&tags.config.creation, &state.snapshot) else {
        return Ok(());
    };
    let session_clock = context.clock()?;
    let time_of = |snapshot: &Snapshot| match periods.time {
        TagTime::Process(clock) => clock.unwrap_or(session_clock).at_millis(snapshot.time_millis),
        TagTime::Watermark(clock) => clock.at_millis(snapshot.watermark?),
    };
    let due_period = |snapshot: &Snapshot, last: Option<PeriodTag>| due_period(periods, time_of(snapshot)?, last);

    // A job goes on from its own last tag even if that has expired, and does not create it again.
    let mut last = context.job.lock().last_period_tag;
    // Times do not run backwards, so nothing is due unless it is at the newest snapshot.
    if due_period(newest, last).is_none() {
        return Ok(());
    }
    last = last.max(last_period_tag(&tags, periods).await?);
    if due_period(newest, last).is_some() {
        let listed = state.table.snapshots().await?;
        let last_tagged = last.map(|last| last.snapshot_id);
        for id in listed.ids().filter(|id| Some(*id) > last_tagged).collect::<Vec<_>>() {
            let Some(snapshot) = if_found(listed.get(id).await)? else { continue };
            let Some(start) = due_period(&snapshot, last) else { continue };
            tags.create_if_absent(&periods.name_of(start), &snapshot, tags.config.time_retained).await?;
            last = Some(PeriodTag { start, snapshot_id: id });
            delete_surplus_period_tags(&tags, periods).await?;
        }
    }
    context.job.lock().last_period_tag = last;
    Ok(())
}

/// Returns the start of the period whose tag is due at this time, if one is.
fn due_period(periods: &TagPeriods, time: NaiveDateTime, last: Option<PeriodTag>) -> Option<NaiveDateTime> {
    let Some(last) = last else { return Some(periods.last_ended(time)) };
    let next = last.start + periods.length;
    if time - periods.delay < next + periods.length {
        return None;
    }
    Some(if periods.completes_gaps { next } else { periods.last_ended(time) })
}

async fn last_period_tag(tags: &Tags<'_>, periods: &TagPeriods) -> Result<Option<PeriodTag>> {
    let all = tags.table.tags().await?;
    let automatic =
        all.iter().filter_map(|(name, tag)| Some(PeriodTag { start: periods.start_of(name)?, snapshot_id: tag.id }));
    Ok(automatic.max())
}

/// Deletes the automatic tags of the oldest snapshots.
async fn delete_surplus_period_tags(tags: &Tags<'_>, periods: &TagPeriods) -> Result<()> {
    let Some(max_tags) = tags.config.max_tags else { return Ok(()) };
    let mut automatic = tags.table.tags().await?;
    automatic.retain(|name, _| periods.start_of(name).is_some());
    let ids: BTreeSet<_> = automatic.values().map(|tag| tag.id).collect();
    let Some(newest_surplus) = ids.into_iter().nth_back(max_tags) else { return Ok(()) };
    automatic.retain(|_, tag| tag.id <= newest_surplus);
    tags.delete_all(automatic.into_iter().collect()).await
}

/// Puts the tag of a finished job on the newest snapshot. A tag of the same name moves there.
pub(in crate::write) async fn create_batch_tag(state: &TableState, context: &WriteContext) -> Result<()> {
    let tags = Tags::new(&state.table, &state.schema, context)?;
    let (TagCreation::Batch { name, clock }, Some(snapshot)) = (&tags.config.creation, &state.snapshot) else {
        return Ok(());
    };
    let committed = clock.unwrap_or(context.clock()?).at_millis(snapshot.time_millis).unwrap_or_default();
    let name = name.clone().unwrap_or_else(|| format!("batch-write-{}", committed.date()));
    if !tags.create_if_absent(&name, snapshot, tags.config.time_retained).await?
        && let Some(old) = state.table.find_tag(&name).await?
        // A job that committed later may have been quicker with its tag.
        && old.id <= snapshot.id
    {
        tags.overwrite(&name, snapshot, tags.config.time_retained).await?;
        tags.write_success_file(&name).await?;
        tags.delete_files_of(vec![old]).await?;
    }
    delete_surplus_tags(&tags).await
}

/// Deletes the tags of the oldest snapshots. In this mode Java counts every tag, also one that a user made.
async fn delete_surplus_tags(tags: &Tags<'_>) -> Result<()> {
    let Some(max_tags) = tags.config.max_tags else { return Ok(()) };
    let all = tags.table.tags().await?;
    let surplus = all.len().saturating_sub(max_tags);
    if surplus == 0 {
        return Ok(());
    }
    let mut by_age: Vec<(_, String, Arc<Snapshot>)> = Vec::new();
    for (name, tag) in all {
        let written = tags.table.tag_file(&name)?.head().await?.map(|file| file.last_modified);
        by_age.push(((tag.id, written), name, tag));
    }
    by_age.sort_by_key(|(age, ..)| *age);
    tags.delete_all(by_age.into_iter().take(surplus).map(|(_, name, tag)| (name, tag)).collect()).await
}
