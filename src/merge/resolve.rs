//! Turns the superseded rows of deduplicate and first-row tables into cached bitmaps, one for each file. The scan, the
//! publisher and compaction all use them as deletion vectors.
//!
//! A row is hidden when it is a retraction, or when any other record of its key beats it. Adding
//! files can only hide more rows, so a known result is extended by merging the new files against the
//! pages that they touch. Hidden rows are read again for that, because they still compete.

use std::cmp::Reverse;
use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::chunk::ChunkScope;
use super::constant_columns::ConstantColumns;
use super::key_index::KeyIndexBuilder;
use super::lookup::{MIN_ROWS_ON_DISK, chosen, has_few_keys};
use super::merger::{Merge, RowsByFile};
use super::section::{Section, SortedFile};
use crate::cache::{Fingerprint, Weigh};
use crate::error::Result;
use crate::paimon::schema::row_kind::is_retraction;
use crate::tasks::concurrently;

/// The hidden positions of each file of a section, those of stored vectors included.
#[derive(Debug)]
pub(crate) struct Resolution {
    files: Vec<Fingerprint>,
    pub hidden: Vec<Arc<RoaringBitmap>>,
}

impl Weigh for Resolution {
    fn weight(&self) -> usize {
        self.hidden.iter().map(|bitmap| 64 + bitmap.weight()).sum()
    }
}

/// Leads from a file to the cache key of the last resolution that it was part of.
struct LastResolution(Fingerprint);

impl Weigh for LastResolution {
    fn weight(&self) -> usize {
        size_of::<Self>()
    }
}

impl Merge {
    /// Returns a cache key for each file, which also covers its stored deletion vector and the merge rules.
    fn file_fingerprints(&self, section: &Section) -> Vec<Fingerprint> {
        let fingerprint = |file: &Arc<SortedFile>| {
            let level = self.rules.newer_levels_shadow_older.then_some(file.level);
            Fingerprint::of((file.fingerprint(), level, self.rules.fingerprint))
        };
        section.files.iter().map(fingerprint).collect()
    }

    /// Returns the section's resolution if it is in the cache.
    pub(crate) fn cached(&self, section: &Section) -> Option<Arc<Resolution>> {
        self.context.cache.get(Fingerprint::of(self.file_fingerprints(section)))
    }

    /// Resolves the whole section, reusing and filling the cache.
    pub(crate) async fn resolve(&self, section: &Section) -> Result<Arc<Resolution>> {
        match self.cached(section) {
            Some(resolution) => Ok(resolution),
            None => self.resolve_from(section, self.known_bitmaps(section).await?).await,
        }
    }

    /// Returns the size of the section's files that no cached resolution covers.
    pub(crate) fn unresolved_bytes(&self, section: &Section) -> u64 {
        if self.cached(section).is_some() {
            return 0;
        }
        let files = section.files.iter().zip(self.reusable_bitmaps(section));
        files.filter(|(_, known)| known.is_none()).map(|(file, _)| file.data.size).fold(0, u64::saturating_add)
    }

    /// Returns the bitmaps that need no merge: the cached ones, and those of large files that overlap none of the other
    /// known ones. So a few new keys on top of a compacted run cost only the pages that they touch.
    async fn known_bitmaps(&self, section: &Section) -> Result<Vec<Option<Arc<RoaringBitmap>>>> {
        let mut known = self.reusable_bitmaps(section);
        let mut is_new: Vec<_> = known.iter().map(Option::is_none).collect();
        let mut large: Vec<_> = (0..known.len()).filter(|file| is_new[*file]).collect();
        large
            .retain(|file| section.files[*file].data.rows >= MIN_ROWS_ON_DISK && !section.files[*file].has_retractions);
        large.sort_by_key(|file| Reverse(section.files[*file].data.rows));
        for file in large {
            is_new[file] = section
                .files
                .iter()
                .zip(&is_new)
                .any(|(other, is_new)| !is_new && other.overlaps(&section.files[file]));
        }
        if has_few_keys(&chosen(section, &is_new)) {
            for ((file, known), is_new) in section.files.iter().zip(&mut known).zip(is_new) {
                if known.is_none() && !is_new {
                    *known = Some(file.data.stored_deletes(&self.context.cache).await?);
                }
            }
        }
        Ok(known)
    }

    /// Works like [`Self::resolve`], for a caller that knows some files' bitmaps from before the others were added.
    pub(crate) async fn resolve_from(
        &self,
        section: &Section,
        known: Vec<Option<Arc<RoaringBitmap>>>,
    ) -> Result<Arc<Resolution>> {
        let files = self.file_fingerprints(section);
        let cache = &self.context.cache;
        let key = Fingerprint::of(&files);
        let load = async {
            let hidden = self.complete_bitmaps(section, known).await?;
            for file in &files {
                cache.insert(*file, Arc::new(LastResolution(key)));
            }
            Ok(Resolution { files: files.clone(), hidden })
        };
        cache.get_or_load(key, load).await
    }

