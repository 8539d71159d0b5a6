//! Runs futures with bounded concurrency, for the whole crate. A task is cancelled when its caller is dropped.

use std::pin::Pin;
use std::sync::LazyLock;

use datafusion::common::runtime::SpawnedTask;
use futures::future::BoxFuture;
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};

use crate::error::{Result, error};

/// How many storage requests one operation keeps in flight.
pub(crate) const REQUESTS_IN_FLIGHT: usize = 16;

/// Awaits futures concurrently on the calling task. Results keep their order.
pub(crate) fn concurrently<T: Send, F: Future<Output = Result<T>> + Send>(
    futures: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>>> + Send {
    // Collected first, because a closure held across an await defeats the compiler's `Send` check.
    stream::iter(futures.into_iter().collect::<Vec<_>>()).buffered(REQUESTS_IN_FLIGHT).try_collect()
}

/// Runs at most `limit` futures at a time, each on a task of its own. Results keep their order.
pub(crate) fn in_parallel<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    limit: usize,
    futures: impl IntoIterator<Item = F>,
) -> impl Future<Output = Result<Vec<T>>> + Send {
    let futures: Vec<_> = futures
        .into_iter()
        .enumerate()
        .map(|(index, future)| async move { Ok((index, spawn(future).await?)) })
        .collect();
    async move {
        let mut results: Vec<(usize, T)> = stream::iter(futures)
            .buffer_unordered(limit.max(1))
            .try_collect::<Vec<_>>()
            .await
            .map_err(|error: crate::Error| error)?;
        results.sort_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    }
}

/// Starts a future on its own task, which is cancelled when the returned future is dropped.
pub(crate) fn spawn<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    future: F,
) -> impl Future<Output = Result<T>> + Send + use<T, F> {
    let task = SpawnedTask::spawn(future);
    async move { task.await.map_err(|cause| error!(Engine, source: cause, "a task failed: {cause}"))? }
}

/// Runs blocking work off the runtime's workers.
pub(crate) async fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T> {
    SpawnedTask::spawn_blocking(work).await.map_err(|cause| error!(Engine, source: cause, "a task failed: {cause}"))
}

/// Builds a large future outside its caller's stack frame. A debug build gives every future that a
/// function makes a place of its own there, which can overflow a runtime's 2 MiB threads.
pub(crate) fn on_heap<F: Future>(make: impl FnOnce() -> F) -> Pin<Box<F>> {
    Box::pin(make())
}

pub(crate) fn cores() -> usize {
    // Finding it out reads several files.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Computes a stream's next item on another task while the caller works on the current one.
pub(crate) fn read_ahead<T: Send + 'static>(input: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
    let start =
        |mut input: BoxStream<'static, Result<T>>| spawn(async move { Ok((input.try_next().await?, input)) }).boxed();
    let step = move |pending: BoxFuture<'static, Result<(Option<T>, _)>>| async move {
        let (item, input) = pending.await?;
        Ok(item.map(|item| (item, start(input))))
    };
    stream::try_unfold(start(input), step).boxed()
}
