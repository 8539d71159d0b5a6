//! The backend for any `ObjectStore`: a cloud's, or one that the caller has passed in.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::{Path, PathPart};
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use super::backend::{Backend, Capabilities, FolderEntry, IfExists, StoreResult};

#[derive(Debug)]
pub(super) struct ObjectBackend {
    pub client: Arc<dyn ObjectStore>,
    /// For a store that has no conditions: a client whose plain put refuses to replace a file.
    pub creating_client: Option<Arc<dyn ObjectStore>>,
    pub markers: Option<Box<dyn FolderMarkers>>,
}

/// Deletes what keeps an empty folder listed, in a store where other tools leave such things.
#[async_trait]
pub(super) trait FolderMarkers: std::fmt::Debug + Send + Sync {
    async fn delete(&self, folder: &Path) -> object_store::Result<()>;
}

impl ObjectBackend {
    pub(super) fn new(client: Arc<dyn ObjectStore>) -> Self {
        Self { client, creating_client: None, markers: None }
    }

    /// Deletes the markers of the folder and those below it, from the inside out. Returns whether it held no file.
    async fn delete_markers(&self, markers: &dyn FolderMarkers, folder: &Path) -> StoreResult<bool> {
        for (name, entry) in self.list(folder).await? {
            let (FolderEntry::Folder, Ok(name)) = (entry, PathPart::parse(&name)) else { return Ok(false) };
            if !Box::pin(self.delete_markers(markers, &folder.clone().join(name))).await? {
                return Ok(false);
            }
        }
        markers.delete(folder).await?;
        Ok(true)
    }
}

#[async_trait]
impl Backend for ObjectBackend {
    fn capabilities(&self) -> Capabilities {
        Capabilities {
            atomic_create: false,
            atomic_rename: false,
            real_folders: false,
            definite_answers: false,
            low_latency: false,
        }
    }

    fn client(&self) -> &Arc<dyn ObjectStore> {
        &self.client
    }

    async fn read(&self, file: &Path, max_bytes: u64) -> StoreResult<(Bytes, ObjectMeta)> {
        let found = self.client.get(file).await?;
        let meta = found.meta.clone();
        let bytes = if meta.size <= max_bytes { found.bytes().await? } else { Bytes::new() };
        Ok((bytes, meta))
    }

    async fn head(&self, file: &Path) -> StoreResult<ObjectMeta> {
        Ok(self.client.head(file).await?)
    }

    async fn put(&self, file: &Path, bytes: Bytes, if_exists: IfExists) -> StoreResult<()> {
        let (client, mode) = match (if_exists, &self.creating_client) {
            (IfExists::Replace, _) => (&self.client, PutMode::Overwrite),
            (IfExists::Fail, None) => (&self.client, PutMode::Create),
            (IfExists::Fail, Some(creating)) => (creating, PutMode::Overwrite),
        };
        client.put_opts(file, bytes.into(), mode.into()).await?;
        Ok(())
    }

    /// A store that cannot compare versions replaces the file in any case.
    async fn replace(&self, file: &Path, _old: Bytes, version: UpdateVersion, new: Bytes) -> StoreResult<bool> {
        let mode = if version.e_tag.is_some() { PutMode::Update(version) } else { PutMode::Overwrite };
        let mut put = self.client.put_opts(file, new.clone().into(), mode.into()).await;
        if matches!(put, Err(Error::NotImplemented { .. })) {
            put = self.client.put(file, new.into()).await;
        }
        match put {
            Ok(_) => Ok(true),
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(cause.into()),
        }
    }

    async fn list(&self, folder: &Path) -> StoreResult<Vec<(String, FolderEntry)>> {
        let listed = self.client.list_with_delimiter(Some(folder)).await?;
        let name = |path: &Path| path.filename().unwrap_or_default().to_owned();
        let folders = listed.common_prefixes.iter().map(|folder| (name(folder), FolderEntry::Folder));
        // Some tools mark a folder with an object that has the folder's own path.
        let files = listed.objects.into_iter().filter(|meta| meta.location != *folder);
        let files = files.map(|meta| (name(&meta.location), FolderEntry::File(Some(meta))));
        Ok(folders.chain(files).collect())
    }

    async fn list_recursively(&self, folder: &Path) -> StoreResult<Vec<ObjectMeta>> {
        Ok(self.client.list(Some(folder)).try_collect().await?)
    }

    async fn delete(&self, file: &Path) -> StoreResult<()> {
        Ok(self.client.delete(file).await?)
    }

    async fn delete_all(&self, files: Vec<Path>) -> StoreResult<()> {
        if files.is_empty() {
            return Ok(());
        }
        let mut deleted = self.client.delete_stream(stream::iter(files).map(Ok).boxed());
        while let Some(outcome) = deleted.next().await {
            match outcome {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }

    async fn delete_folder(&self, folder: &Path) -> StoreResult<()> {
        let files = self.list_recursively(folder).await?;
        self.delete_all(files.into_iter().map(|file| file.location).collect()).await?;
        self.delete_folder_if_empty(folder).await
    }

    async fn delete_folder_if_empty(&self, folder: &Path) -> StoreResult<()> {
        match &self.markers {
            Some(markers) => self.delete_markers(&**markers, folder).await.map(drop),
            None => Ok(()),
        }
    }
}
