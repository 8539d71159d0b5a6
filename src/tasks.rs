//! Runs futures with bounded concurrency, for the whole crate. A task is cancelled when its caller is dropped,
//! though blocking work that has begun runs to its end.
//!
//! Each function boxes its work and hands it to one that is not generic. Otherwise the schedulers of `tokio` and
//! `futures` would be compiled again for every caller.

use std::any::Any;
use std::cell::Cell;
use std::panic::{AssertUnwindSafe, resume_unwind};
use std::sync::LazyLock;

use datafusion::common::runtime::SpawnedTask;
use futures::future::{BoxFuture, join_all};
use futures::stream::BoxStream;
use futures::{FutureExt, StreamExt, TryStreamExt, stream};
use tokio::runtime::Handle;

use crate::error::{Result, error};

/// How many storage requests one operation keeps in flight.
pub(crate) const REQUESTS_IN_FLIGHT: usize = 16;

const READS_PER_SHARE: usize = 32;

type AnyValue = Box<dyn Any + Send>;

/// Awaits futures concurrently on the calling task. Results keep their order, and so do errors.
pub(crate) fn concurrently<'a, T: Send + 'static, F: Future<Output = Result<T>> + Send + 'a>(
    futures: impl IntoIterator<Item = F>,
) -> BoxFuture<'a, Result<Vec<T>>> {
    let mut erased = Vec::new();
    for future in futures {
        erased.push(erase(future));
    }
    restore_all(run_concurrently(erased))
}

fn run_concurrently(futures: Vec<BoxFuture<'_, Result<AnyValue>>>) -> BoxFuture<'_, Result<Vec<AnyValue>>> {
    stream::iter(futures).buffered(REQUESTS_IN_FLIGHT).try_collect().boxed()
}

/// Runs at most `limit` futures at a time, each on a task of its own. Results keep their order.
pub(crate) fn in_parallel<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    limit: usize,
    futures: impl IntoIterator<Item = F>,
) -> BoxFuture<'static, Result<Vec<T>>> {
    let mut erased = Vec::new();
    for future in futures {
        erased.push(erase(future));
    }
    restore_all(run_in_parallel(limit, erased))
}

fn run_in_parallel(
    limit: usize,
    futures: Vec<BoxFuture<'static, Result<AnyValue>>>,
) -> BoxFuture<'static, Result<Vec<AnyValue>>> {
    let numbered = |(index, future)| async move { Result::<_>::Ok((index, spawn_erased(future).await?)) };
    let futures: Vec<_> = futures.into_iter().enumerate().map(numbered).collect();
    Box::pin(async move {
        let mut results: Vec<(usize, _)> = stream::iter(futures).buffer_unordered(limit.max(1)).try_collect().await?;
        results.sort_unstable_by_key(|(index, _)| *index);
        Ok(results.into_iter().map(|(_, result)| result).collect())
    })
}

/// Starts a future on its own task, which is cancelled when the returned future is dropped.
pub(crate) fn spawn<T: Send + 'static>(
    future: impl Future<Output = Result<T>> + Send + 'static,
) -> BoxFuture<'static, Result<T>> {
    restore(spawn_erased(erase(future)))
}

fn spawn_erased(future: BoxFuture<'static, Result<AnyValue>>) -> BoxFuture<'static, Result<AnyValue>> {
    let task = SpawnedTask::spawn(future);
    Box::pin(async move { task.await.map_err(task_failure)? })
}

/// Runs blocking work off the runtime's workers. It starts when the future is first polled.
pub(crate) fn blocking<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> BoxFuture<'static, Result<T>> {
    restore(run_blocking(Box::new(move || Box::new(work()))))
}

fn run_blocking(work: Box<dyn FnOnce() -> AnyValue + Send>) -> BoxFuture<'static, Result<AnyValue>> {
    Box::pin(async move {
        if is_on_blocking_thread() { Ok(work()) } else { SpawnedTask::spawn_blocking(work).await.map_err(task_failure) }
    })
}

