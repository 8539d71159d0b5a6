//! What a folder holds.

use futures::TryStreamExt;
use object_store::ObjectMeta;
use object_store::path::Path;

use super::{Location, local};
use crate::error::Result;

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub folders: Vec<String>,
    pub files: Vec<Listed>,
}

/// A file that a listing found. It may be gone by now.
#[derive(Debug, Clone)]
pub(crate) struct Listed {
    pub file: Location,
    /// `None` in a large local folder, where looking at each file would cost ten times the listing.
    meta: Option<ObjectMeta>,
}

impl Listed {
    /// Its size, time and version, or `None` if it is found to be gone.
    pub(crate) async fn meta(&self) -> Result<Option<ObjectMeta>> {
        match &self.meta {
            Some(meta) => Ok(Some(meta.clone())),
            None => self.file.head().await,
        }
    }
}

impl Listing {
    /// The files named `<prefix><number><suffix>`, by rising number.
    pub(crate) fn numbered(self, prefix: &str, suffix: &str) -> Vec<(i64, Listed)> {
        let number = |listed: &Listed| {
            let digits = listed.file.name().strip_prefix(prefix)?.strip_suffix(suffix)?;
            digits.parse().ok().filter(|_| digits == "0" || digits.starts_with(|first| matches!(first, '1'..='9')))
        };
        let mut files: Vec<_> = self.files.into_iter().filter_map(|file| Some((number(&file)?, file))).collect();
        files.sort_by_cached_key(|(number, _)| *number);
        files
    }
}

impl Location {
    /// The direct entries of this folder. A missing folder has none.
    pub(crate) async fn list(&self) -> Result<Listing> {
        if self.store.is_local {
            let mut listing = Listing::default();
            for (name, entry) in self.locally("list", local::list).await? {
                // No table has a file whose name cannot be a path.
                let Ok(file) = self.child(&name) else { continue };
                match entry {
                    local::Entry::Folder => listing.folders.push(name),
                    local::Entry::File(found) => {
                        listing.files.push(Listed { meta: found.map(|found| local::meta(&file.path, &found)), file })
                    }
                }
            }
            return Ok(listing);
        }
        let listed =
            self.client().list_with_delimiter(Some(&self.path)).await.map_err(|cause| self.failure("list", cause))?;
        let folders = listed.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned).collect();
        let file = |meta: ObjectMeta| Listed { file: self.with_path(meta.location.clone()), meta: Some(meta) };
        Ok(Listing { folders, files: listed.objects.into_iter().map(file).collect() })
    }

    /// Links to other local folders are not followed, so everything that is found lies in this one.
    pub(crate) async fn list_recursively(&self) -> Result<Vec<ObjectMeta>> {
        if self.store.is_local {
            return self.locally("list", local::list_recursively).await;
        }
        self.client().list(Some(&self.path)).try_collect().await.map_err(|cause| self.failure("list", cause))
    }
}
