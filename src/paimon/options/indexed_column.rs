//! Parses how options and file indexes name what is indexed: a column, or one key of a map column as `column[key]`.

use std::fmt;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) struct IndexedColumn<'a> {
    pub column: &'a str,
    pub map_key: Option<&'a str>,
}

impl<'a> IndexedColumn<'a> {
    pub(crate) fn parse(name: &'a str) -> Self {
        match name.strip_suffix(']').and_then(|rest| rest.split_once('[')) {
            Some((column, key)) => Self { column, map_key: Some(key) },
            None => Self { column: name, map_key: None },
        }
    }
}

impl fmt::Display for IndexedColumn<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.column)?;
        self.map_key.iter().try_for_each(|key| write!(f, "[{key}]"))
    }
}

/// Returns the type, the column and the property of an option `file-index.<type>.<column>.<property>`.
pub(crate) fn index_property(key: &str) -> Option<[&str; 3]> {
    let (index_type, rest) = key.strip_prefix("file-index.")?.split_once('.')?;
    let (column, property) = rest.rsplit_once('.')?;
    Some([index_type, column, property])
}
