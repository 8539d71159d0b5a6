//! Makes sure, before a commit, that a keyed table's new files will be read as the write means them.
//!
//! Readers merge a key's records as Java does. For plain inserts that is what the write means. Otherwise the
//! keys that were written are merged both ways. Where the two differ, the bucket is rewritten with the rows that
//! are meant, in the same commit. Where those cannot be computed, as on an overflow, the write is refused.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::hazards::has_hazard;
use super::keyed::{Inputs, merge_into_level_zero};
use super::pick::Strategy;
use crate::error::{ErrorKind, Result};
use crate::files::{BatchStream, have_same_rows};
use crate::merge::{Intent, MergeRules, ReplayedKeys, Retractions, Section};
use crate::paimon::manifest_io::Entries;
use crate::tasks::{cores, in_parallel, read_ahead};
use crate::view::{BucketId, TableState, by_bucket};
use crate::write::changes::FileChanges;
use crate::write::data_files::{FileFactory, Purpose, UNMERGED_LEVEL};
use crate::write::vectors::{NewVectors, write_vectors};

/// Returns the changes to commit on top of `state` in place of the new files.
pub(crate) async fn reconcile(
    state: &TableState,
    factory: &Arc<FileFactory>,
    new: Entries,
    intent: Intent,
) -> Result<FileChanges> {
    let rules = state.schema.is_keyed().then(|| MergeRules::new(&state.schema)).transpose()?;
    let Some(rules) = rules.filter(|rules| !rules.engine.picks_a_stored_row() || is_suspect(rules, &new, intent))
    else {
        return Ok(FileChanges { added: new, ..FileChanges::default() });
    };
    let new = by_bucket(new);
    let mut stored = by_bucket(state.live_entries_in(&new.keys().cloned().collect(), |_| true).await?);
    let buckets = new.into_iter().map(|(id, new)| {
        let stored = stored.remove(&id).unwrap_or_default();
        Bucket {
            state: state.clone(),
            factory: Arc::clone(factory),
            rules: Arc::clone(&rules),
            intent,
            id,
            stored,
            new,
        }
    });
    let mut changes = FileChanges::default();
    in_parallel(cores(), buckets.map(Bucket::reconcile)).await?.into_iter().for_each(|bucket| changes.extend(bucket));
    Ok(changes)
}

/// Returns whether the new files themselves give a reason to look.
fn is_suspect(rules: &MergeRules, new: &Entries, intent: Intent) -> bool {
    // The engine may keep some of the old row, or all of it.
    let may_not_replace =
        intent == Intent::Replace && !(rules.engine.picks_a_stored_row() && rules.sequence.is_empty());
    // Under `ignore-delete`, the only delete records are those of keys that leave a partition.
    may_not_replace
        || new.iter().any(|file| file.level == UNMERGED_LEVEL || (rules.ignore_delete && file.has_retractions()))
}

struct Bucket {
    state: TableState,
    factory: Arc<FileFactory>,
    rules: Arc<MergeRules>,
    intent: Intent,
    id: BucketId,
    stored: Entries,
    new: Entries,
}

impl Bucket {
    async fn reconcile(self) -> Result<FileChanges> {
        let all = [&self.stored[..], &self.new].concat();
        if !is_suspect(&self.rules, &self.new, self.intent) && !has_hazard(&self.state, &self.rules, &all).await? {
            return Ok(FileChanges { added: self.new, ..FileChanges::default() });
        }
        let meant = Arc::new(Inputs::new(&self.state, &self.factory, all).await?);
        match self.files_that_read_right(&meant).await {
            Ok(Some(added)) => return Ok(FileChanges { added, ..FileChanges::default() }),
            // If the rows that are meant cannot be had either, the rewrite says so.
            Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
            _ => {}
        }
        self.rewrite(&meant).await
    }

    /// Returns the new files with one record for each key, if readers would make the right rows of those.
    async fn files_that_read_right(&self, meant: &Arc<Inputs>) -> Result<Option<Entries>> {
        let mut files = self.new.clone();
        if files.iter().any(|file| file.level == UNMERGED_LEVEL) {
            files = merge_into_level_zero(&self.state, &self.factory, files).await?;
        }
        let read = Inputs::new(&self.state, &self.factory, [&self.stored[..], &files].concat()).await?;
        let read = self.written_rows(&Arc::new(read), Reading::AsStored);
        let meant = self.written_rows(meant, Reading::AsMeant(self.intent));
        Ok(have_same_rows(meant, read, self.state.schema.fields.len()).await?.then_some(files))
    }

    /// Tells for each file of the section whether this write adds it.
    fn are_new(&self, inputs: &Inputs, section: &Section) -> Vec<bool> {
        let stored: HashSet<_> = self.stored.iter().map(|file| &file.file_name).collect();
        section.files.iter().map(|file| !stored.contains(&inputs.entry(file).file_name)).collect()
    }

    /// Streams the rows of the keys that the write has records for.
    fn written_rows(&self, inputs: &Arc<Inputs>, reading: Reading) -> BatchStream {
        let sections = inputs.sections().into_iter().map(|section| (self.are_new(inputs, &section), section));
        let sections: Vec<_> = sections.filter(|(is_new, _)| is_new.contains(&true)).collect();
        let merge = inputs.merge.clone();
        let read = move |(is_new, section): (Vec<bool>, Section)| {
            let merge = merge.clone();
            async move {
                let rows = merge.rows_overlapping(&section, &is_new).await?;
                match reading {
                    Reading::AsMeant(intent) => merge.replay(&section, rows, is_new, intent, ReplayedKeys::Written),
                    Reading::AsStored => {
                        let schema = merge.rules.input_schema(|_| true);
                        let absorbed = merge.combine_selected(&section, rows, is_new, &schema, Retractions::Drop)?;
                        Ok(absorbed.map_ok(|(batch, _)| batch).boxed())
                    }
                }
            }
        };
        stream::iter(sections).then(read).try_flatten().boxed()
    }

    /// Replaces all files of the bucket by one sorted run.
    async fn rewrite(self, inputs: &Inputs) -> Result<FileChanges> {
        let level = Strategy::new(self.state.schema.config())?.everything(&self.stored).level;
        let mut writer = self.factory.writer(&self.id, self.new[0].total_buckets, Purpose::Compaction { level }, 0);
        for section in inputs.sections() {
            let (rows, is_new) = (inputs.merge.stored_rows(&section).await?, self.are_new(inputs, &section));
            let mut batches =
                read_ahead(inputs.merge.replay(&section, rows, is_new, self.intent, ReplayedKeys::All)?);
            while let Some(batch) = batches.try_next().await? {
                writer.write(&batch).await?;
            }
        }
        let dropped: NewVectors = self.stored.iter().map(|file| (file.file_name.clone(), Arc::default())).collect();
        let index = write_vectors(&self.state, &self.factory, &self.id, dropped).await?;
        Ok(FileChanges { added: writer.finish().await?, removed: self.stored, index })
    }
}

#[derive(Clone, Copy)]
enum Reading {
    AsStored,
    AsMeant(Intent),
}
