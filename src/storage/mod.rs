//! Locations in an object store, and the few operations that tables need of them.

mod atomic;
#[cfg(feature = "cloud")]
pub(crate) mod aws;
#[cfg(feature = "cloud")]
mod cloud;
mod failure;
mod listing;
mod local;
mod open;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::StreamExt;
use object_store::buffered::BufWriter;
use object_store::path::{Path, PathPart};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

pub(crate) use self::atomic::Seen;
pub(crate) use self::listing::Listed;
pub(crate) use self::open::is_store_option;
use crate::error::{ErrorKind, Result, bail};
use crate::tasks::blocking;

/// The largest file that is read whole: a manifest, an index or Iceberg metadata.
const MOST_FILE_BYTES: u64 = 256 << 20;

#[derive(Debug)]
struct Store {
    client: Arc<dyn ObjectStore>,
    /// What precedes a path when it is printed: `s3://bucket`, or nothing for local files.
    prefix: String,
    /// The client is the machine's file system, so that files can be synced and folders renamed.
    is_local: bool,
    /// Set once the store has refused to create a file twice.
    has_conditional_put: tokio::sync::OnceCell<()>,
}

/// A file or folder. Its path is literal: percent signs are never encoded or decoded.
#[derive(Clone)]
pub(crate) struct Location {
    store: Arc<Store>,
    path: Path,
}

impl Location {
    fn client(&self) -> &Arc<dyn ObjectStore> {
        &self.store.client
    }

    pub(crate) fn is_local(&self) -> bool {
        self.store.is_local
    }

    /// Whether another process can open it by its text.
    #[cfg(feature = "cluster")]
    pub(crate) fn is_addressable(&self) -> bool {
        self.store.is_local || !self.store.prefix.is_empty()
    }

    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn name(&self) -> &str {
        self.path.filename().unwrap_or_default()
    }

    /// Another path in the same store.
    pub(crate) fn with_path(&self, path: Path) -> Self {
        Self { store: Arc::clone(&self.store), path }
    }

    /// The entry of this folder with the given name, which cannot lead out of it.
    pub(crate) fn child(&self, name: &str) -> Result<Self> {
        match PathPart::parse(name) {
            Ok(part) if !name.is_empty() => Ok(self.with_path(self.path.clone().join(part))),
            _ => bail!(
                Invalid,
                "{name:?} cannot name a file or folder in {self}: a name is not empty, \".\" or \"..\", and has no slash or control character"
            ),
        }
    }

    /// Follows a relative path with `/` between its names.
    pub(crate) fn descend(&self, relative: &str) -> Result<Self> {
        relative.split('/').filter(|name| !name.is_empty()).try_fold(self.clone(), |folder, name| folder.child(name))
    }

    pub(crate) fn parent(&self) -> Option<Self> {
        self.path.parent().map(|path| self.with_path(path))
    }

    pub(crate) fn contains(&self, other: &Self) -> bool {
        self.store.prefix == other.store.prefix && other.path.prefix_matches(&self.path)
    }

    pub(crate) async fn read(&self) -> Result<Bytes> {
        self.read_at_most(MOST_FILE_BYTES).await
    }

    /// Refuses a larger file without reading it.
    pub(crate) async fn read_at_most(&self, most_bytes: u64) -> Result<Bytes> {
        Ok(self.read_with_meta(most_bytes).await?.0)
    }

    async fn read_with_meta(&self, most_bytes: u64) -> Result<(Bytes, ObjectMeta)> {
        let (bytes, meta) = if self.store.is_local {
            let (bytes, found) = self.locally("read", move |path| local::read(path, most_bytes)).await?;
            (bytes.into(), local::meta(&self.path, &found))
        } else {
            let read = async {
                let found = self.client().get(&self.path).await?;
                let meta = found.meta.clone();
                Ok((if meta.size <= most_bytes { found.bytes().await? } else { Bytes::new() }, meta))
            };
            read.await.map_err(|cause| self.failure("read", cause))?
        };
        if meta.size > most_bytes {
            return Err(self.damaged(format!(
                "it has {} bytes, past the limit of {} MiB",
                meta.size,
                most_bytes >> 20
            )));
        }
        Ok((bytes, meta))
    }

