//! Writes a table's views down as Iceberg metadata that points at Paimon's own files.
//!
//! ```text
//! settings, checks -> publisher: which snapshots are missing
//!                       for each: changes (what readers should see, against what they do)
//!                                 -> manifests, Puffin files, manifest list
//!                     -> vN.metadata.json -> version hint -> cleanup
//! ```

mod boxes;
mod changes;
mod checks;
mod cleanup;
mod entries;
mod head;
mod history;
mod manifests;
mod name_mapping;
mod publisher;
mod settings;
mod table_metadata;

pub(crate) use checks::{check_publishable, check_transition};
pub use publisher::Publication;
pub(crate) use publisher::{catch_up, publish, publish_commit, withdraw};
pub(crate) use settings::{Settings, hide_storage_from_java};
