//! Applies a table's merge options to its columns. Every merge of a key's records goes by these rules.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch};
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::arrow::util::display::array_value_to_string;

use super::aggregate::Aggregator;
use crate::cache::Fingerprint;
use crate::error::{Result, bail};
use crate::paimon::arrow_types::arrow_schema;
use crate::paimon::config::{Aggregates, MergeConfig, MergeEngine, SequenceGroup};
use crate::paimon::schema::row_kind::DELETE;
use crate::paimon::schema::{TableSchema, sequence_number_field, value_kind_field};
use crate::paimon::types::{Field, Kind};

#[derive(Debug)]
pub(crate) struct MergeRules {
    pub schema: Arc<TableSchema>,
    pub engine: MergeEngine,
    pub key: Vec<Field>,
    /// The `sequence.field` columns, which order a key's records before their sequence numbers do.
    pub sequence: Vec<Field>,
    pub sequence_descending: bool,
    pub ignore_delete: bool,
    /// Whether a record above level 0 already includes the records of its key in the older levels.
    pub newer_levels_shadow_older: bool,
    /// Covers everything that decides which stored row wins.
    pub fingerprint: Fingerprint,
    pub delete_removes_row: bool,
    pub(super) groups: Vec<SequenceGroup>,
}

impl MergeRules {
    pub(crate) fn new(schema: &Arc<TableSchema>) -> Result<Arc<Self>> {
        let config = schema.config().merge()?;
        let MergeConfig { engine, sequence_descending, ignore_delete, delete_removes_row, .. } = *config;
        let key = schema.key_fields();
        let sequence =
            schema.fields_named(&config.sequence_fields).map_err(|error| error.context("option 'sequence.field'"))?;
        let groups = if engine == MergeEngine::PartialUpdate { config.sequence_groups.clone() } else { Vec::new() };
        for group in &groups {
            let columns = schema.fields_named(group.sequence.iter().chain(&group.protected));
            columns.map_err(|error| error.context(format_args!("option '{}'", group.key)))?;
        }
        if key.is_empty() {
            bail!(Invalid, "the primary key needs at least one column that is not a partition key");
        }
        let newer_levels_shadow_older = schema.config().newer_levels_shadow_older()?;
        let order = (&sequence, sequence_descending, newer_levels_shadow_older);
        // An option decides what is read of an instant in an ORC file.
        let has_instant = key.iter().chain(&sequence).any(|field| matches!(field.kind(), Kind::TimestampLtz(_)));
        let has_legacy_instant = has_instant && schema.config().layout()?.legacy_orc_instants;
        Ok(Arc::new(Self {
            schema: Arc::clone(schema),
            fingerprint: Fingerprint::of((engine, &key, order, ignore_delete, has_legacy_instant)),
            newer_levels_shadow_older,
            groups,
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

    /// Refuses new values of a column that would make every later merge of their key fail.
    pub(crate) fn check_inputs(&self, field: &Field, values: &ArrayRef) -> Result<()> {
        if self.engine.picks_a_stored_row() {
            return Ok(());
        }
        self.aggregator(field)?.map_or(Ok(()), |function| function.check_inputs(values))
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
        if self.engine.picks_a_stored_row() {
            return Ok(());
        }
        for field in &self.schema.fields {
            self.aggregator(field)?;
            let chosen = self.schema.config().aggregates()?.of(&field.name).function;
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
        let keeps_last_values =
            |aggregates: &Aggregates| aggregates.function_names().all(|name| name.starts_with("last_"));
        let aggregates = !self.schema.config().aggregates().is_ok_and(keeps_last_values);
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
        let name = &field.name;
        let aggregates = self.schema.config().aggregates()?;
        let config = aggregates.of(name);
        let chosen = config.function.as_deref().or(aggregates.default_function.as_deref());
        let function = match self.engine {
            _ if self.groups.iter().any(|group| group.sequence.contains(name)) => None,
            MergeEngine::Aggregation if self.sequence.contains(field) => Some("last_value"),
            _ if self.schema.primary_keys.contains(name) => Some("primary-key"),
            MergeEngine::Aggregation => chosen.or(Some("last_non_null_value")),
            _ if self.groups.is_empty() => None,
            _ => chosen,
        };
        function.map(|function| Aggregator::new(function, field, &config)).transpose()
    }
}
