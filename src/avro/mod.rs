//! Avro container files, decoded straight into the caller's types.
//!
//! Manifests are read by field name under the writer's schema, and written under schema text that
//! the caller spells out, because Iceberg readers depend on its custom attributes.

mod codec;
mod container;
mod decode;
mod encode;
mod schema;

pub(crate) use codec::Codec;
pub(crate) use container::{Block, Container, Records};
pub(crate) use decode::Value;
pub(crate) use encode::{ContainerWriter, Encoder};

const MAGIC: &[u8; 4] = b"Obj\x01";

/// Why bytes could not be decoded. The caller adds which file they came from.
pub(crate) type Decoded<T> = Result<T, String>;