    pub(crate) async fn read_if_exists(&self) -> Result<Option<Bytes>> {
        if_found(self.read().await)
    }

    /// Reads a file whose size its table has recorded.
    pub(crate) async fn read_sized(&self, size: Option<i64>) -> Result<Bytes> {
        let bytes = self.read().await?;
        match size {
            Some(size) if size != bytes.len() as i64 => {
                Err(self.damaged(format!("it has {} bytes, and the table recorded {size}", bytes.len())))
            }
            _ => Ok(bytes),
        }
    }

    pub(crate) async fn read_range(&self, range: Range<u64>) -> Result<Bytes> {
        let read = self.client().get_range(&self.path, range.clone()).await.map(|bytes| vec![bytes]);
        Ok(self.check_ranges(&[range], read).await?.pop().unwrap_or_default())
    }

    pub(crate) async fn read_ranges(&self, ranges: &[Range<u64>]) -> Result<Vec<Bytes>> {
        self.check_ranges(ranges, self.client().get_ranges(&self.path, ranges).await).await
    }

    /// Stores answer a range past the end of a file with fewer bytes, or with an error of their own.
    async fn check_ranges(&self, ranges: &[Range<u64>], read: object_store::Result<Vec<Bytes>>) -> Result<Vec<Bytes>> {
        let end = ranges.iter().map(|range| range.end).max().unwrap_or_default();
        let cut_off = || self.damaged(format!("it ends before byte {end}"));
        match read {
            Ok(parts)
                if ranges.iter().zip(&parts).all(|(range, bytes)| range.start + bytes.len() as u64 >= range.end) =>
            {
                Ok(parts)
            }
            Ok(_) => Err(cut_off()),
            Err(_) if self.head().await.is_ok_and(|found| found.is_some_and(|file| file.size < end)) => Err(cut_off()),
            Err(cause) => Err(self.failure("read", cause)),
        }
    }

    pub(crate) async fn head(&self) -> Result<Option<ObjectMeta>> {
        if self.store.is_local {
            let found = if_found(self.locally("read", |path| std::fs::metadata(path)).await)?;
            return Ok(found.map(|found| local::meta(&self.path, &found)));
        }
        if_found(self.client().head(&self.path).await.map_err(|cause| self.failure("read", cause)))
    }

    /// Creates or replaces the file, atomically and durably.
    pub(crate) async fn write(&self, bytes: impl Into<Bytes>) -> Result<()> {
        let bytes = bytes.into();
        let mut busy_waits = atomic::BUSY_WAITS.into_iter();
        loop {
            match (self.put(bytes.clone(), PutMode::Overwrite).await, busy_waits.next()) {
                (Err(error), Some(wait)) if error.kind() == ErrorKind::AlreadyExists => tokio::time::sleep(wait).await,
                (outcome, _) => return outcome,
            }
        }
    }

    async fn put(&self, bytes: Bytes, mode: PutMode) -> Result<()> {
        if self.store.is_local {
            return self.locally("write", move |path| local::put(path, &bytes, mode == PutMode::Overwrite)).await;
        }
        self.client()
            .put_opts(&self.path, bytes.into(), mode.into())
            .await
            .map_err(|cause| self.failure("write", cause))?;
        Ok(())
    }

    /// Starts a file that is too large to hold in memory. Follow it with [`Self::sync`].
    pub(crate) async fn start_upload(&self) -> Result<BufWriter> {
        if let Some(folder) = self.parent().filter(|_| self.store.is_local) {
            folder.locally("create", local::create_folder).await?;
        }
        Ok(BufWriter::new(Arc::clone(self.client()), self.path.clone()).with_max_concurrency(2))
    }

    /// Makes a file that was streamed through the client durable.
    pub(crate) async fn sync(&self) -> Result<()> {
        if self.store.is_local { self.locally("sync", local::sync).await } else { Ok(()) }
    }

