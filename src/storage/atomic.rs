//! Writes that depend on what a file holds, on which commits and publications rest.

use bytes::Bytes;
use object_store::{ObjectStoreExt, PutMode, UpdateVersion};

use super::{Location, if_found, local};
use crate::error::{ErrorKind, Result, bail};
use crate::tasks::on_heap;

const ATTEMPTS: usize = 3;

/// A file's content at one moment.
pub(crate) struct Seen {
    pub bytes: Bytes,
    version: UpdateVersion,
}

impl Location {
    /// Creates the file atomically and durably, unless it exists. Returns whether it did.
    ///
    /// A request can take effect and still fail, or be repeated by the store's client. Then the content
    /// tells: the same one counts as created. Only after [`ErrorKind::InDoubt`] may the file be there.
    pub(crate) async fn create(&self, bytes: impl Into<Bytes>) -> Result<bool> {
        if let Some(folder) = self.parent() {
            folder.check_conditional_put().await?;
        }
        let (bytes, mut failure, mut is_absent) = (bytes.into(), None, false);
        for _ in 0..ATTEMPTS {
            match self.put_if_absent(bytes.clone()).await {
                Ok(created) if created || (self.store.is_local && failure.is_none()) => return Ok(created),
                Ok(_) => {}
                Err(error) if error.kind() == ErrorKind::Unsupported => return Err(error),
                Err(error) => failure = Some(error),
            }
            let found = async {
                let is_ours = self.read_if_exists().await?.map(|found| found == bytes);
                if is_ours == Some(true) { self.sync().await.map(|()| is_ours) } else { Ok(is_ours) }
            };
            match found.await {
                Ok(Some(is_ours)) => return Ok(is_ours),
                Ok(None) if failure.is_none() => return Ok(false),
                Ok(None) => is_absent = true,
                Err(error) => (failure, is_absent) = (Some(error), false),
            }
        }
        match failure {
            // A request to a store can still arrive after it has timed out.
            Some(failure) if is_absent && self.store.is_local => Err(failure),
            failure => bail!(InDoubt, "{}", failure.map(|error| error.to_string()).unwrap_or_default()),
        }
    }

    /// Some stores accept the condition and ignore it, so it is tried once, on a file in this folder.
    pub(crate) async fn check_conditional_put(&self) -> Result<()> {
        if self.store.is_local {
            return Ok(());
        }
        let probe = || async {
            let file = self.child(&format!(".probe-{}.tmp", uuid::Uuid::new_v4()))?;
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

    /// Reads the file for [`Self::replace`]. `None` if it does not exist.
    pub(crate) async fn see(&self) -> Result<Option<Seen>> {
        let read = self.read_with_meta(super::MOST_FILE_BYTES).await;
        Ok(if_found(read)?
            .map(|(bytes, meta)| Seen { bytes, version: UpdateVersion { e_tag: meta.e_tag, version: meta.version } }))
    }

    /// Writes the file if it is still as it was seen, and returns whether it was. A store that cannot
    /// compare versions replaces it in any case.
    pub(crate) async fn replace(&self, seen: Option<Seen>, bytes: impl Into<Bytes>) -> Result<bool> {
        let bytes = bytes.into();
        let Some(seen) = seen else { return self.create(bytes).await };
        if self.store.is_local {
            return self.locally("write", move |path| local::replace(path, &seen.bytes, &bytes)).await;
        }
        let can_compare = seen.version.e_tag.is_some();
        let mode = if can_compare { PutMode::Update(seen.version) } else { PutMode::Overwrite };
        let mut put = self.client().put_opts(&self.path, bytes.clone().into(), mode.into()).await;
        if matches!(put, Err(object_store::Error::NotImplemented { .. })) {
            put = self.client().put(&self.path, bytes.into()).await;
        }
        match put {
            Ok(_) => Ok(true),
            Err(object_store::Error::Precondition { .. } | object_store::Error::AlreadyExists { .. }) => Ok(false),
            Err(cause) => Err(self.failure("write", cause)),
        }
    }
}
