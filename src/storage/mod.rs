//! Locations in an object store, and the few operations that tables need of them.

#[cfg(feature = "cloud")]
pub(crate) mod aws;
#[cfg(feature = "cloud")]
mod cloud;
mod failure;
mod local;
mod open;

use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Range;
use std::path::PathBuf;
use std::sync::Arc;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt};
use object_store::buffered::BufWriter;
use object_store::path::{Path, PathPart};
use object_store::{ObjectMeta, ObjectStore, ObjectStoreExt, PutMode};

pub(crate) use self::open::is_store_option;
use crate::error::{ErrorKind, Result, bail};
use crate::tasks::{blocking, on_heap};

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

#[derive(Debug, Default)]
pub(crate) struct Listing {
    pub folders: Vec<String>,
    pub files: Vec<ObjectMeta>,
}

impl Location {
    pub(crate) fn client(&self) -> &Arc<dyn ObjectStore> {
        &self.store.client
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
        let read = async { self.client().get(&self.path).await?.bytes().await };
        read.await.map_err(|cause| self.failure("read", cause))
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
        if_found(self.client().head(&self.path).await.map_err(|cause| self.failure("read", cause)))
    }

    /// The direct entries of this folder. A missing folder has none.
    pub(crate) async fn list(&self) -> Result<Listing> {
        let listed =
            self.client().list_with_delimiter(Some(&self.path)).await.map_err(|cause| self.failure("list", cause))?;
        let folders = listed.common_prefixes.iter().filter_map(Path::filename).map(str::to_owned).collect();
        Ok(Listing { folders, files: listed.objects })
    }

    /// The files named `<prefix><number><suffix>` in this folder, by rising number.
    pub(crate) async fn list_numbered(&self, prefix: &str, suffix: &str) -> Result<Vec<(i64, ObjectMeta)>> {
        let number = |file: &ObjectMeta| {
            let digits = file.location.filename()?.strip_prefix(prefix)?.strip_suffix(suffix)?;
            digits.parse::<i64>().ok().filter(|number| *number >= 0 && number.to_string() == digits)
        };
        let mut files: Vec<_> =
            self.list().await?.files.into_iter().filter_map(|file| Some((number(&file)?, file))).collect();
        files.sort_by_key(|(number, _)| *number);
        Ok(files)
    }

    pub(crate) async fn list_recursively(&self) -> Result<Vec<ObjectMeta>> {
        self.client().list(Some(&self.path)).try_collect().await.map_err(|cause| self.failure("list", cause))
    }

    /// Creates or replaces the file, atomically and durably.
    pub(crate) async fn write(&self, bytes: impl Into<Bytes>) -> Result<()> {
        self.put(bytes.into(), PutMode::Overwrite).await
    }

    /// Creates the file atomically and durably, unless it exists. Returns whether it did.
    /// In an object store, a file with the same content counts as created.
    pub(crate) async fn create(&self, bytes: impl Into<Bytes>) -> Result<bool> {
        if let Some(folder) = self.parent() {
            folder.check_conditional_put().await?;
        }
        let bytes = bytes.into();
        // A store's client repeats a request whose reply was lost, and then meets its own file.
        Ok(self.put_if_absent(bytes.clone()).await?
            || (!self.store.is_local && self.read_if_exists().await? == Some(bytes)))
    }

    /// Some stores accept the condition and ignore it, so it is tried once, on a file in this folder.
    pub(crate) async fn check_conditional_put(&self) -> Result<()> {
        if self.store.is_local {
            return Ok(());
        }
        let probe = || async {
            let file = self.child(&format!(".probe-{}", uuid::Uuid::new_v4()))?;
            file.put_if_absent(Bytes::new()).await?;
            let overwrote = file.put_if_absent(Bytes::new()).await;
            if let Err(cause) = file.delete().await {
                log::debug!("an empty file stays: {cause}");
            }
            if overwrote? { Err(self.lacks_conditional_put()) } else { Ok(()) }
        };
        on_heap(|| self.store.has_conditional_put.get_or_try_init(probe)).await.copied()
    }

    async fn put_if_absent(&self, bytes: Bytes) -> Result<bool> {
        match self.put(bytes, PutMode::Create).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            other => other.map(|()| true),
        }
    }

    async fn put(&self, bytes: Bytes, mode: PutMode) -> Result<()> {
        if let Some(path) = self.local_path() {
            let replace = mode == PutMode::Overwrite;
            return blocking(move || local::put(&path, &bytes, replace))
                .await?
                .map_err(|cause| self.io_failure("write", &cause));
        }
        self.client()
            .put_opts(&self.path, bytes.into(), mode.into())
            .await
            .map_err(|cause| self.failure("write", cause))?;
        Ok(())
    }

    /// Starts a file that is too large to hold in memory. Follow it with [`Self::sync`].
    pub(crate) async fn start_upload(&self) -> Result<BufWriter> {
        if let Some(folder) = self.parent() {
            folder.locally("create", local::create_folder).await?;
        }
        Ok(BufWriter::new(Arc::clone(self.client()), self.path.clone()).with_max_concurrency(2))
    }

    /// Makes a file that was streamed through the client durable.
    pub(crate) async fn sync(&self) -> Result<()> {
        self.locally("sync", local::sync).await
    }

    /// Deletes the file. One that is gone already is no error.
    pub(crate) async fn delete(&self) -> Result<()> {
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
        match self.local_path() {
            Some(path) => blocking(move || !path.is_dir()).await,
            None => Ok(false),
        }
    }

    fn local_path(&self) -> Option<PathBuf> {
        self.store.is_local.then(|| PathBuf::from(self.to_string()))
    }

    async fn locally(
        &self,
        verb: &str,
        action: impl FnOnce(&std::path::Path) -> std::io::Result<()> + Send + 'static,
    ) -> Result<()> {
        let Some(path) = self.local_path() else { return Ok(()) };
        blocking(move || action(&path)).await?.map_err(|cause| self.io_failure(verb, &cause))
    }
}

/// Deletes files of one store, in as few requests as it allows. One that is gone already is no error.
pub(crate) async fn delete_all(files: &[Location]) -> Result<()> {
    let Some(first) = files.first() else { return Ok(()) };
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
