//! What a table's options say about merging the records of one key.

use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::display::array_value_to_string;

use super::aggregate::Aggregator;
use crate::cache::Fingerprint;
use crate::error::{Result, bail};
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::options::MergeEngine;
use crate::paimon::schema::row_kind::DELETE;
use crate::paimon::schema::{TableSchema, sequence_number_field, value_kind_field};
use crate::paimon::types::Field;

/// Columns of a partial-update table that change together, when their own sequence does not fall.
#[derive(Debug)]
pub(super) struct SequenceGroup {
    pub sequence: Vec<String>,
    pub protected: Vec<String>,
    pub delete_removes_row: bool,
}

#[derive(Debug)]
pub(crate) struct MergeRules {
    pub schema: Arc<TableSchema>,
    pub engine: MergeEngine,
    pub key: Vec<Field>,
    /// The `sequence.field` columns, which order a key's records before their sequence numbers do.
    pub sequence: Vec<Field>,
    pub sequence_descending: bool,
    pub ignore_delete: bool,
    /// Covers everything that decides which stored row wins.
    pub fingerprint: Fingerprint,
    pub delete_removes_row: bool,
    pub(super) groups: Vec<SequenceGroup>,
}

impl MergeRules {
    pub(crate) fn new(schema: &Arc<TableSchema>) -> Result<Arc<Self>> {
        let options = &schema.options;
        let engine = options.merge_engine()?;
        let (key, ignore_delete) = (schema.key_fields(), options.ignore_delete()?);
        let sequence = schema
            .fields_named(options.list("sequence.field"))
            .map_err(|error| error.context("option 'sequence.field'"))?;
        let sequence_descending =
            options.choice("sequence.field.sort-order", &[("ascending", false), ("descending", true)])?;
        let delete_removes_row = match engine {
            MergeEngine::PartialUpdate => options.flag("partial-update.remove-record-on-delete", false)?,
            MergeEngine::Aggregation => options.flag("aggregation.remove-record-on-delete", false)?,
            MergeEngine::Deduplicate | MergeEngine::FirstRow => false,
        };
        if key.is_empty() {
            bail!(Invalid, "the primary key needs at least one column that is not a partition key");
        }
        Ok(Arc::new(Self {
            schema: Arc::clone(schema),
            fingerprint: Fingerprint::of((engine, &key, &sequence, sequence_descending, ignore_delete)),
            groups: if engine == MergeEngine::PartialUpdate { sequence_groups(schema)? } else { Vec::new() },
            engine,
            key,
            sequence,
            sequence_descending,
            ignore_delete,
            delete_removes_row,
        }))
    }

    /// Whether a delete record removes its key's row, instead of being ignored, refused or subtracted.
    pub(crate) fn can_delete(&self) -> bool {
        !self.ignore_delete
            && (self.engine == MergeEngine::Deduplicate
                || self.delete_removes_row
                || self.groups.iter().any(|group| group.delete_removes_row))
    }

    /// Returns whether a sequence field or a sequence group can turn a later record down.
    pub(crate) fn has_sequences(&self) -> bool {
        !self.sequence.is_empty() || !self.groups.is_empty()
    }

    /// Refuses a retraction of this kind if it would make every later merge of its key fail.
    pub(crate) fn check_retraction(&self, kind: i8) -> Result<()> {
        match self.engine {
            MergeEngine::FirstRow => {
                bail!(Invalid, "a first-row table cannot take a delete record; set option 'ignore-delete' = 'true'")
            }
            MergeEngine::PartialUpdate if self.groups.is_empty() && !self.delete_removes_row => bail!(
                Invalid,
                "a partial-update table cannot take a delete record; set option 'ignore-delete' = 'true', or create the table with 'partial-update.remove-record-on-delete'"
            ),
            MergeEngine::Aggregation if !(kind == DELETE && self.delete_removes_row) => {
                for field in &self.schema.fields {
                    self.aggregator(field)?.iter().try_for_each(Aggregator::check_can_retract)?;
                }
                Ok(())
            }
            _ => Ok(()),
        }
    }

