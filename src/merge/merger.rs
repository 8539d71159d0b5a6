//! Defines [`Merge`], the entry point of this folder. Most of the other files add their methods to it.

use std::sync::Arc;

use roaring::RoaringBitmap;

use super::rules::MergeRules;
use super::section::Section;
use crate::error::Result;
use crate::files::ReadContext;
use crate::tasks::concurrently;

/// Merges the files of one keyed table.
#[derive(Debug, Clone)]
pub(crate) struct Merge {
    pub rules: Arc<MergeRules>,
    pub context: ReadContext,
    /// The most that a new index of keys may take for each row. Only a query makes any.
    pub(super) key_index_row_bytes: u64,
}

/// The positions to read in each file of a section.
pub(crate) type RowsByFile = Vec<RoaringBitmap>;

impl Merge {
    pub(crate) fn new(rules: Arc<MergeRules>, context: ReadContext) -> Self {
        Self { rules, context, key_index_row_bytes: 0 }
    }

    /// Returns every row that no stored deletion vector hides.
    pub(crate) async fn stored_rows(&self, section: &Section) -> Result<RowsByFile> {
        concurrently(section.files.iter().map(|file| file.data.kept_rows(&self.context.cache))).await
    }
}
