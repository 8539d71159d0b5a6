//! Refuses a schema before it is written, where Java or a later statement would fail on it. `definition` calls it for a
//! new table, and `alter` for a changed one.

use std::collections::HashSet;
use std::sync::Arc;

use crate::error::{Result, bail};
use crate::merge::MergeRules;
use crate::paimon::config::{BucketMode, ChangelogProducer, MergeEngine};
use crate::paimon::options::{PUBLICATION_PREFIX, keys};
use crate::paimon::paths::Paths;
use crate::paimon::schema::{KEY_PREFIX, SEQUENCE_NUMBER, TableSchema, VALUE_KIND};
use crate::paimon::table::Table;
use crate::paimon::types::{Field, Kind};
use crate::write::context::WriteContext;
use crate::write::data_files::FileFactory;
use crate::write::rows::default_value;

/// Checks the new schema, which is the last of `history`. `new_options` has the keys that the statement sets.
pub(super) fn validate(
    table: &Table,
    history: &[Arc<TableSchema>],
    new_options: &[String],
    context: &WriteContext,
) -> Result<()> {
    let Some(schema) = history.last() else { return Ok(()) };
    check_fields(&schema.fields)?;
    check_keys(schema)?;
    for key in new_options.iter().filter(|key| keys::find(key).is_none() && !key.starts_with(PUBLICATION_PREFIX)) {
        let suggestion = keys::suggestion_for(key);
        if suggestion.is_some() {
            bail!(Invalid, "'{key}' is not an option{suggestion}");
        }
    }
    check_combinations(schema)?;
    check_option_values(table, schema, context)?;
    context.callback.check_schema(history, new_options)
}

/// Checks the names, types and default values of the fields, at every depth.
pub(crate) fn check_fields(fields: &[Field]) -> Result<()> {
    if fields.is_empty() {
        bail!(Invalid, "a table or a row type needs at least one column");
    }
    let mut names = HashSet::new();
    for field in fields {
        let name = field.name.as_str();
        if !names.insert(name) {
            bail!(Invalid, "there are two columns named \"{name}\"");
        }
        let is_reserved = [SEQUENCE_NUMBER, VALUE_KIND, "_LEVEL", "_ROW_ID", "rowkind"].contains(&name)
            || name.starts_with(KEY_PREFIX)
            || name.starts_with("__paimon_");
        if name.is_empty() || name.contains('\0') || is_reserved {
            bail!(Invalid, "\"{name}\" cannot name a column: it is empty, or Paimon keeps it for a system column");
        }
        check_kind(field.kind()).map_err(|error| error.context(format_args!("column \"{name}\"")))?;
        default_value(field)?;
    }
    Ok(())
}

fn check_kind(kind: &Kind) -> Result<()> {
    match kind {
        Kind::Row(fields) => check_fields(fields),
        Kind::Array(element) => check_kind(&element.kind),
        Kind::Map(key, _) | Kind::Multiset(key)
            if Field::new(0, "", (**key).clone())
                .find(&|part| matches!(part, Kind::Map(..) | Kind::Multiset(_)))
                .is_some() =>
        {
            bail!(Invalid, "a map cannot be the key of a map")
        }
        Kind::Multiset(element) => check_kind(&element.kind),
        Kind::Map(key, value) => check_kind(&key.kind).and(check_kind(&value.kind)),
        _ => Ok(()),
    }
}

/// Checks that the columns named as keys or sequence fields exist and suit that role.
fn check_keys(schema: &Arc<TableSchema>) -> Result<()> {
    let merge = schema.config().merge()?;
    let bucket_key = &schema.config().buckets()?.key;
    let group_sequences = merge.sequence_groups.iter().flat_map(|group| group.sequence.clone()).collect();
    let roles = [
        ("primary key", &schema.primary_keys),
        ("partition key", &schema.partition_keys),
        ("bucket key", bucket_key),
        ("sequence field", &merge.sequence_fields),
        ("sequence of a group", &group_sequences),
    ];
    for (role, names) in &roles {
        for (index, name) in names.iter().enumerate() {
            let kind = schema.field(name).map_err(|error| error.context(format_args!("in the {role}")))?.kind();
            if !kind.is_ordered() {
                bail!(Invalid, "column \"{name}\" has type {kind}, which cannot be a {role}");
            }
            if names[..index].contains(name) {
                bail!(Invalid, "column \"{name}\" is in the {role} twice");
            }
        }
    }
    let is_outside = |name: &&String| {
        schema.partition_keys.contains(name) || (schema.is_keyed() && !schema.primary_keys.contains(name))
    };
    if let Some(name) = bucket_key.iter().find(is_outside) {
        bail!(
            Invalid,
            "bucket key \"{name}\" must be part of the primary key, if there is one, and not a partition key"
        );
    }
    for (key, column) in schema.options.matching(&keys::AGGREGATE_FUNCTION) {
        schema.field(column).map_err(|error| error.context(format_args!("option '{key}'")))?;
    }
    Ok(())
}

