//! The backend for HDFS. As in Java, a file is written under a temporary name and then renamed, and a commit is a rename
//! that does not replace.

use std::collections::BTreeMap;
use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use async_trait::async_trait;
use bytes::Bytes;
use chrono::DateTime;
use hdfs_native::client::FileStatus;
use hdfs_native::{Client, ClientBuilder, HdfsError, WriteOptions};
use hdfs_native_object_store::HdfsObjectStore;
use object_store::path::Path;
use object_store::{ObjectMeta, ObjectStore, UpdateVersion};

use super::backend::{Backend, Capabilities, FolderEntry, IfExists, StoreResult};
use super::hadoop_config::HadoopConfig;
use crate::error::{Result, bail, error};
use crate::kerberos;
use crate::tasks::REQUESTS_IN_FLIGHT;

const DEFAULT_PORT: u16 = 8020;
const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
const REQUEST_TIMEOUT: Duration = Duration::from_secs(120);
/// How long to go on asking while no name node is active.
const FAILOVER_TIME: Duration = Duration::from_secs(60);

#[derive(Debug)]
pub(super) struct HdfsBackend {
    client: Client,
    store: Arc<dyn ObjectStore>,
    umask: u32,
}

impl HdfsBackend {
    /// Connects to `hdfs://authority`, and returns that with the backend. An empty authority is the default file system's.
    pub(super) async fn connect(prefix: &str, options: &BTreeMap<String, String>) -> Result<(String, Self)> {
        let config = HadoopConfig::load(options).await?;
        let prefix = match config.default_file_system() {
            _ if !prefix.ends_with("://") => prefix,
            Some(default) if default.starts_with(prefix) => default,
            _ => bail!(
                Invalid,
                "{prefix}/ names no name node, and fs.defaultFS does not either; write hdfs://host:port/path, or set 'hadoop-conf-dir'"
            ),
        };
        kerberos::log_in(options).await?;
        if config.get("hadoop.security.authentication").is_some_and(|way| way.eq_ignore_ascii_case("kerberos")) {
            kerberos::check_credentials()
                .await
                .map_err(|cause| cause.context(format_args!("cannot connect to {prefix}")))?;
        }
        let needs_port = prefix.strip_prefix("hdfs://").is_some_and(|authority| {
            !authority.contains(':') && config.get(&format!("dfs.ha.namenodes.{authority}")).is_none()
        });
        let url = if needs_port { format!("{prefix}:{DEFAULT_PORT}") } else { prefix.to_owned() };
        // The client would read the site files again, with a stricter parser.
        let builder =
            ClientBuilder::new().with_url(url).with_config(config.settings.clone()).with_config_dir("/dev/null");
        let connect = async {
            let client = builder.build()?;
            within(CONNECT_TIMEOUT, client.get_file_info("/")).await.map(|_| client)
        };
        let client = connect.await.map_err(|cause| {
            error!(
                Storage,
                "cannot connect to {prefix}: {}; check its address, and that 'hadoop-conf-dir' or HADOOP_CONF_DIR has the cluster's settings",
                to_io(cause)
            )
        })?;
        let umask = config.get("fs.permissions.umask-mode").and_then(|mode| u32::from_str_radix(mode, 8).ok());
        let store = Arc::new(HdfsObjectStore::new(client.clone()));
        Ok((prefix.to_owned(), Self { client, store, umask: umask.unwrap_or(0o022) }))
    }

    async fn put_once(&self, file: &Path, bytes: Bytes, if_exists: IfExists) -> hdfs_native::Result<()> {
        let folder = file.parent().unwrap_or_default();
        let name = file.filename().unwrap_or_default();
        let temporary = format!("{}/.{name}.{}.tmp", absolute(&folder).trim_end_matches('/'), uuid::Uuid::new_v4());
        let write = async {
            let options = WriteOptions::default().permission(0o666 & !self.umask);
            let mut writer = self.client.create(&temporary, options).await?;
            writer.write(bytes).await?;
            writer.close().await?;
            self.client.rename(&temporary, &absolute(file), if_exists == IfExists::Replace).await
        };
        let written = write.await;
        if written.is_err()
            && let Err(cause) = self.client.delete(&temporary, false).await
        {
            log::debug!("{temporary} may stay: {cause}");
        }
        written
    }

