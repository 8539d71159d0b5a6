//! The one definition of files that can be read as they are. The view's builder and the publisher both use it.

use crate::paimon::config::MergeConfig;
use crate::paimon::manifest::ManifestEntry;

/// Returns whether these files of one keyed bucket hold no retraction and no key twice, apart from the rows that
/// their deletion vectors hide. This is Java's rule for a split that is "raw convertible".
pub(crate) fn needs_no_merge<'a>(files: impl IntoIterator<Item = &'a ManifestEntry>, config: &MergeConfig) -> bool {
    let mut files = files.into_iter();
    let Some(first) = files.next() else { return true };
    let joins_first = |file: &ManifestEntry| {
        let are_compacted = first.level > 0 && file.level > 0;
        are_compacted && !file.has_retractions() && (file.level == first.level || config.levels_are_merged())
    };
    !first.has_retractions() && files.all(joins_first)
}