    /// Deletes the file durably. One that is gone already is no error.
    pub(crate) async fn delete(&self) -> Result<()> {
        if self.store.is_local {
            return if_found(self.locally("delete", local::delete).await).map(drop);
        }
        if_found(self.client().delete(&self.path).await.map_err(|cause| self.failure("delete", cause))).map(drop)
    }

    pub(crate) async fn delete_folder(&self) -> Result<()> {
        if self.store.is_local {
            return if_found(self.locally("delete", |path| std::fs::remove_dir_all(path)).await).map(drop);
        }
        let files: Vec<_> =
            self.list_recursively().await?.into_iter().map(|file| self.with_path(file.location)).collect();
        delete_all(&files).await
    }

    /// Takes the folder away in one step, and then deletes it. Returns `false`, having changed nothing, where
    /// the folder cannot be moved.
    pub(crate) async fn delete_folder_atomically(&self) -> Result<bool> {
        Ok(self.store.is_local && self.locally("delete", local::delete_folder_atomically).await?)
    }

    /// Deletes a local folder if it holds nothing but empty folders.
    pub(crate) async fn delete_folder_if_empty(&self) -> Result<()> {
        if self.store.is_local { self.locally("delete", local::delete_empty_folders).await } else { Ok(()) }
    }

    /// Makes an empty folder visible to listings. Object stores have no folders, so they get a marker file.
    pub(crate) async fn create_folder(&self) -> Result<()> {
        if self.store.is_local {
            return self.locally("create", local::create_folder).await;
        }
        self.child(".keep")?.write(Bytes::new()).await
    }

    pub(crate) fn check_renamable(&self) -> Result<()> {
        if !self.store.is_local {
            bail!(
                Unsupported,
                "cannot rename {self}: an object store cannot move a folder atomically; copy the table with CREATE TABLE ... AS SELECT"
            );
        }
        Ok(())
    }

    pub(crate) async fn rename_folder(&self, target: &Self) -> Result<()> {
        self.check_renamable()?;
        let target = PathBuf::from(target.to_string());
        self.locally("rename", move |path| local::rename(path, &target)).await
    }

    /// Whether this is a local path that is no folder. In an object store, a missing folder is just empty.
    pub(crate) async fn is_missing_folder(&self) -> Result<bool> {
        Ok(self.store.is_local && self.locally("read", |path| Ok(!path.is_dir())).await?)
    }

    async fn locally<T: Send + 'static>(
        &self,
        verb: &str,
        action: impl FnOnce(&std::path::Path) -> std::io::Result<T> + Send + 'static,
    ) -> Result<T> {
        let path = PathBuf::from(self.to_string());
        blocking(move || action(&path)).await?.map_err(|cause| self.io_failure(verb, &cause))
    }
}

/// Deletes files of one store, in as few requests as it allows. One that is gone already is no error.
pub(crate) async fn delete_all(files: &[Location]) -> Result<()> {
    let Some(first) = files.first() else { return Ok(()) };
    if first.store.is_local {
        let paths: Vec<_> = files.iter().map(Location::to_string).collect();
        return first.locally("delete the files beside", move |_| paths.iter().try_for_each(local::remove)).await;
    }
    let paths: Vec<_> = files.iter().map(|file| Ok(file.path.clone())).collect();
    let mut deleted = first.client().delete_stream(futures::stream::iter(paths).boxed());
    while let Some(outcome) = deleted.next().await {
        if_found(outcome.map_err(|cause| first.failure("delete the files beside", cause)))?;
    }
    Ok(())
}

/// Turns "not found" into `None`.
pub(crate) fn if_found<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
        other => other.map(Some),
    }
}

/// Turns "not found" and "damaged" into `None`.
pub(crate) fn if_readable<T>(result: Result<T>) -> Result<Option<T>> {
    match result {
        Err(error) if error.is_unreadable() => Ok(None),
        other => other.map(Some),
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}/{}", self.store.prefix, self.path)
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl PartialEq for Location {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path && self.store.prefix == other.store.prefix
    }
}

impl Eq for Location {}

impl Hash for Location {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (&self.store.prefix, &self.path).hash(state);
    }
}