    /// Returns the bitmaps of cached resolutions whose files are all still here and that do not overlap each other.
    fn reusable_bitmaps(&self, section: &Section) -> Vec<Option<Arc<RoaringBitmap>>> {
        let files = &self.file_fingerprints(section);
        let positions: HashMap<_, _> = files.iter().enumerate().map(|(position, file)| (file, position)).collect();
        let mut known = vec![None; files.len()];
        let mut tried = Vec::new();
        for file in files {
            let Some(key) = self.context.cache.get::<LastResolution>(*file).map(|last| last.0) else { continue };
            if tried.contains(&key) {
                continue;
            }
            tried.push(key);
            let Some(earlier) = self.context.cache.get::<Resolution>(key) else { continue };
            let Some(members) =
                earlier.files.iter().map(|file| positions.get(file).copied()).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let is_disjoint = |member: &usize| {
                known.iter().zip(&section.files).all(|(bitmap, other): (&Option<_>, _)| {
                    bitmap.is_none() || !other.overlaps(&section.files[*member])
                })
            };
            if members.iter().all(is_disjoint) {
                for (member, bitmap) in members.into_iter().zip(&earlier.hidden) {
                    known[member] = Some(Arc::clone(bitmap));
                }
            }
        }
        known
    }

    /// Returns every file's hidden rows. The `known` bitmaps must be right among the files that have one.
    async fn complete_bitmaps(
        &self,
        section: &Section,
        known: Vec<Option<Arc<RoaringBitmap>>>,
    ) -> Result<Vec<Arc<RoaringBitmap>>> {
        let is_new: Vec<_> = known.iter().map(Option::is_none).collect();
        let found = self.superseded(section, self.rows_overlapping(section, &is_new).await?).await?;
        let complete = section.files.iter().zip(known).zip(found).map(|((file, known), found)| async move {
            let before = match known {
                Some(known) => known,
                None => file.data.stored_deletes(&self.context.cache).await?,
            };
            Ok(if found.is_subset(&before) { before } else { Arc::new(found | &*before) })
        });
        concurrently(complete).await
    }

    /// Returns the positions among these rows that are superseded or are retractions.
    pub(crate) async fn superseded(&self, section: &Section, rows: RowsByFile) -> Result<Vec<RoaringBitmap>> {
        let constants = self.constant_columns(section, &rows).await?;
        match self.try_find_superseded(section, rows.clone(), &constants).await? {
            Some(hidden) => Ok(hidden),
            None => Ok(self.try_find_superseded(section, rows, &[]).await?.unwrap_or_default()),
        }
    }

    /// Does the merge for [`Self::superseded`]. Returns `None` if the constants cannot decide, because neighbouring
    /// records of a key have the same sequence number, as those of one file do.
    async fn try_find_superseded(
        &self,
        section: &Section,
        mut rows: RowsByFile,
        constants: &[ConstantColumns],
    ) -> Result<Option<Vec<RoaringBitmap>>> {
        let mut hidden = vec![RoaringBitmap::new(); section.files.len()];
        let mut superseded_positions = vec![Vec::new(); section.files.len()];
        let schema = self.rules.input_schema(|_| false);
        let mut indexes = KeyIndexBuilder::new(self, section, &mut rows, &schema, constants);
        let mut chunks = self.chunks(section, rows, &schema, constants, ChunkScope::SkipUniqueKeys)?;
        while let Some(chunk) = chunks.try_next().await? {
            indexes.add(self, section, &chunk)?;
            for group in chunk.groups() {
                if !constants.is_empty() && chunk.has_tie(group) {
                    return Ok(None);
                }
                let visible = chunk.winner(group, &self.rules)?.filter(|winner| !is_retraction(chunk.kind(winner)));
                for record in
                    group.iter().filter(|record| visible.is_none_or(|visible| !std::ptr::eq(visible, *record)))
                {
                    let (file, position) = chunk.origin(record);
                    superseded_positions[file].push(position);
                }
            }
            for record in &chunk.shadowed {
                let (file, position) = chunk.origin(record);
                superseded_positions[file].push(position);
            }
            for input in &chunk.inputs {
                // Positions nearly always ascend, and appending them takes no search.
                let (bitmap, positions) = (&mut hidden[input.file], &mut superseded_positions[input.file]);
                if bitmap.append(positions.iter().copied()).is_err() {
                    bitmap.extend(&*positions);
                }
                positions.clear();
            }
        }
        indexes.finish(self, section)?;
        Ok(Some(hidden))
    }
}
