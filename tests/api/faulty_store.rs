//! A store in memory in which the request with a chosen number goes wrong.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::execution::object_store::ObjectStoreUrl;
use datafusion_paimon::{OpenOptions, PaimonSession};
use futures::stream::{self, BoxStream};
use futures::{StreamExt, TryStreamExt};
use object_store::memory::InMemory;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, ObjectStoreExt,
    PutMultipartOptions, PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;
use tokio::sync::{Notify, Semaphore};

use crate::support::{rows, session};

pub const WAREHOUSE: &str = "memory://bucket/lake";

/// A new process, which has cached nothing. Its catalog `ice` reads what is published.
pub async fn process(store: Arc<dyn ObjectStore>) -> PaimonSession {
    let session = session(WAREHOUSE, OpenOptions::new().with_object_store(Arc::clone(&store))).await;
    session.context().register_object_store(ObjectStoreUrl::parse("memory://bucket").unwrap().as_ref(), store);
    rows(&session, &format!("CREATE CATALOG ice WITH ('type' = 'iceberg', 'warehouse' = '{WAREHOUSE}/iceberg')")).await;
    session
}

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
    /// From this request on, all wait for [`FaultyStore::resume`].
    Pause,
    /// A put is answered as S3 does when another request to its file is under way: 409, which reads as "it exists".
    Busy,
    /// A put takes effect only at [`FaultyStore::resume`]. Until then its file is busy, also to the put's own retry.
    InFlight,
}

#[derive(Clone, Copy)]
enum Kind<'a> {
    Read,
    Put(&'a Path),
    Delete(&'a Path),
}

#[derive(Debug, Default)]
struct Plan {
    fault: Option<Fault>,
    /// How many requests that the fault could meet are let through first.
    passes: usize,
    has_struck: bool,
    requests: Vec<Option<Path>>,
    /// The last put until the fault struck.
    struck_put: Option<(Path, PutPayload, PutOptions)>,
}

#[derive(Debug, Clone)]
pub struct FaultyStore {
    pub files: Arc<InMemory>,
    pub hung: Arc<Notify>,
    plan: Arc<Mutex<Plan>>,
    /// It has no permits, and is closed to end a pause.
    gate: Arc<Semaphore>,
}

impl FaultyStore {
    pub fn over(files: InMemory) -> Self {
        Self::sharing(Arc::new(files))
    }

    pub fn sharing(files: Arc<InMemory>) -> Self {
        Self { files, hung: Arc::default(), plan: Arc::default(), gate: Arc::new(Semaphore::new(0)) }
    }

    pub fn arm(&self, fault: Fault, number: usize) {
        *self.plan.lock() = Plan { fault: Some(fault), passes: number, ..Plan::default() };
    }

    pub async fn resume(&self) {
        let in_flight = {
            let plan = self.plan.lock();
            if plan.fault == Some(Fault::InFlight) { plan.struck_put.clone() } else { None }
        };
        if let Some((path, payload, options)) = in_flight {
            let _ = self.files.put_opts(&path, payload, options).await;
        }
        self.gate.close();
    }

    /// The requests since it was armed. A put or a delete has its path.
    pub fn requests(&self) -> Vec<Option<Path>> {
        self.plan.lock().requests.clone()
    }

    pub fn has_struck(&self) -> bool {
        self.plan.lock().has_struck
    }

    fn next_fault(&self, kind: Kind) -> Option<Fault> {
        let mut plan = self.plan.lock();
        let fault = plan.fault?;
        let written = match kind {
            Kind::Read => None,
            Kind::Put(path) | Kind::Delete(path) => Some(path.clone()),
        };
        let applies = match fault {
            Fault::Refusal | Fault::Pause => true,
            Fault::FullDisk | Fault::Busy | Fault::InFlight => matches!(kind, Kind::Put(_)),
            Fault::LostReply | Fault::Death | Fault::Cancellation => written.is_some(),
        };
        let is_in_flight =
            plan.struck_put.as_ref().is_some_and(|put| Some(&put.0) == written.as_ref()) && !self.gate.is_closed();
        plan.requests.push(written);
        if plan.has_struck {
            return match fault {
                Fault::Pause => Some(fault),
                Fault::InFlight => is_in_flight.then_some(Fault::Busy),
                _ => (fault == Fault::Death || (fault == Fault::FullDisk && applies)).then_some(Fault::Refusal),
            };
        }
        plan.has_struck = applies && plan.passes == 0;
        plan.passes -= usize::from(applies && !plan.has_struck);
        plan.has_struck.then_some(fault)
    }

    async fn request<T>(&self, kind: Kind<'_>, effect: impl Future<Output = Result<T>>) -> Result<T> {
        let failure = object_store::Error::Generic { store: "Faulty", source: "the request failed".into() };
        let busy = object_store::Error::AlreadyExists { path: String::new(), source: "409 Conflict".into() };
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
            Some(Fault::Busy) => Err(busy),
            Some(Fault::InFlight) => {
                self.hung.notify_one();
                Err(busy)
            }
            Some(Fault::Pause) => {
                self.hung.notify_one();
                let _ = self.gate.acquire().await;
                effect.await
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
        let store = self.clone();
        let prefix = prefix.cloned();
        let list = async move { store.request(Kind::Read, async { Ok(store.files.list(prefix.as_ref())) }).await };
        stream::once(list).try_flatten().boxed()
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.request(Kind::Read, self.files.list_with_delimiter(prefix)).await
    }

    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        if !self.has_struck() {
            self.plan.lock().struck_put = Some((location.clone(), payload.clone(), options.clone()));
        }
        self.request(Kind::Put(location), self.files.put_opts(location, payload, options)).await
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.request(Kind::Put(path), self.files.put_multipart_opts(path, options)).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        let store = self.clone();
        let delete = move |path: Path| {
            let store = store.clone();
            async move { store.request(Kind::Delete(&path), store.files.delete(&path)).await.map(|()| path.clone()) }
        };
        locations.and_then(delete).boxed()
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.request(Kind::Put(to), self.files.copy_opts(from, to, options)).await
    }
}

impl fmt::Display for FaultyStore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("FaultyStore")
    }
}
