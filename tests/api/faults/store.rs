//! A store in memory in which the request with a chosen number goes wrong.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::Notify;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Fault {
    /// The request fails before it takes effect.
    Refusal,
    /// A put or a delete takes effect, and then fails.
    LostReply,
    /// A put or a delete takes effect, and nothing after it does.
    Death,
    /// From this put on, every put fails.
    FullDisk,
    /// A put or a delete never answers, and the statement is dropped.
    Cancellation,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Read,
    Put,
    Delete,
}

#[derive(Debug, Default)]
struct Plan {
    fault: Option<Fault>,
    /// How many requests that the fault could meet are let through first.
    passes: usize,
    has_struck: bool,
}

#[derive(Debug, Clone)]
pub struct FaultyStore {
    pub files: Arc<InMemory>,
    pub hung: Arc<Notify>,
    plan: Arc<Mutex<Plan>>,
}

impl FaultyStore {
    pub fn over(files: InMemory) -> Self {
        Self { files: Arc::new(files), hung: Arc::default(), plan: Arc::default() }
    }

    pub fn arm(&self, fault: Fault, number: usize) {
        *self.plan.lock() = Plan { fault: Some(fault), passes: number, has_struck: false };
    }

    pub fn has_struck(&self) -> bool {
        self.plan.lock().has_struck
    }

    fn next_fault(&self, kind: Kind) -> Option<Fault> {
        let mut plan = self.plan.lock();
        let fault = plan.fault?;
        let applies = match fault {
            Fault::Refusal => true,
            Fault::FullDisk => kind == Kind::Put,
            Fault::LostReply | Fault::Death | Fault::Cancellation => kind != Kind::Read,
        };
        if plan.has_struck {
            return (fault == Fault::Death || (fault == Fault::FullDisk && applies)).then_some(Fault::Refusal);
        }
        plan.has_struck = applies && plan.passes == 0;
        plan.passes -= usize::from(applies && !plan.has_struck);
        plan.has_struck.then_some(fault)
    }

    async fn request<T>(&self, kind: Kind, effect: impl Future<Output = Result<T>>) -> Result<T> {
        let failure = object_store::Error::Generic { store: "Faulty", source: "the request failed".into() };
        match self.next_fault(kind) {
            None => effect.await,
            Some(Fault::Refusal | Fault::FullDisk) => Err(failure),
            Some(Fault::LostReply | Fault::Death) => {
                let _ = effect.await;
                Err(failure)
            }
            Some(Fault::Cancellation) => {
                let _ = effect.await;
                self.hung.notify_one();
                std::future::pending().await
            }
        }
    }
}

#[async_trait]
impl ObjectStore for FaultyStore {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        self.request(Kind::Read, self.files.get_opts(location, options)).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        let (store, listed) = (self.clone(), self.files.list(prefix));
        stream::once(async move { store.request(Kind::Read, async { Ok(listed) }).await }).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request(Kind::Read, self.files.list_with_delimiter(prefix)).await
    }

    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        self.request(Kind::Put, self.files.put_opts(location, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.request(Kind::Put, self.files.put_multipart_opts(path, options)).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Path| {
            let store = store.clone();
            async move { store.request(Kind::Delete, store.files.delete(&path)).await.map(|()| path.clone()) }
        };
        locations.and_then(delete).boxed()
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.request(Kind::Put, self.files.copy_opts(from, to, options)).await
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}
