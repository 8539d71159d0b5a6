//! Local files. `object_store` never syncs them, so a power cut could lose a commit, and it hides names like `a#1`.

use std::fs::{self, File, Metadata};
use std::io::{self, ErrorKind, Read, Write};
use std::path::Path;
use std::time::SystemTime;

use object_store::ObjectMeta;

/// In a folder with more entries, a listing does not look at each file.
const MOST_DESCRIBED: usize = 100;

pub(super) enum Entry {
    Folder,
    File(Option<Metadata>),
}

fn entries(folder: &Path) -> io::Result<Vec<fs::DirEntry>> {
    match fs::read_dir(folder).and_then(Iterator::collect) {
        Err(cause) if matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::NotADirectory) => Ok(Vec::new()),
        other => other,
    }
}

pub(super) fn list(folder: &Path) -> io::Result<Vec<(String, Entry)>> {
    let entries = entries(folder)?;
    let describe = |entry: &fs::DirEntry| {
        let is_plain_file = entry.file_type().is_ok_and(|kind| kind.is_file());
        let found =
            (!is_plain_file || entries.len() <= MOST_DESCRIBED).then(|| fs::metadata(entry.path()).ok()).flatten();
        let kind = if found.as_ref().is_some_and(Metadata::is_dir) { Entry::Folder } else { Entry::File(found) };
        Some((entry.file_name().into_string().ok()?, kind))
    };
    Ok(entries.iter().filter_map(describe).collect())
}

pub(super) fn list_recursively(root: &Path) -> io::Result<Vec<ObjectMeta>> {
    let (mut folders, mut files) = (vec![root.to_owned()], Vec::new());
    while let Some(folder) = folders.pop() {
        for entry in entries(&folder)? {
            let path = entry.path();
            match entry.metadata() {
                Ok(found) if found.is_dir() => folders.push(path),
                Ok(found) if found.is_file() => {
                    let location = path.to_str().and_then(|path| object_store::path::Path::parse(path).ok());
                    files.extend(location.map(|location| meta(&location, &found)));
                }
                Err(cause) if cause.kind() != ErrorKind::NotFound => return Err(cause),
                _ => {}
            }
        }
    }
    Ok(files)
}

pub(super) fn meta(location: &object_store::path::Path, found: &Metadata) -> ObjectMeta {
    #[cfg(unix)]
    let inode = std::os::unix::fs::MetadataExt::ino(found);
    #[cfg(not(unix))]
    let inode = 0;
    ObjectMeta {
        location: location.clone(),
        last_modified: found.modified().unwrap_or(SystemTime::UNIX_EPOCH).into(),
        size: found.len(),
        e_tag: Some(inode.to_string()),
        version: None,
    }
}

/// Reads nothing of a file that has more than `most_bytes`.
pub(super) fn read(path: &Path, most_bytes: u64) -> io::Result<(Vec<u8>, Metadata)> {
    let (file, mut bytes) = (File::open(path)?, Vec::new());
    let found = file.metadata()?;
    if found.len() <= most_bytes {
        bytes.reserve_exact(found.len() as usize);
        file.take(most_bytes).read_to_end(&mut bytes)?;
    }
    Ok((bytes, found))
}

/// A lock on the folder keeps other processes from coming between the comparison and the write.
pub(super) fn replace(path: &Path, expected: &[u8], bytes: &[u8]) -> io::Result<bool> {
    let folder = File::open(path.parent().unwrap_or(path))?;
    if let Err(cause) = folder.lock() {
        log::debug!("the file system has no locks, so a racing writer may go unnoticed: {cause}");
    }
    match read(path, expected.len() as u64) {
        Ok((found, meta)) if found == expected && meta.len() == found.len() as u64 => {
            put(path, bytes, true).map(|()| true)
        }
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(cause),
        _ => Ok(false),
    }
}

pub(super) fn put(path: &Path, bytes: &[u8], replace: bool) -> io::Result<()> {
    match put_once(path, bytes, replace) {
        // The folder or the staged file was deleted under us, by a drop or by the clean-up after one.
        Err(cause) if cause.kind() == ErrorKind::NotFound => put_once(path, bytes, replace),
        outcome => outcome,
    }
}

fn put_once(path: &Path, bytes: &[u8], replace: bool) -> io::Result<()> {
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
    // A file in the folder's place must not read as a lost race for a file inside it.
    fs::create_dir_all(folder).map_err(|cause| match cause.kind() {
        ErrorKind::AlreadyExists => ErrorKind::NotADirectory.into(),
        _ => cause,
    })?;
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

/// Starts the name of a folder that holds what has been dropped.
const TRASH_PREFIX: &str = ".dropped-";

/// Writers that still use the old path cannot disturb the deletion, as they would in place.
pub(super) fn delete_folder_atomically(folder: &Path) -> io::Result<bool> {
    let Some(parent) = folder.parent() else { return Ok(false) };
    // One level down, so that Java does not take the trash for a table.
    let trash = parent.join(format!("{TRASH_PREFIX}{}", uuid::Uuid::new_v4()));
    let is_moved = fs::create_dir(&trash).and_then(|()| fs::rename(folder, trash.join("folder"))).is_ok();
    if is_moved {
        File::open(parent)?.sync_all()?;
    }
    // This also takes what an interrupted drop has left.
    for entry in entries(parent)? {
        if entry.file_name().to_string_lossy().starts_with(TRASH_PREFIX)
            && let Err(cause) = fs::remove_dir_all(entry.path()).or_else(|_| fs::remove_dir_all(entry.path()))
            && cause.kind() != ErrorKind::NotFound
        {
            log::warn!("{} holds only dropped files, and could not be deleted: {cause}", entry.path().display());
        }
    }
    Ok(is_moved)
}

pub(super) fn delete_empty_folders(folder: &Path) -> io::Result<()> {
    for entry in entries(folder)? {
        if entry.file_type()?.is_dir() {
            delete_empty_folders(&entry.path())?;
        }
    }
    match fs::remove_dir(folder) {
        Err(cause) if !matches!(cause.kind(), ErrorKind::NotFound | ErrorKind::DirectoryNotEmpty) => Err(cause),
        _ => Ok(()),
    }
}

pub(super) fn remove(path: impl AsRef<Path>) -> io::Result<()> {
    fs::remove_file(path).or_else(|cause| if cause.kind() == ErrorKind::NotFound { Ok(()) } else { Err(cause) })
}

/// A snapshot that came back after a power cut would refer to files that were deleted after it.
pub(super) fn delete(path: &Path) -> io::Result<()> {
    remove(path)?;
    File::open(path.parent().unwrap_or(path))?.sync_all()
}
