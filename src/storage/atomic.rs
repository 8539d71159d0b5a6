//! Implements the conditional writes on which commits and publications rest: create if absent, and replace if
//! unchanged.

use bytes::Bytes;
use object_store::UpdateVersion;

use super::backend::IfExists;
use super::failure::if_found;
use super::location::Location;
use super::operations::{BUSY_WAITS, MAX_FILE_BYTES};
use crate::error::{ErrorKind, Result, bail};
use crate::tasks::on_heap;

const MAX_FAILURES: usize = 3;

/// A file's content at one moment.
pub(crate) struct VersionedBytes {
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
        let bytes = bytes.into();
        let mut busy_waits = BUSY_WAITS.into_iter();
        let mut failures = Vec::new();
        let mut is_absent = false;
        while failures.len() < MAX_FAILURES {
            let put = self.put_if_absent(bytes.clone()).await;
            match &put {
                Ok(true) => return put,
                Ok(false) if self.capabilities().definite_answers && failures.is_empty() => return put,
                Err(error) if error.kind() == ErrorKind::Unsupported => return put,
                _ => {}
            }
            let found = self.has_content(&bytes).await;
            is_absent = matches!(found, Ok(None));
            match (put, found) {
                (_, Ok(Some(is_ours))) => return Ok(is_ours),
                (_, Err(error)) | (Err(error), _) => failures.push(error),
                // The file is "there" and yet absent: a request is in flight, which may be an earlier one of ours.
                (Ok(_), Ok(None)) => match busy_waits.next() {
                    Some(wait) => tokio::time::sleep(wait).await,
                    None => bail!(InDoubt, "cannot write {self}: the store keeps saying that it is being written"),
                },
            }
        }
        match failures.pop() {
            // A request to a store can still arrive after it has timed out.
            Some(failure) if is_absent && self.capabilities().definite_answers => Err(failure),
            Some(failure) => bail!(InDoubt, source: failure, "{failure}"),
            None => bail!(InDoubt, "cannot write {self}"),
        }
    }

    /// Returns whether the file durably holds these bytes, or `None` if it does not exist.
    async fn has_content(&self, bytes: &Bytes) -> Result<Option<bool>> {
        let is_same = self.read_if_exists().await?.map(|found| found == bytes);
        if is_same == Some(true) {
            self.sync().await?;
        }
        Ok(is_same)
    }

    /// Some stores accept the condition and ignore it, so it is tried once, on a file in this folder.
    pub(crate) async fn check_conditional_put(&self) -> Result<()> {
        if self.capabilities().atomic_create {
            return Ok(());
        }
        let probe = || async {
            let file = self.child(&format!(".probe-{}.tmp", uuid::Uuid::new_v4()))?;
            // A refusal of the first put is the store being busy, and proves nothing.
            if !file.put_if_absent(Bytes::new()).await? {
                file.write(Bytes::new()).await?;
            }
            let mut overwrote = file.put_if_absent(Bytes::new()).await;
            // A drop or an orphan removal may have deleted the file in between.
            if matches!(overwrote, Ok(true)) {
                overwrote = file.put_if_absent(Bytes::new()).await;
            }
            if let Err(cause) = file.delete().await {
                log::debug!("an empty file stays: {cause}");
            }
            if overwrote? { Err(self.lacks_conditional_put()) } else { Ok(()) }
        };
        on_heap(|| self.store.has_conditional_put.get_or_try_init(probe)).await.copied()
    }

    async fn put_if_absent(&self, bytes: Bytes) -> Result<bool> {
        match self.put(bytes, IfExists::Fail).await {
            Err(error) if error.kind() == ErrorKind::AlreadyExists => Ok(false),
            other => other.map(|()| true),
        }
    }

    /// Reads the file for [`Self::replace_if_unchanged`]. Returns `None` if it does not exist.
    pub(crate) async fn read_versioned(&self) -> Result<Option<VersionedBytes>> {
        let Some((bytes, meta)) = if_found(self.read_with_meta(MAX_FILE_BYTES).await)? else { return Ok(None) };
        Ok(Some(VersionedBytes { bytes, version: UpdateVersion { e_tag: meta.e_tag, version: meta.version } }))
    }

    /// Writes the file if it is still as it was read, and returns whether it was. A store that cannot
    /// compare versions replaces it in any case.
    pub(crate) async fn replace_if_unchanged(
        &self,
        old: Option<VersionedBytes>,
        bytes: impl Into<Bytes>,
    ) -> Result<bool> {
        let bytes = bytes.into();
        let Some(old) = old else { return self.create(bytes).await };
        let replaced = self.backend().replace(&self.path, old.bytes, old.version, bytes).await;
        replaced.map_err(|cause| self.failure("write", cause))
    }
}
