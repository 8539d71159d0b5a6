//! Reads and writes Paimon's file indexes, which tell whether a data file can hold a value. `write` builds them, `scan`
//! skips files by them, and `verify` compares them with their files.
//!
//! All indexes of one data file are in one `container`. A small one is embedded in the file's manifest entry, and any
//! other is an extra file beside the data file.

mod bitmap;
mod bloom_filter;
mod builder;
mod container;
mod reader;
mod value;

pub(crate) use builder::FileIndexBuilder;
pub(crate) use reader::{ColumnReader, FileIndex, SUFFIX, index_file};
pub(crate) use value::{Value, indexed_values};
