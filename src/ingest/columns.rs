//! Finds an input's column among a table's by name, ignoring case unless the options say otherwise.

use std::collections::HashMap;

use super::options::IngestOptions;
use crate::paimon::types::Field;

/// The positions of some names. The same spelling wins over another case.
pub(super) struct ColumnIndex {
    exact: HashMap<String, usize>,
    /// By the name in lower case, unless case matters.
    folded: Option<HashMap<String, usize>>,
    count: usize,
}

impl ColumnIndex {
    pub(super) fn new(names: impl IntoIterator<Item: AsRef<str>>, options: &IngestOptions) -> Self {
        let mut columns =
            Self { exact: HashMap::new(), folded: (!options.case_sensitive).then(HashMap::new), count: 0 };
        for name in names {
            columns.push(name.as_ref());
        }
        columns
    }

    pub(super) fn of(fields: &[Field], options: &IngestOptions) -> Self {
        Self::new(fields.iter().map(|field| &field.name), options)
    }

    /// Adds a name, and returns its position.
    pub(super) fn push(&mut self, name: &str) -> usize {
        self.exact.entry(name.to_owned()).or_insert(self.count);
        if let Some(folded) = &mut self.folded {
            folded.entry(name.to_lowercase()).or_insert(self.count);
        }
        self.count += 1;
        self.count - 1
    }

    pub(super) fn position(&self, name: &str) -> Option<usize> {
        self.exact.get(name).or_else(|| self.folded.as_ref()?.get(&name.to_lowercase())).copied()
    }
}