/// Refuses options that contradict each other, the table's keys or its column types.
fn check_combinations(schema: &Arc<TableSchema>) -> Result<()> {
    let config = schema.config();
    let buckets = config.buckets()?;
    let merge = config.merge()?;
    let producer = config.write()?.changelog_producer;
    let is_keyed = schema.is_keyed();
    let is_first_row = merge.engine == MergeEngine::FirstRow;
    let has_sequence_field = schema.options.is_set(&keys::SEQUENCE_FIELD);
    let removes_on_delete: bool = schema.options.value(&keys::PARTIAL_UPDATE_REMOVE_ON_DELETE)?;
    let violations = [
        (
            buckets.mode.total_buckets() == -1 && schema.options.is_set(&keys::BUCKET_KEY),
            "option 'bucket-key' needs a 'bucket' count above 0",
        ),
        (!is_keyed && merge.engine != MergeEngine::Deduplicate, "option 'merge-engine' needs a primary key"),
        (!is_keyed && producer != ChangelogProducer::None, "option 'changelog-producer' needs a primary key"),
        (
            buckets.mode == BucketMode::Unaware && config.compaction()?.full_compaction_delta_commits.is_some(),
            "option 'full-compaction.delta-commits' needs a primary key or a 'bucket' count",
        ),
        (
            is_first_row && merge.deletion_vectors,
            "a first-row table never replaces a row, so leave out 'deletion-vectors.enabled'",
        ),
        (is_first_row && has_sequence_field, "a first-row table cannot have a 'sequence.field'"),
        (
            is_first_row && [ChangelogProducer::Input, ChangelogProducer::FullCompaction].contains(&producer),
            "a first-row table can have only 'changelog-producer' = 'none' or 'lookup'",
        ),
        (
            producer == ChangelogProducer::FullCompaction && config.needs_lookup()?,
            "with deletion vectors or 'force-lookup', use 'changelog-producer' = 'lookup' instead of 'full-compaction'",
        ),
        (
            producer == ChangelogProducer::Lookup && config.compaction()?.full_compaction_delta_commits.is_some(),
            "'changelog-producer' = 'lookup' excludes 'full-compaction.delta-commits'; use 'compaction.optimization-interval'",
        ),
        (
            schema.is_cross_partition() && has_sequence_field,
            "'sequence.field' needs every partition key to be in the primary key",
        ),
        (
            removes_on_delete && (!merge.sequence_groups.is_empty() || merge.ignore_delete),
            "'partial-update.remove-record-on-delete' excludes sequence groups and 'ignore-delete'",
        ),
        (
            merge.merge_on_read && !merge.deletion_vectors,
            "'deletion-vectors.merge-on-read' needs 'deletion-vectors.enabled'",
        ),
        (
            is_keyed && config.levels()?.top_level < 1,
            "'num-levels' and 'num-sorted-run.compaction-trigger' must leave at least two levels",
        ),
    ];
    if let Some((_, fault)) = violations.iter().find(|(applies, _)| *applies) {
        bail!(Invalid, "{fault}");
    }
    let per_level = schema.options.list(&keys::FILE_FORMAT_PER_LEVEL);
    let formats = [&keys::FILE_FORMAT, &keys::CHANGELOG_FILE_FORMAT].map(|spec| schema.options.text(spec));
    let mut formats = formats.into_iter().flatten().chain(per_level.iter().filter_map(|pair| pair.rsplit(':').next()));
    if let Some(((column, _), format)) = schema
        .fields
        .iter()
        .find_map(|field| field.find(&Kind::is_spatial))
        .zip(formats.find(|format| !format.trim().eq_ignore_ascii_case("parquet")))
    {
        bail!(Invalid, "column \"{column}\" is spatial, which needs every file to be Parquet, not {format}");
    }
    if is_keyed {
        MergeRules::new(schema)?;
    }
    Ok(())
}

/// Parses the options as a write would, so that a bad value fails now.
pub(crate) fn check_option_values(table: &Table, schema: &Arc<TableSchema>, context: &WriteContext) -> Result<()> {
    schema.config().check()?;
    FileFactory::for_schema(schema, Paths::new(&table.root, schema)?, context)?;
    if let Some(name) = &schema.config().write()?.rowkind_field {
        schema.field(name).map_err(|error| error.context("option 'rowkind.field'"))?;
    }
    Ok(())
}
