//! The backend for any `ObjectStore`: a cloud's, or one that the caller has passed in.

use std::sync::Arc;

use async_trait::async_trait;
use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{Error, ObjectMeta, ObjectStore, ObjectStoreExt, PutMode, UpdateVersion};

use super::backend::{Backend, Capabilities, FolderEntry, IfExists, StoreResult};

#[derive(Debug)]
pub(super) struct ObjectBackend(pub Arc<dyn ObjectStore>);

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
        &self.0
    }

    async fn read(&self, file: &Path, max_bytes: u64) -> StoreResult<(Bytes, ObjectMeta)> {
        let found = self.0.get(file).await?;
        let meta = found.meta.clone();
        let bytes = if meta.size <= max_bytes { found.bytes().await? } else { Bytes::new() };
        Ok((bytes, meta))
    }

    async fn head(&self, file: &Path) -> StoreResult<ObjectMeta> {
        Ok(self.0.head(file).await?)
    }

    async fn put(&self, file: &Path, bytes: Bytes, if_exists: IfExists) -> StoreResult<()> {
        let mode = match if_exists {
            IfExists::Replace => PutMode::Overwrite,
            IfExists::Fail => PutMode::Create,
        };
        self.0.put_opts(file, bytes.into(), mode.into()).await?;
        Ok(())
    }

    /// A store that cannot compare versions replaces the file in any case.
    async fn replace(&self, file: &Path, _old: Bytes, version: UpdateVersion, new: Bytes) -> StoreResult<bool> {
        let mode = if version.e_tag.is_some() { PutMode::Update(version) } else { PutMode::Overwrite };
        let mut put = self.0.put_opts(file, new.clone().into(), mode.into()).await;
        if matches!(put, Err(Error::NotImplemented { .. })) {
            put = self.0.put(file, new.into()).await;
        }
        match put {
            Ok(_) => Ok(true),
            Err(Error::Precondition { .. } | Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(cause.into()),
        }
    }

    async fn list(&self, folder: &Path) -> StoreResult<Vec<(String, FolderEntry)>> {
        let listed = self.0.list_with_delimiter(Some(folder)).await?;
        let name = |path: &Path| path.filename().unwrap_or_default().to_owned();
        let folders = listed.common_prefixes.iter().map(|folder| (name(folder), FolderEntry::Folder));
        // Some tools mark a folder with an object that has the folder's own path.
        let files = listed.objects.into_iter().filter(|meta| meta.location != *folder);
        let files = files.map(|meta| (name(&meta.location), FolderEntry::File(Some(meta))));
        Ok(folders.chain(files).collect())
    }

    async fn list_recursively(&self, folder: &Path) -> StoreResult<Vec<ObjectMeta>> {
        Ok(self.0.list(Some(folder)).try_collect().await?)
    }

    async fn delete(&self, file: &Path) -> StoreResult<()> {
        Ok(self.0.delete(file).await?)
    }

    async fn delete_all(&self, files: Vec<Path>) -> StoreResult<()> {
        if files.is_empty() {
            return Ok(());
        }
        let mut deleted = self.0.delete_stream(stream::iter(files).map(Ok).boxed());
        while let Some(outcome) = deleted.next().await {
            match outcome {
                Ok(_) | Err(Error::NotFound { .. }) => {}
                Err(cause) => return Err(cause.into()),
            }
        }
        Ok(())
    }
}
