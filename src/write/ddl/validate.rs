//! Refuses a schema before it is written, where Java or a later statement would fail on it.

use std::collections::HashSet;
use std::sync::Arc;

use crate::error::{Result, Suggestion, bail};
use crate::merge::MergeRules;
use crate::paimon::manifest_io::ManifestWriter;
use crate::paimon::options::MergeEngine;
use crate::paimon::paths::Paths;
use crate::paimon::schema::{KEY_PREFIX, SEQUENCE_NUMBER, TableSchema, VALUE_KIND};
use crate::paimon::table::Table;
use crate::paimon::types::{Field, Kind};
use crate::publish::{Settings, check_publishable};
use crate::write::Retries;
use crate::write::data_files::FileFactory;
use crate::write::maintenance::Retention;
use crate::write::rows::default_value;
use crate::write::{WriteContext, upkeep};

/// Tables may carry any property, so only a near miss of one of these is taken for a typing error.
const COMMON_OPTIONS: [&str; 20] = [
    "bucket",
    "bucket-key",
    "changelog-producer",
    "compaction.optimization-interval",
    "deletion-vectors.bitmap64",
    "deletion-vectors.enabled",
    "file.compression",
    "file.format",
    "first-field-id",
    "full-compaction.delta-commits",
    "ignore-delete",
    "merge-engine",
    "metadata.iceberg.storage",
    "primary-key",
    "sequence.field",
    "snapshot.num-retained.max",
    "snapshot.num-retained.min",
    "snapshot.time-retained",
    "target-file-size",
    "write-only",
];

/// The last of `history` is the new schema, and `set` has the options that the statement sets.
pub(super) fn validate(
    table: &Table,
    history: &[Arc<TableSchema>],
    set: &[String],
    context: &WriteContext,
) -> Result<()> {
    let Some(schema) = history.last() else { return Ok(()) };
    check_fields(&schema.fields)?;
    check_keys(schema)?;
    Settings::check_keys(set.iter().filter(|key| Settings::is_option(key)))?;
    for key in set.iter().filter(|key| !COMMON_OPTIONS.contains(&key.as_str()) && !Settings::is_option(key)) {
        let suggestion = Suggestion::among(key, COMMON_OPTIONS);
        if suggestion.is_some() {
            bail!(Invalid, "'{key}' is not an option{suggestion}");
        }
    }
    check_combinations(schema)?;
    check_option_values(table, schema, context)?;
    Settings::of_table(schema)?.map_or(Ok(()), |settings| check_publishable(history, &settings))
}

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

fn check_keys(schema: &TableSchema) -> Result<()> {
    let options = &schema.options;
    let own = |names: &'_ [String]| names.to_vec();
    let listed = |key| options.list(key).into_iter().map(str::to_owned).collect::<Vec<_>>();
    let groups = options.0.keys().filter_map(|key| key.strip_prefix("fields.")?.strip_suffix(".sequence-group"));
    let roles = [
        ("primary key", own(&schema.primary_keys)),
        ("partition key", own(&schema.partition_keys)),
        ("bucket key", listed("bucket-key")),
        ("sequence field", listed("sequence.field")),
        ("sequence of a group", groups.flat_map(|names| names.split(',')).map(|name| name.trim().to_owned()).collect()),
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
    if let Some(name) = listed("bucket-key").iter().find(is_outside) {
        bail!(
            Invalid,
            "bucket key \"{name}\" must be part of the primary key, if there is one, and not a partition key"
        );
    }
    for key in options.0.keys().filter(|key| key.ends_with(".aggregate-function")) {
        if let Some(column) = key.strip_prefix("fields.").and_then(|rest| rest.strip_suffix(".aggregate-function")) {
            schema.field(column).map_err(|error| error.context(format_args!("option '{key}'")))?;
        }
    }
    Ok(())
}

fn check_combinations(schema: &Arc<TableSchema>) -> Result<()> {
    let options = &schema.options;
    let (buckets, engine, is_keyed) = (options.bucket()?, options.merge_engine()?, schema.is_keyed());
    let is_set = |key: &str| options.get(key).is_some();
    let logs = options.get("changelog-producer").is_some_and(|producer| !producer.eq_ignore_ascii_case("none"));
    let removes_on_delete = options.flag("partial-update.remove-record-on-delete", false)?;
    let has_groups = options.0.keys().any(|key| key.ends_with(".sequence-group"));
    let faults = [
        (buckets == 0 || buckets < -2, "option 'bucket' must be above 0, or -1 for dynamic buckets"),
        (buckets == -1 && is_set("bucket-key"), "option 'bucket-key' needs a 'bucket' count above 0"),
        (!is_keyed && engine != MergeEngine::Deduplicate, "option 'merge-engine' needs a primary key"),
        (!is_keyed && logs, "option 'changelog-producer' needs a primary key"),
        (
            !is_keyed && buckets == -1 && is_set("full-compaction.delta-commits"),
            "option 'full-compaction.delta-commits' needs a primary key or a 'bucket' count",
        ),
        (
            engine == MergeEngine::FirstRow && options.deletion_vectors()?,
            "a first-row table never replaces a row, so leave out 'deletion-vectors.enabled'",
        ),
        (
            engine == MergeEngine::FirstRow && is_set("sequence.field"),
            "a first-row table cannot have a 'sequence.field'",
        ),
        (
            engine == MergeEngine::FirstRow && options.get("changelog-producer") == Some("input"),
            "a first-row table cannot have 'changelog-producer' = 'input'",
        ),
        (
            schema.is_cross_partition() && is_set("sequence.field"),
            "'sequence.field' needs every partition key to be in the primary key",
        ),
        (
            removes_on_delete && (has_groups || options.ignore_delete()?),
            "'partial-update.remove-record-on-delete' excludes sequence groups and 'ignore-delete'",
        ),
        (
            options.flag("deletion-vectors.merge-on-read", false)? && !options.deletion_vectors()?,
            "'deletion-vectors.merge-on-read' needs 'deletion-vectors.enabled'",
        ),
        (
            is_keyed && options.top_level()? < 1,
            "'num-levels' and 'num-sorted-run.compaction-trigger' must leave at least two levels",
        ),
    ];
    if let Some((_, fault)) = faults.iter().find(|(applies, _)| *applies) {
        bail!(Invalid, "{fault}");
    }
    let formats = ["file.format", "changelog-file.format"].into_iter().filter_map(|key| options.get(key));
    let mut formats =
        formats.chain(options.list("file.format.per.level").into_iter().filter_map(|pair| pair.rsplit(':').next()));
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
    let options = &schema.options;
    FileFactory::for_schema(schema, Paths::new(&table.root, schema)?, context)?.small_size()?;
    ManifestWriter::new(table, schema)?;
    Retries::new(options)?;
    Retention::of_table(options)?.check()?;
    upkeep::is_write_only(options)?;
    options.bucket_function()?;
    options.bytes("write-buffer-size")?;
    options.duration("compaction.optimization-interval")?;
    for key in ["deletion-vectors.bitmap64", "dynamic-partition-overwrite", "ignore-delete"] {
        options.flag(key, false)?;
    }
    for key in [
        "full-compaction.delta-commits",
        "manifest.merge-min-count",
        "compaction.min.file-num",
        "dynamic-bucket.target-row-num",
    ] {
        options.number::<u64>(key)?;
    }
    options
        .get("rowkind.field")
        .map_or(Ok(()), |name| schema.field(name).map(drop).map_err(|error| error.context("option 'rowkind.field'")))
}
