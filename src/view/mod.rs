//! The Iceberg-shaped view that every read goes through: a schema, a partition spec, and data files
//! that each have bounds and at most one deletion vector.
//!
//! The scan executes a view, and the publisher writes one down.

mod bounds;
mod build;
mod delta;
mod model;
mod needs_merge;
mod published;
mod selection;
mod state;
mod vectors;

pub(crate) use bounds::ColumnBounds;
pub(crate) use build::{Levels, PartitionFilter};
pub(crate) use delta::{BucketId, by_bucket};
pub(crate) use model::{Bucket, Overlap, View, ViewFile};
pub(crate) use needs_merge::needs_no_merge;
pub(crate) use published::PublishedVersion;
pub(crate) use selection::Selection;
pub use state::Version;
pub(crate) use state::{TableState, with_current_options};