    async fn entries(&self, folder: &Path) -> io::Result<Vec<(Path, FileStatus)>> {
        let path = absolute(folder);
        let listed = match retrying(|| self.client.list_status(&path, false)).await {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Vec::new(),
            other => other?,
        };
        // A file lists as itself.
        let entries = listed.into_iter().filter_map(|status| Some((Path::parse(&status.path).ok()?, status)));
        Ok(entries.filter(|(path, _)| path != folder).collect())
    }

    /// Returns whether there was anything to delete.
    async fn remove(&self, path: &Path, with_contents: bool) -> io::Result<bool> {
        let path = absolute(path);
        retrying(|| self.client.delete(&path, with_contents)).await
    }
}

#[async_trait]
impl Backend for HdfsBackend {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            atomic_create: true,
            atomic_rename: true,
            real_folders: true,
            definite_answers: false,
            low_latency: false,
        }
    }

    fn client(&self) -> &Arc<dyn ObjectStore> {
        &self.store
    }

    async fn read(&self, file: &Path, max_bytes: u64) -> StoreResult<(Bytes, ObjectMeta)> {
        let path = absolute(file);
        let read = || async {
            let reader = self.client.read(&path).await?;
            let size = reader.file_length();
            let bytes = if size as u64 <= max_bytes { reader.read_range(0, size).await? } else { Bytes::new() };
            Ok((bytes, size as u64))
        };
        let (bytes, size) = retrying(read).await?;
        // Its time would take another request, and a reader of whole files does not ask for it.
        let last_modified = DateTime::default();
        Ok((bytes, ObjectMeta { location: file.clone(), last_modified, size, e_tag: None, version: None }))
    }

    async fn head(&self, file: &Path) -> StoreResult<ObjectMeta> {
        let path = absolute(file);
        match retrying(|| self.client.get_file_info(&path)).await? {
            status if status.isdir => Err(io::Error::from(io::ErrorKind::NotFound).into()),
            status => Ok(describe(file.clone(), &status)),
        }
    }

    async fn put(&self, file: &Path, bytes: Bytes, if_exists: IfExists) -> StoreResult<()> {
        Ok(retrying(|| self.put_once(file, bytes.clone(), if_exists)).await?)
    }

    /// HDFS cannot compare and swap in one step.
    async fn replace(&self, file: &Path, old: Bytes, _: UpdateVersion, new: Bytes) -> StoreResult<bool> {
        if self.read(file, u64::MAX).await?.0 != old {
            return Ok(false);
        }
        self.put(file, new, IfExists::Replace).await.map(|()| true)
    }

    async fn list(&self, folder: &Path) -> StoreResult<Vec<(String, FolderEntry)>> {
        let entry = |(path, status): (Path, FileStatus)| {
            let name = path.filename().unwrap_or_default().to_owned();
            (name, if status.isdir { FolderEntry::Folder } else { FolderEntry::File(Some(describe(path, &status))) })
        };
        Ok(self.entries(folder).await?.into_iter().map(entry).collect())
    }

    /// The client's own recursive listing fails if a folder goes meanwhile.
    async fn list_recursively(&self, folder: &Path) -> StoreResult<Vec<ObjectMeta>> {
        let mut files = Vec::new();
        let mut folders = vec![folder.clone()];
        while !folders.is_empty() {
            let next = folders.split_off(folders.len().saturating_sub(REQUESTS_IN_FLIGHT));
            let listings = futures::future::try_join_all(next.iter().map(|folder| self.entries(folder))).await?;
            for (path, status) in listings.into_iter().flatten() {
                if status.isdir { folders.push(path) } else { files.push(describe(path, &status)) }
            }
        }
        Ok(files)
    }

    async fn delete(&self, file: &Path) -> StoreResult<()> {
        Ok(self.remove(file, false).await.map(drop)?)
    }

    async fn delete_all(&self, files: Vec<Path>) -> StoreResult<()> {
        for files in files.chunks(REQUESTS_IN_FLIGHT) {
            futures::future::try_join_all(files.iter().map(|file| self.delete(file))).await?;
        }
        Ok(())
    }

    async fn delete_folder(&self, folder: &Path) -> StoreResult<()> {
        Ok(self.remove(folder, true).await.map(drop)?)
    }

    async fn delete_folder_atomically(&self, folder: &Path) -> StoreResult<bool> {
        self.delete_folder(folder).await.map(|()| true)
    }

    async fn delete_folder_if_empty(&self, folder: &Path) -> StoreResult<()> {
        let entries = self.entries(folder).await?;
        if entries.iter().any(|(_, status)| !status.isdir) {
            return Ok(());
        }
        for (inner, _) in &entries {
            self.delete_folder_if_empty(inner).await?;
        }
        match self.remove(folder, false).await {
            Err(cause) if cause.kind() != io::ErrorKind::DirectoryNotEmpty => Err(cause.into()),
            _ => Ok(()),
        }
    }

    async fn create_folder(&self, folder: &Path) -> StoreResult<()> {
        let path = absolute(folder);
        Ok(retrying(|| self.client.mkdirs(&path, 0o777 & !self.umask, true)).await?)
    }

    async fn is_missing_folder(&self, folder: &Path) -> StoreResult<bool> {
        let path = absolute(folder);
        match retrying(|| self.client.get_file_info(&path)).await {
            Err(cause) if cause.kind() == io::ErrorKind::NotFound => Ok(true),
            found => Ok(!found?.isdir),
        }
    }

    async fn rename_folder(&self, from: &Path, to: &Path) -> StoreResult<()> {
        self.delete_folder_if_empty(to).await?;
        Ok(within(REQUEST_TIMEOUT, self.client.rename(&absolute(from), &absolute(to), false)).await.map_err(to_io)?)
    }
}

