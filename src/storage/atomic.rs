//! Writes that depend on what a file holds, on which commits and publications rest.

use std::time::Duration;

use bytes::Bytes;
use object_store::{ObjectStoreExt, PutMode, UpdateVersion};

use super::{Location, if_found, local};
use crate::error::{ErrorKind, Result, bail};
use crate::tasks::on_heap;

const ATTEMPTS: usize = 3;
/// How long to wait, each time, for another request to the same file to end. S3 answers 409 until then.
pub(super) const BUSY_WAITS: [Duration; 6] = {
    let millis = Duration::from_millis;
    [millis(20), millis(50), millis(100), millis(250), millis(500), millis(1000)]
};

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
        let bytes = bytes.into();
        let mut busy_waits = BUSY_WAITS.into_iter();
        let mut failures = Vec::new();
        let mut is_absent = false;
        while failures.len() < ATTEMPTS {
            let put = self.put_if_absent(bytes.clone()).await;
            match &put {
                Ok(true) => return put,
                Ok(false) if self.store.is_local && failures.is_empty() => return put,
                Err(error) if error.kind() == ErrorKind::Unsupported => return put,
                _ => {}
            }
            let found = self.holds(&bytes).await;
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
            Some(failure) if is_absent && self.store.is_local => Err(failure),
            failure => bail!(InDoubt, "{}", failure.map(|error| error.to_string()).unwrap_or_default()),
        }
    }

    /// Returns whether the file durably holds these bytes, or `None` if it does not exist.
    async fn holds(&self, bytes: &Bytes) -> Result<Option<bool>> {
        let is_same = self.read_if_exists().await?.map(|found| found == bytes);
        if is_same == Some(true) {
            self.sync().await?;
        }
        Ok(is_same)
    }

    /// Some stores accept the condition and ignore it, so it is tried once, on a file in this folder.
    pub(crate) async fn check_conditional_put(&self) -> Result<()> {
        if self.store.is_local {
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
