//! An object store that notes its requests, and lets a test interfere with them.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion_paimon::OpenOptions;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::{
    CopyOptions, GetOptions, GetResult, ListResult, MultipartUpload, ObjectMeta, ObjectStore, PutMultipartOptions,
    PutOptions, PutPayload, PutResult, Result,
};
use parking_lot::Mutex;

/// The path of each request, in order.
#[derive(Debug, Default)]
pub struct Requests {
    pub reads: Vec<String>,
    pub listings: Vec<String>,
    pub writes: Vec<String>,
}

impl Requests {
    /// The different files read whose paths have this part.
    pub fn files(&self, part: &str) -> Vec<&str> {
        let mut files: Vec<_> = self.reads.iter().map(String::as_str).filter(|path| path.contains(part)).collect();
        files.sort_unstable();
        files.dedup();
        files
    }
}

/// Starts the name of the file that tests conditional put. Only an interference that names it meets it.
const PROBE: &str = "/.probe-";

type Hook = Box<dyn Fn(&str) -> Result<()> + Send + Sync>;

/// What becomes of a write.
pub enum Interference {
    Fail,
    /// It takes effect, and the answer is lost.
    FailAfterwards,
    /// Its condition is ignored.
    Overwrite,
    /// It waits for something else to happen first.
    Delay(BoxFuture<'static, ()>),
}

pub struct Recorder {
    files: LocalFileSystem,
    requests: Mutex<Requests>,
    before_read: Hook,
    interferences: Mutex<Vec<(String, Interference)>>,
}

impl Recorder {
    pub fn new() -> Arc<Self> {
        Self::before_each_read(|_| Ok(()))
    }

    /// An error from the hook fails the read.
    pub fn before_each_read(hook: impl Fn(&str) -> Result<()> + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self {
            files: LocalFileSystem::new(),
            requests: Mutex::default(),
            before_read: Box::new(hook),
            interferences: Mutex::default(),
        })
    }

    pub fn options(self: &Arc<Self>) -> OpenOptions {
        OpenOptions::new().with_object_store(Arc::clone(self) as _)
    }

    /// Applies once, to the next write whose path has this part.
    pub fn interfere(&self, part: &str, interference: Interference) {
        self.interferences.lock().push((part.to_owned(), interference));
    }

    /// How many interferences have not met their write yet.
    pub fn pending(&self) -> usize {
        self.interferences.lock().len()
    }

    /// The requests since the last call.
    pub fn take(&self) -> Requests {
        std::mem::take(&mut self.requests.lock())
    }

    fn note_listing(&self, prefix: Option<&Path>) {
        self.requests.lock().listings.push(format!("/{}", prefix.cloned().unwrap_or_default()));
    }
}

#[async_trait]
impl ObjectStore for Recorder {
    async fn get_opts(&self, location: &Path, options: GetOptions) -> Result<GetResult> {
        let path = format!("/{location}");
        (self.before_read)(&path)?;
        self.requests.lock().reads.push(path);
        self.files.get_opts(location, options).await
    }

    fn list(&self, prefix: Option<&Path>) -> BoxStream<'static, Result<ObjectMeta>> {
        self.note_listing(prefix);
        self.files.list(prefix)
    }

    async fn list_with_delimiter(&self, prefix: Option<&Path>) -> Result<ListResult> {
        self.note_listing(prefix);
        self.files.list_with_delimiter(prefix).await
    }

    async fn put_opts(&self, location: &Path, payload: PutPayload, options: PutOptions) -> Result<PutResult> {
        let path = format!("/{location}");
        let interference = self
            .interferences
            .lock()
            .extract_if(.., |(part, _)| path.contains(&**part) && part.contains(PROBE) == path.contains(PROBE))
            .next();
        self.requests.lock().writes.push(path);
        let ignores_condition = matches!(interference, Some((_, Interference::Overwrite)));
        let put =
            self.files.put_opts(location, payload, if ignores_condition { PutOptions::default() } else { options });
        let failure = object_store::Error::Generic { store: "Recorder", source: "the connection broke".into() };
        match interference.map(|(_, interference)| interference) {
            None | Some(Interference::Overwrite) => put.await,
            Some(Interference::Fail) => Err(failure),
            Some(Interference::FailAfterwards) => put.await.and(Err(failure)),
            Some(Interference::Delay(event)) => {
                event.await;
                put.await
            }
        }
    }

    async fn put_multipart_opts(&self, path: &Path, options: PutMultipartOptions) -> Result<Box<dyn MultipartUpload>> {
        self.files.put_multipart_opts(path, options).await
    }

    fn delete_stream(&self, locations: BoxStream<'static, Result<Path>>) -> BoxStream<'static, Result<Path>> {
        self.files.delete_stream(locations)
    }

    async fn copy_opts(&self, from: &Path, to: &Path, options: CopyOptions) -> Result<()> {
        self.files.copy_opts(from, to, options).await
    }
}

impl fmt::Display for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Recorder")
    }
}

impl fmt::Debug for Recorder {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