fn absolute(path: &Path) -> String {
    format!("/{path}")
}

fn describe(location: Path, status: &FileStatus) -> ObjectMeta {
    ObjectMeta {
        location,
        last_modified: DateTime::from_timestamp_millis(status.modification_time as i64).unwrap_or_default(),
        size: status.length as u64,
        e_tag: Some(format!("{:x}-{:x}", status.modification_time, status.length)),
        version: None,
    }
}

/// The client has no time limit of its own.
async fn within<T>(limit: Duration, request: impl Future<Output = hdfs_native::Result<T>>) -> hdfs_native::Result<T> {
    tokio::time::timeout(limit, request).await.map_err(|_| io::Error::from(io::ErrorKind::TimedOut))?
}

/// Repeats a request through a failover. The client asks each name node only once.
async fn retrying<T, F: Future<Output = hdfs_native::Result<T>>>(request: impl Fn() -> F) -> io::Result<T> {
    let start = Instant::now();
    let mut wait = Duration::from_millis(100);
    loop {
        match within(REQUEST_TIMEOUT, request()).await {
            Err(cause) if is_outage(&cause) && start.elapsed() < FAILOVER_TIME => tokio::time::sleep(wait).await,
            outcome => return outcome.map_err(to_io),
        }
        wait = (wait * 2).min(Duration::from_secs(2));
    }
}

/// Returns the simple name of the Java exception that a name node has answered with.
fn exception(cause: &HdfsError) -> Option<&str> {
    match cause {
        HdfsError::RPCError(class, _) | HdfsError::FatalRPCError(class, _) => class.rsplit('.').next(),
        _ => None,
    }
}

fn is_outage(cause: &HdfsError) -> bool {
    matches!(cause, HdfsError::IOError(_))
        || matches!(exception(cause), Some("StandbyException" | "RetriableException"))
}

fn to_io(cause: HdfsError) -> io::Error {
    let kind = match (&cause, exception(&cause)) {
        (HdfsError::FileNotFound(_), _) | (_, Some("FileNotFoundException")) => io::ErrorKind::NotFound,
        (HdfsError::AlreadyExists(_), _) => io::ErrorKind::AlreadyExists,
        (_, Some("PathIsNotEmptyDirectoryException")) => io::ErrorKind::DirectoryNotEmpty,
        (_, Some("ParentNotDirectoryException")) => io::ErrorKind::NotADirectory,
        (_, Some("DSQuotaExceededException" | "NSQuotaExceededException")) => io::ErrorKind::QuotaExceeded,
        _ => io::ErrorKind::Other,
    };
    // The lines after the first are the name node's stack trace.
    io::Error::new(kind, cause.to_string().lines().next().unwrap_or_default())
}
