//! Reads and writes single data files, and maps their columns to the table's current schema. `merge` and `scan`
//! read through it and `write` writes through it. It knows nothing of snapshots or manifests.

mod avro;
mod batches;
mod checksum;
mod column_mapping;
mod compare;
mod convert;
mod data_file;
mod footer;
mod layout;
mod orc;
pub(crate) mod position_deletes;
mod projection;
mod read;
mod thrift;
mod write;

pub(crate) use batches::{BatchStream, compact_string_views};
pub(crate) use column_mapping::{MappedField, Naming};
pub(crate) use compare::have_same_rows;
pub(crate) use convert::{convert, relabel, strict_cast};
pub(crate) use data_file::{Columns, DataFile};
pub(crate) use footer::{Footer, PageIndex};
pub(crate) use layout::{is_in_milliseconds, max_stored_decimal};
pub(crate) use orc::{OrcTail, trusted_manifest_bounds};
pub(crate) use read::{FileReader, ReadContext, row_selection, with_file_context};
pub(crate) use write::{FileFormat, FileWriter, WrittenFile};
