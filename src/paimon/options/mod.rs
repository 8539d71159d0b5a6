//! Table options as text, and the one table that says what each of them means.
//!
//! [`keys`] lists every option that this crate knows. That list gives the defaults, the refusal gate in `support`,
//! the rules of `ALTER TABLE`, the hint for a typing error and the check of the manual. `config` parses the options
//! into typed values, and the rest of the crate uses those.

mod columns;
mod indexed_column;
pub(crate) mod keys;
mod map;
mod shape;
mod spec;
mod value;

pub(crate) use columns::{columns_in, columns_of_option, with_columns_renamed};
pub(crate) use indexed_column::{IndexedColumn, index_property};
pub(crate) use map::{Options, split_list};
pub(crate) use shape::TableShape;
pub(crate) use spec::{OnChange, OptionSpec, Support};
pub(crate) use value::{ByteSize, OptionValue, parse_duration};

/// How the names of the options of the Iceberg publisher start.
pub(crate) const PUBLICATION_PREFIX: &str = "metadata.iceberg.";
