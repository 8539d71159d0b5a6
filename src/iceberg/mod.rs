//! The Iceberg format, as far as a published Paimon table uses it. `publish` writes it, and `view` reads it back.

pub(crate) mod encode;
pub(crate) mod entry;
mod manifest;
pub(crate) mod manifest_list;
pub(crate) mod metadata;
pub(crate) mod puffin;
pub(crate) mod schema;
pub(crate) mod values;
