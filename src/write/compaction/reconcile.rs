//! Makes sure, before a commit, that a primary-key table's new files will be read as the write intends.
//! Readers merge a key's records as Java does, which is right for plain inserts. For other writes, the written keys
//! are merged both ways. Where the results differ, the same commit rewrites the bucket with the intended rows.
//! Where those cannot be computed, as on an overflow, the write is refused.

use std::collections::HashSet;
use std::sync::Arc;

use futures::{StreamExt, TryStreamExt, stream};

use super::changelog::{self, ChangelogWriter};
use super::keyed::{MergeInputs, merge_into_level_zero};
use super::partial_merge::is_grouping_sensitive;
use super::universal::UniversalCompaction;
use crate::error::{ErrorKind, Result};
use crate::files::{BatchStream, have_same_rows};
use crate::merge::{Intent, MergeRules, ReplayedKeys, Retractions, Section};
use crate::paimon::bucket::POSTPONED_BUCKET;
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
    if !state.schema.is_keyed() {
        return Ok(FileChanges { added: new, ..FileChanges::default() });
    }
    let rules = MergeRules::new(&state.schema)?;
    if rules.engine.picks_a_stored_row() && !may_be_misread(&rules, &new, intent) {
        return Ok(FileChanges { added: new, ..FileChanges::default() });
    }
    // Postponed records are reconciled when they are placed.
    let (postponed, new): (Entries, Entries) = new.into_iter().partition(|file| file.bucket == POSTPONED_BUCKET);
    let new = by_bucket(new);
    let mut stored = by_bucket(state.live_entries_in(&new.keys().cloned().collect(), |_| true).await?);
    let buckets = new.into_iter().map(|(id, new)| {
        let stored = stored.remove(&id).unwrap_or_default();
        WrittenBucket {
            state: state.clone(),
            factory: Arc::clone(factory),
            rules: Arc::clone(&rules),
            intent,
            id,
            stored,
            new,
        }
    });
    let mut changes = FileChanges { added: postponed, ..FileChanges::default() };
    for bucket in in_parallel(cores(), buckets.map(WrittenBucket::reconcile)).await? {
        changes.extend(bucket);
    }
    Ok(changes)
}

/// Returns whether the new files alone, whatever is stored, could be read otherwise than the write intends.
fn may_be_misread(rules: &MergeRules, new: &Entries, intent: Intent) -> bool {
    // The engine may keep some of the old row, or all of it.
    let may_not_replace =
        intent == Intent::Replace && !(rules.engine.picks_a_stored_row() && rules.sequence.is_empty());
    // Under `ignore-delete`, the only delete records are those of keys that leave a partition.
    may_not_replace
        || new.iter().any(|file| file.level == UNMERGED_LEVEL || (rules.ignore_delete && file.has_retractions()))
}

/// The stored and the new files of one bucket that the write touches.
struct WrittenBucket {
    state: TableState,
    factory: Arc<FileFactory>,
    rules: Arc<MergeRules>,
    intent: Intent,
    id: BucketId,
    stored: Entries,
    new: Entries,
}

impl WrittenBucket {
    async fn reconcile(self) -> Result<FileChanges> {
        let all = [&self.stored[..], &self.new].concat();
        if !may_be_misread(&self.rules, &self.new, self.intent)
            && !is_grouping_sensitive(&self.state, &self.rules, &all).await?
        {
            return Ok(FileChanges { added: self.new, ..FileChanges::default() });
        }
        let intended = Arc::new(MergeInputs::new(&self.state, &self.factory, all).await?);
        match self.files_if_read_as_intended(&intended).await {
            Ok(Some(added)) => return Ok(FileChanges { added, ..FileChanges::default() }),
            // If the intended rows cannot be computed either, the rewrite reports that.
            Err(error) if error.kind() != ErrorKind::Invalid => return Err(error),
            _ => {}
        }
        self.rewrite(&intended).await
    }

    /// Returns the new files with one record for each key, if readers would make the right rows of those.
    async fn files_if_read_as_intended(&self, intended: &Arc<MergeInputs>) -> Result<Option<Entries>> {
        let mut files = self.new.clone();
        if files.iter().any(|file| file.level == UNMERGED_LEVEL) {
            files = merge_into_level_zero(&self.state, &self.factory, files).await?;
        }
        let read = MergeInputs::new(&self.state, &self.factory, [&self.stored[..], &files].concat()).await?;
        let read = self.written_rows(&Arc::new(read), MergeMode::AsStored);
        let intended = self.written_rows(intended, MergeMode::AsIntended(self.intent));
        Ok(have_same_rows(intended, read, self.state.schema.fields.len()).await?.then_some(files))
    }

    /// Tells for each file of the section whether this write adds it.
    fn new_file_mask(&self, inputs: &MergeInputs, section: &Section) -> Vec<bool> {
        let stored: HashSet<_> = self.stored.iter().map(|file| &file.file_name).collect();
        section.files.iter().map(|file| !stored.contains(&inputs.entry(file).file_name)).collect()
    }

    /// Streams the rows of the keys that the write has records for.
    fn written_rows(&self, inputs: &Arc<MergeInputs>, reading: MergeMode) -> BatchStream {
        let sections = inputs.sections().into_iter().map(|section| (self.new_file_mask(inputs, &section), section));
        let sections: Vec<_> = sections.filter(|(is_new, _)| is_new.contains(&true)).collect();
        let merge = inputs.merge.clone();
        let read = move |(is_new, section): (Vec<bool>, Section)| {
            let merge = merge.clone();
            async move {
                let rows = merge.rows_overlapping(&section, &is_new).await?;
                match reading {
                    MergeMode::AsIntended(intent) => {
                        merge.replay(&section, rows, is_new, intent, ReplayedKeys::Written)
                    }
                    MergeMode::AsStored => {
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
    async fn rewrite(self, inputs: &MergeInputs) -> Result<FileChanges> {
        let level = UniversalCompaction::new(self.state.schema.config())?.pick_all(&self.stored).level;
        let mut writer = self.factory.writer(&self.id, self.new[0].total_buckets, Purpose::Compaction { level }, 0);
        let mut changelog = ChangelogWriter::new(&self.factory, &self.new[0], level)?;
        for section in inputs.sections() {
            let rows = inputs.merge.stored_rows(&section).await?;
            let is_new = self.new_file_mask(inputs, &section);
            if let Some(changelog) = &mut changelog {
                let none_dropped = vec![Default::default(); is_new.len()];
                changelog.write(&inputs.merge, &section, &none_dropped, &is_new, self.intent).await?;
            }
            let mut batches =
                read_ahead(inputs.merge.replay(&section, rows, is_new, self.intent, ReplayedKeys::All)?);
            while let Some(batch) = batches.try_next().await? {
                writer.write(&batch).await?;
            }
        }
        let dropped: NewVectors = self.stored.iter().map(|file| (file.file_name.clone(), Arc::default())).collect();
        let index = write_vectors(&self.state, &self.factory, &self.id, dropped).await?;
        let changelog = changelog::finish(changelog).await?;
        Ok(FileChanges { added: writer.finish().await?, removed: self.stored, index, changelog })
    }
}

/// How records are merged: as any reader of the files would, or as the write intends.
#[derive(Clone, Copy)]
enum MergeMode {
    AsStored,
    AsIntended(Intent),
}
