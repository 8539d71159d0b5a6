//! Holds everything that is derived from immutable files, such as manifests and views, in one size-bounded cache.

use std::any::{Any, TypeId};
use std::collections::HashMap;
use std::fmt;
use std::hash::{BuildHasher, Hash, RandomState};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock, Weak};

use futures::future::BoxFuture;
use parking_lot::Mutex;
use quick_cache::{DefaultHashBuilder, OptionsBuilder, Weighter, sync::DefaultLifecycle};

use crate::error::{Result, error};
use crate::tasks::is_on_blocking_thread;

pub(crate) const DEFAULT_CAPACITY: usize = 512 << 20;

/// A 128-bit keyed hash that stands in for a long key. It differs between processes.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Fingerprint(u64, u64);

impl Fingerprint {
    pub(crate) fn of(value: impl Hash) -> Self {
        static HASHERS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        Self(HASHERS[0].hash_one(&value), HASHERS[1].hash_one(&value))
    }
}

/// A value that knows roughly how many bytes it keeps alive.
pub(crate) trait Weigh: Any + Send + Sync {
    fn weight(&self) -> usize;
}

struct Exclusive<T> {
    value: Mutex<Option<T>>,
    weight: usize,
}

impl<T: Weigh> Weigh for Exclusive<T> {
    fn weight(&self) -> usize {
        self.weight
    }
}

type Key = (TypeId, Fingerprint);

#[derive(Clone)]
struct Entry {
    value: Arc<dyn Any + Send + Sync>,
    weight: usize,
    /// Whether it was used since [`Cache::drop_unused`] last ran. `None` for an entry that this never drops.
    is_used: Option<Arc<AtomicBool>>,
}

impl Entry {
    fn new<T: Weigh>(value: Arc<T>) -> Self {
        Self { weight: value.weight(), value, is_used: Some(Arc::new(true.into())) }
    }

    fn used<T: Weigh>(self) -> Option<Arc<T>> {
        self.is_used.inspect(|is_used| is_used.store(true, Ordering::Relaxed));
        self.value.downcast().ok()
    }
}

#[derive(Clone)]
struct ByWeight;

impl Weighter<Key, Entry> for ByWeight {
    fn weight(&self, _: &Key, entry: &Entry) -> u64 {
        (entry.weight + 128) as u64
    }
}

pub(crate) struct Cache {
    entries: quick_cache::sync::Cache<Key, Entry, ByWeight>,
    in_use: Mutex<HashMap<Key, Weak<dyn Any + Send + Sync>>>,
}

impl Cache {
    pub(crate) fn new(capacity: usize) -> Self {
        // One shard: a shard refuses an item that outweighs its own share of the capacity.
        let items = 10_000;
        let bytes = capacity as u64;
        let options = OptionsBuilder::new().shards(1).estimated_items_capacity(items).weight_capacity(bytes).build();
        let entries = match options {
            Ok(options) => quick_cache::sync::Cache::with_options(
                options,
                ByWeight,
                DefaultHashBuilder::default(),
                DefaultLifecycle::default(),
            ),
            Err(_) => quick_cache::sync::Cache::with_weighter(items, bytes, ByWeight),
        };
        Self { entries, in_use: Mutex::default() }
    }

    pub(crate) fn capacity(&self) -> u64 {
        self.entries.capacity()
    }

    pub(crate) fn get<T: Weigh>(&self, key: Fingerprint) -> Option<Arc<T>> {
        self.entries.get(&(TypeId::of::<T>(), key))?.used()
    }

    pub(crate) fn insert<T: Weigh>(&self, key: Fingerprint, value: Arc<T>) {
        self.entries.insert((TypeId::of::<T>(), key), Entry::new(value));
    }

    /// Drops what nobody has used since the last call. A job that only moves forward would otherwise fill the cache
    /// with its past. A writer's key indexes stay, since a new one replaces the old.
    pub(crate) fn drop_unused(&self) {
        self.entries.retain(|_, entry| entry.is_used.as_ref().is_none_or(|used| used.swap(false, Ordering::Relaxed)));
    }

    pub(crate) fn remove<T: Weigh>(&self, key: Fingerprint) {
        self.entries.remove(&(TypeId::of::<T>(), key));
    }

    /// Keeps a value that changes, until one caller takes it out again or it is evicted.
    pub(crate) fn put_exclusive<T: Weigh>(&self, key: Fingerprint, value: T) {
        let entry = Entry::new(Arc::new(Exclusive { weight: value.weight(), value: Mutex::new(Some(value)) }));
        self.entries.insert((TypeId::of::<Exclusive<T>>(), key), Entry { is_used: None, ..entry });
    }

    /// Takes out what [`Self::put_exclusive`] has kept.
    pub(crate) fn take<T: Weigh>(&self, key: Fingerprint) -> Option<T> {
        let (_, entry) = self.entries.remove(&(TypeId::of::<Exclusive<T>>(), key))?;
        entry.value.downcast_ref::<Exclusive<T>>()?.value.lock().take()
    }

    /// A value that all callers with one key share for as long as any of them holds it.
    pub(crate) fn shared<T: Any + Default + Send + Sync>(&self, key: Fingerprint) -> Arc<T> {
        let key = (TypeId::of::<T>(), key);
        let mut in_use = self.in_use.lock();
        in_use.retain(|_, value| value.strong_count() > 0);
        in_use.get(&key).and_then(|value| value.upgrade()?.downcast().ok()).unwrap_or_else(|| {
            let value = Arc::new(T::default());
            in_use.insert(key, Arc::downgrade(&value) as _);
            value
        })
    }

    /// Concurrent callers with one key share one load, except for those on a thread that may block.
    pub(crate) fn get_or_load<'a, T: Weigh>(
        &'a self,
        key: Fingerprint,
        load: impl Future<Output = Result<T>> + Send + 'a,
    ) -> BoxFuture<'a, Result<Arc<T>>> {
        // Unboxed, each load within a load would triple the future's size, and overflow a debug build's stack.
        self.get_or_load_boxed(key, Box::pin(load))
    }

    fn get_or_load_boxed<'a, T: Weigh>(
        &'a self,
        key: Fingerprint,
        load: BoxFuture<'a, Result<T>>,
    ) -> BoxFuture<'a, Result<Arc<T>>> {
        let entry = Box::pin(async move { Ok(Entry::new(Arc::new(load.await?))) });
        Box::pin(async move {
            let entry = self.get_or_insert((TypeId::of::<T>(), key), entry).await?;
            entry.used().ok_or_else(|| error!(Engine, "the cache holds a value of another type"))
        })
    }

    /// This is not generic, so that the cache's own machinery is compiled once.
    fn get_or_insert<'a>(&'a self, key: Key, entry: BoxFuture<'a, Result<Entry>>) -> BoxFuture<'a, Result<Entry>> {
        Box::pin(async move {
            if !is_on_blocking_thread() {
                return self.entries.get_or_insert_async(&key, entry).await;
            }
            // Another caller's load may need this very thread, so it is not waited for.
            match self.entries.get(&key) {
                Some(found) => Ok(found),
                None => entry.await.inspect(|loaded| self.entries.insert(key, loaded.clone())),
            }
        })
    }
}

impl fmt::Debug for Cache {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Cache({} of {} bytes)", self.entries.weight(), self.entries.capacity())
    }
}
