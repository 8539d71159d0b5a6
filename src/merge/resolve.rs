//! Turns the superseded rows of deduplicate and first-row tables into bitmaps.
//!
//! A row is hidden when it is a retraction, or when any other record of its key beats it. Adding
//! files can only hide more rows, so a known result is extended by merging the new files against the
//! pages that they touch. Hidden rows are read again for that, because they still compete.

use std::collections::HashMap;
use std::sync::Arc;

use futures::TryStreamExt;
use roaring::RoaringBitmap;

use super::chunk::Wanted;
use super::constants::Constants;
use super::runs::{Merge, Rows};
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
    fn identities(&self, section: &Section) -> Vec<Fingerprint> {
        section.files.iter().map(|file| Fingerprint::of((file.identity(), self.rules.fingerprint))).collect()
    }

    pub(crate) fn cached(&self, section: &Section) -> Option<Arc<Resolution>> {
        self.context.cache.get(Fingerprint::of(self.identities(section)))
    }

    /// Resolves the whole section, reusing and filling the cache.
    pub(crate) async fn resolve(&self, section: &Section) -> Result<Arc<Resolution>> {
        match self.cached(section) {
            Some(resolution) => Ok(resolution),
            None => self.resolve_from(section, self.recall(section, &self.identities(section))).await,
        }
    }

    /// Like [`Self::resolve`], for a caller that knows some files' bitmaps from before the others were added.
    pub(crate) async fn resolve_from(
        &self,
        section: &Section,
        known: Vec<Option<Arc<RoaringBitmap>>>,
    ) -> Result<Arc<Resolution>> {
        let (files, cache) = (self.identities(section), &self.context.cache);
        let key = Fingerprint::of(&files);
        let load = async {
            let hidden = self.extend(section, known).await?;
            files.iter().for_each(|file| cache.insert(*file, Arc::new(LastResolution(key))));
            Ok(Resolution { files: files.clone(), hidden })
        };
        cache.get_or_load(key, load).await
    }

    /// Bitmaps from cached resolutions whose files are all still here and that do not overlap each other.
    fn recall(&self, section: &Section, files: &[Fingerprint]) -> Vec<Option<Arc<RoaringBitmap>>> {
        let positions: HashMap<_, _> = files.iter().enumerate().map(|(position, file)| (file, position)).collect();
        let mut known = vec![None; files.len()];
        let mut tried = Vec::new();
        for file in files {
            let Some(key) =
                self.context.cache.get::<LastResolution>(*file).map(|last| last.0).filter(|key| !tried.contains(key))
            else {
                continue;
            };
            tried.push(key);
            let Some(earlier) = self.context.cache.get::<Resolution>(key) else { continue };
            let Some(members) =
                earlier.files.iter().map(|file| positions.get(file).copied()).collect::<Option<Vec<_>>>()
            else {
                continue;
            };
            let is_clear = |member: &usize| {
                known.iter().zip(&section.files).all(|(bitmap, other): (&Option<_>, _)| {
                    bitmap.is_none() || !other.overlaps(&section.files[*member])
                })
            };
            if members.iter().all(is_clear) {
                members
                    .into_iter()
                    .zip(&earlier.hidden)
                    .for_each(|(member, bitmap)| known[member] = Some(Arc::clone(bitmap)));
            }
        }
        known
    }

    /// Completes bitmaps that are right among the files that have one.
    async fn extend(
        &self,
        section: &Section,
        known: Vec<Option<Arc<RoaringBitmap>>>,
    ) -> Result<Vec<Arc<RoaringBitmap>>> {
        let is_new: Vec<_> = known.iter().map(Option::is_none).collect();
        let found = self.superseded(section, self.rows_near(section, &is_new).await?).await?;
        let complete = section.files.iter().zip(known).zip(found).map(|((file, known), found)| async move {
            let before = match known {
                Some(known) => known,
                None => file.data.stored_deletes(&self.context.cache).await?,
            };
            Ok(if found.is_subset(&before) { before } else { Arc::new(found | &*before) })
        });
        concurrently(complete).await
    }

    /// All stored rows of the chosen files, and the rows of other files that can share a key with them.
    pub(crate) async fn rows_near(&self, section: &Section, chosen: &[bool]) -> Result<Rows> {
        if !chosen.contains(&false) {
            return self.stored_rows(section).await;
        }
        let chosen_files: Vec<&SortedFile> =
            section.files.iter().zip(chosen).filter(|(_, chosen)| **chosen).map(|(file, _)| &**file).collect();
        let keys = &self.keys_of(chosen_files).await?;
        let rows = section.files.iter().zip(chosen).map(|(file, chosen)| async move {
            if *chosen {
                file.data.kept_rows(&self.context.cache).await
            } else if keys.intersects(&file.min_key[0], &file.max_key[0]) {
                self.rows_matching(&file.data, keys).await
            } else {
                Ok(RoaringBitmap::new())
            }
        });
        concurrently(rows).await
    }

    /// Among these rows, the positions that lose or retract.
    pub(crate) async fn superseded(&self, section: &Section, rows: Rows) -> Result<Vec<RoaringBitmap>> {
        let constants = self.constants(section, &rows).await?;
        match self.losers(section, rows.clone(), &constants).await? {
            Some(hidden) => Ok(hidden),
            None => Ok(self.losers(section, rows, &[]).await?.unwrap_or_default()),
        }
    }

    /// `None` if constants cannot tell, because neighbouring records of a key have one number, as those of one file do.
    async fn losers(
        &self,
        section: &Section,
        rows: Rows,
        constants: &[Constants],
    ) -> Result<Option<Vec<RoaringBitmap>>> {
        let mut hidden = vec![RoaringBitmap::new(); section.files.len()];
        let mut lost = vec![Vec::new(); section.files.len()];
        let mut chunks =
            self.chunks(section, rows, &self.rules.input_schema(|_| false), constants, Wanted::Contested)?;
        while let Some(chunk) = chunks.try_next().await? {
            for group in chunk.groups() {
                let has_tie =
                    || group.windows(2).any(|pair| chunk.sequence_number(&pair[0]) == chunk.sequence_number(&pair[1]));
                if !constants.is_empty() && has_tie() {
                    return Ok(None);
                }
                let visible = chunk.winner(group, &self.rules)?.filter(|winner| !is_retraction(chunk.kind(winner)));
                for record in
                    group.iter().filter(|record| visible.is_none_or(|visible| !std::ptr::eq(visible, *record)))
                {
                    let (file, position) = chunk.origin(record);
                    lost[file].push(position);
                }
            }
            chunk.pieces.iter().for_each(|piece| hidden[piece.file].extend(lost[piece.file].drain(..)));
        }
        Ok(Some(hidden))
    }
}
