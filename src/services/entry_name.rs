//! The name under which a table is published, which every catalog client takes.

use std::fmt;

/// A table's name in a catalog.
#[derive(Debug, Clone, PartialEq, Eq)]
pub(crate) struct EntryName {
    pub database: String,
    pub table: String,
}

impl fmt::Display for EntryName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.database, self.table)
    }
}