thread_local! {
    /// Whether this thread is running a share of [`read_many`].
    static MAY_BLOCK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn is_on_blocking_thread() -> bool {
    MAY_BLOCK.get()
}

/// Streams the results of many small reads, in their order. A local file is read in less time than it takes to wake
/// another thread, so there each thread that may block runs a whole share of them.
pub(crate) fn read_many<T: Send + 'static, F: Future<Output = Result<T>> + Send + 'static>(
    are_local: bool,
    reads: impl IntoIterator<Item = F, IntoIter: Send + 'static>,
) -> BoxStream<'static, Result<T>> {
    let reads = stream::iter(reads).map(erase).boxed();
    let results =
        if are_local { read_in_shares(reads) } else { reads.map(spawn_erased).buffered(REQUESTS_IN_FLIGHT).boxed() };
    results.map(|value| downcast(value?)).boxed()
}

fn read_in_shares(
    reads: BoxStream<'static, BoxFuture<'static, Result<AnyValue>>>,
) -> BoxStream<'static, Result<AnyValue>> {
    let read_share = |share: Vec<BoxFuture<'static, Result<AnyValue>>>| {
        blocking(move || {
            MAY_BLOCK.set(true);
            let results = Handle::current().block_on(AssertUnwindSafe(join_all(share)).catch_unwind());
            MAY_BLOCK.set(false);
            results.unwrap_or_else(|panic| resume_unwind(panic))
        })
    };
    let shares = reads.chunks(READS_PER_SHARE).map(read_share).buffered(REQUESTS_IN_FLIGHT);
    shares.map_ok(stream::iter).try_flatten().boxed()
}

fn task_failure(cause: tokio::task::JoinError) -> crate::Error {
    error!(Engine, source: cause, "a task failed: {cause}")
}

fn erase<'a, T: Send + 'static>(
    future: impl Future<Output = Result<T>> + Send + 'a,
) -> BoxFuture<'a, Result<AnyValue>> {
    // Combinators, because an async block would hold the future twice.
    Box::pin(future.map(|result| result.map(|value| Box::new(value) as AnyValue)))
}

fn downcast<T: 'static>(value: AnyValue) -> Result<T> {
    value.downcast().map(|value| *value).map_err(|_| error!(Engine, "a task has returned a value of another type"))
}

fn restore<T: 'static>(future: BoxFuture<'static, Result<AnyValue>>) -> BoxFuture<'static, Result<T>> {
    Box::pin(async move { downcast(future.await?) })
}

fn restore_all<T: 'static>(future: BoxFuture<'_, Result<Vec<AnyValue>>>) -> BoxFuture<'_, Result<Vec<T>>> {
    Box::pin(async move {
        let erased = future.await?;
        let mut values = Vec::with_capacity(erased.len());
        for value in erased {
            values.push(downcast(value)?);
        }
        Ok(values)
    })
}

/// Builds a large future outside its caller's stack frame. A debug build gives every future that a
/// function makes a place of its own there, which can overflow a runtime's 2 MiB threads.
pub(crate) fn on_heap<'a, F: Future + Send + 'a>(make: impl FnOnce() -> F) -> BoxFuture<'a, F::Output> {
    Box::pin(make())
}

pub(crate) fn cores() -> usize {
    // Finding it out reads several files.
    static CORES: LazyLock<usize> = LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// Computes a stream's next item on another task while the caller works on the current one.
pub(crate) fn read_ahead<T: Send + 'static>(input: BoxStream<'static, Result<T>>) -> BoxStream<'static, Result<T>> {
    let start = |mut input: BoxStream<'static, Result<T>>| spawn(async move { Ok((input.try_next().await?, input)) });
    let step = move |pending: BoxFuture<'static, Result<(Option<T>, _)>>| async move {
        let (item, input) = pending.await?;
        Ok(item.map(|item| (item, start(input))))
    };
    stream::try_unfold(start(input), step).boxed()
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Callers pair results with snapshots by position, so a failure must come at its own place.
    #[tokio::test]
    async fn reads_before_a_failure_are_returned_in_order() {
        let failing = READS_PER_SHARE + 5;
        for are_local in [true, false] {
            let read = move |number| async move {
                if number == failing { Err(error!(Engine, "read {number} has failed")) } else { Ok(number) }
            };
            let results: Vec<_> = read_many(are_local, (0..3 * READS_PER_SHARE).map(read)).collect().await;
            let read_well: Vec<_> = results.iter().map_while(|result| result.as_ref().ok().copied()).collect();
            assert_eq!(read_well, Vec::from_iter(0..failing), "local: {are_local}");
        }
    }
}
