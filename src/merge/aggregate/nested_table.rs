//! Checks the options of a nested table, which is an array of rows, against its column. `Aggregator` holds the result,
//! and `nested` applies it.

use crate::error::{Result, Suggestion, bail, error};
use crate::paimon::config::{AggregateConfig, NullKeyStrategy};
use crate::paimon::options::keys;
use crate::paimon::types::{Field, Kind};

#[derive(Debug, Clone, Default)]
pub(super) struct NestedTable {
    /// The indexes of the fields that identify a row. Without any, rows are appended.
    pub key: Vec<usize>,
    /// The indexes of the fields that tell which of two rows with one key is newer.
    pub sequence: Vec<usize>,
    pub null_key_strategy: Option<NullKeyStrategy>,
    pub count_limit: Option<usize>,
}

impl NestedTable {
    pub(super) fn for_update(column: &Field, config: &AggregateConfig) -> Result<Self> {
        let table = Self {
            key: field_indexes(column, &config.nested_key, &keys::NESTED_KEY.key_for(&column.name))?,
            sequence: field_indexes(
                column,
                &config.nested_sequence,
                &keys::NESTED_SEQUENCE_FIELD.key_for(&column.name),
            )?,
            null_key_strategy: config.null_key_strategy,
            count_limit: config.count_limit,
        };
        if table.key.is_empty() && !table.sequence.is_empty() {
            return needs_a_key(column, &format!("option '{}'", keys::NESTED_SEQUENCE_FIELD.key_for(&column.name)));
        }
        if table.key.is_empty() && table.null_key_strategy.is_some() {
            return needs_a_key(column, &format!("option '{}'", keys::NESTED_KEY_NULL_STRATEGY.key_for(&column.name)));
        }
        Ok(table)
    }

    /// As in Java, this function has neither a sequence nor a limit.
    pub(super) fn for_partial_update(column: &Field, config: &AggregateConfig) -> Result<Self> {
        if config.nested_key.is_empty() {
            return needs_a_key(column, "aggregate function 'nested_partial_update'");
        }
        let key = field_indexes(column, &config.nested_key, &keys::NESTED_KEY.key_for(&column.name))?;
        Ok(Self { key, null_key_strategy: config.null_key_strategy, ..Self::default() })
    }
}

fn needs_a_key(column: &Field, subject: &str) -> Result<NestedTable> {
    bail!(Invalid, "{subject} needs option '{}'", keys::NESTED_KEY.key_for(&column.name))
}

/// Returns where the fields that an option names are in the column's rows.
fn field_indexes(column: &Field, names: &[String], option: &str) -> Result<Vec<usize>> {
    let fields = match column.kind() {
        Kind::Array(element) if let Kind::Row(fields) = &element.kind => &fields[..],
        _ => &[],
    };
    let index_of = |name: &String| {
        fields.iter().position(|field| field.name == *name).ok_or_else(|| {
            error!(
                Invalid,
                "option '{option}' names \"{name}\", which is not a field of that column's rows{}",
                Suggestion::among(name, fields.iter().map(|field| &field.name))
            )
        })
    };
    names.iter().map(index_of).collect()
}