    /// Returns whether even inserts have to be applied one by one, from the key's oldest record on.
    pub(crate) fn depends_on_grouping(&self) -> Result<bool> {
        for field in self.computed_fields() {
            let is_protected = self.groups.iter().any(|group| group.protected.contains(&field.name));
            let is_partition = self.schema.partition_keys.contains(&field.name);
            let by_function = self.aggregator(field)?.is_some_and(|function| {
                function.depends_on_grouping(field, is_protected) || (is_partition && !function.is_idempotent())
            });
            // A record without a sequence leaves its group's columns NULL.
            if by_function || (is_protected && (is_partition || !field.data_type.nullable)) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// The columns whose values the engine computes from several records.
    fn computed_fields(&self) -> impl Iterator<Item = &Field> {
        let is_computed =
            |field: &&Field| !self.engine.picks_a_stored_row() && !self.schema.primary_keys.contains(&field.name);
        self.schema.fields.iter().filter(is_computed)
    }

    /// Returns each column whose sum can overflow, with the largest magnitude that it can have.
    pub(crate) fn max_totals(&self) -> Result<Vec<(&Field, i128)>> {
        let mut totals = Vec::new();
        for field in self.computed_fields() {
            totals.extend(self.aggregator(field)?.and_then(|function| Some((field, function.max_total(field)?))));
        }
        Ok(totals)
    }

    /// Names the key of a row, as in `key id = 7`.
    pub(crate) fn describe_key(&self, batch: &RecordBatch, row: usize) -> String {
        let describe =
            |name: &String| Some(format!("{name} = {}", array_value_to_string(batch.column_by_name(name)?, row).ok()?));
        format!("key {}", self.schema.primary_keys.iter().filter_map(describe).collect::<Vec<_>>().join(", "))
    }

    /// Refuses aggregate functions that cannot be applied.
    pub(crate) fn check_functions(&self) -> Result<()> {
        for field in self.schema.fields.iter().filter(|_| !self.engine.picks_a_stored_row()) {
            self.aggregator(field)?;
            let chosen = self.schema.options.get(&format!("fields.{}.aggregate-function", field.name));
            let is_grouped = self.groups.iter().any(|group| group.protected.contains(&field.name));
            if self.engine == MergeEngine::PartialUpdate
                && !is_grouped
                && chosen.is_some_and(|function| function != "last_non_null_value")
            {
                bail!(
                    Invalid,
                    "column \"{}\" has an aggregate function, which in a partial-update table needs a sequence group",
                    field.name
                );
            }
        }
        Ok(())
    }

    /// Whether writing a row again with some values changed gives that row.
    pub(crate) fn can_update(&self) -> bool {
        let aggregates = self
            .schema
            .options
            .0
            .iter()
            .any(|(key, function)| key.ends_with("aggregate-function") && !function.starts_with("last_"));
        self.engine == MergeEngine::Deduplicate || (self.engine == MergeEngine::PartialUpdate && !aggregates)
    }

    /// The sequence columns of which a delete record needs one to be set, if deletes go by sequence groups.
    pub(crate) fn removing_sequences(&self) -> Vec<&String> {
        self.groups.iter().filter(|group| group.delete_removes_row).flat_map(|group| &group.sequence).collect()
    }

    /// What a merge must read to produce the wanted columns. The sequence number and kind come last.
    pub(crate) fn input_schema(&self, wanted: impl Fn(&Field) -> bool) -> SchemaRef {
        let orders_rows = |field: &Field| {
            self.key.contains(field)
                || self.sequence.contains(field)
                || self.groups.iter().any(|group| group.sequence.contains(&field.name))
        };
        let system = [sequence_number_field(), value_kind_field()];
        arrow_schema(self.schema.fields.iter().filter(|field| wanted(field) || orders_rows(field)).chain(&system))
    }

    /// The function that folds a column's values, if it has one.
    pub(super) fn aggregator(&self, field: &Field) -> Result<Option<Aggregator>> {
        let (name, options) = (&field.name, &self.schema.options);
        let chosen = options
            .get(&format!("fields.{name}.aggregate-function"))
            .or(options.get("fields.default-aggregate-function"));
        let function = match self.engine {
            _ if self.groups.iter().any(|group| group.sequence.contains(name)) => None,
            MergeEngine::Aggregation if self.sequence.contains(field) => Some("last_value"),
            _ if self.schema.primary_keys.contains(name) => Some("primary-key"),
            MergeEngine::Aggregation => chosen.or(Some("last_non_null_value")),
            _ if self.groups.is_empty() => None,
            _ => chosen,
        };
        function.map(|function| Aggregator::new(function, field, options)).transpose()
    }
}

fn sequence_groups(schema: &TableSchema) -> Result<Vec<SequenceGroup>> {
    let removing = schema.options.list("partial-update.remove-record-on-sequence-group");
    let mut groups = Vec::new();
    for key in schema.options.0.keys() {
        let Some(sequence) = key.strip_prefix("fields.").and_then(|rest| rest.strip_suffix(".sequence-group")) else {
            continue;
        };
        let columns = |names: Vec<&str>| match schema.fields_named(names) {
            Ok(fields) => Ok(fields.into_iter().map(|field| field.name).collect::<Vec<_>>()),
            Err(error) => Err(error.context(format_args!("option '{key}'"))),
        };
        let sequence = columns(sequence.split(',').map(str::trim).collect())?;
        let delete_removes_row = sequence.iter().any(|name| removing.contains(&name.as_str()));
        groups.push(SequenceGroup { sequence, protected: columns(schema.options.list(key))?, delete_removes_row });
    }
    Ok(groups)
}
