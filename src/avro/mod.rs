//! Avro container files, which hold the manifests of both Paimon and Iceberg.
//!
//! Records are written with `apache-avro`. They are read by our own decoder, straight into the caller's types and by
//! field name under the writer's schema, because planning a query is mostly decoding manifests.

mod codec;
mod container;
mod decode;
mod encode;
mod schema;
#[cfg(test)]
mod tests;

pub(crate) use codec::Codec;
pub(crate) use container::{Block, Container, Records};
pub(crate) use decode::{Value, long_at};
pub(crate) use encode::{ContainerWriter, WriterSchema, write_container};
pub(crate) use schema::Decoded;
