//! Durable writes to local files. `object_store` never syncs, so a power cut could lose a commit.

use std::fs::{self, File};
use std::io::{self, Write};
use std::path::Path;

pub(super) fn put(path: &Path, bytes: &[u8], replace: bool) -> io::Result<()> {
    let folder = path.parent().unwrap_or(path);
    create_folder(folder)?;
    let staged = folder.join(format!(".{}.tmp", uuid::Uuid::new_v4()));
    let result = File::create_new(&staged).and_then(|mut file| {
        file.write_all(bytes)?;
        file.sync_all()?;
        // Unlike a rename, a link fails when its target exists.
        if replace { fs::rename(&staged, path) } else { fs::hard_link(&staged, path) }
    });
    let _ = fs::remove_file(&staged);
    result?;
    File::open(folder)?.sync_all()
}

pub(super) fn create_folder(folder: &Path) -> io::Result<()> {
    let Some(parent) = folder.parent().filter(|_| !folder.is_dir()) else { return Ok(()) };
    create_folder(parent)?;
    fs::create_dir_all(folder)?;
    File::open(parent)?.sync_all()
}

/// Syncs a file and its entry in its folder.
pub(super) fn sync(path: &Path) -> io::Result<()> {
    path.ancestors().take(2).try_for_each(|entry| File::open(entry)?.sync_all())
}

pub(super) fn rename(from: &Path, to: &Path) -> io::Result<()> {
    fs::rename(from, to)?;
    [from, to].iter().filter_map(|path| path.parent()).try_for_each(|folder| File::open(folder)?.sync_all())
}
