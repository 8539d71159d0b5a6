//! The one place that refuses tables whose features this crate would misread.

use super::options::Options;
use super::schema::TableSchema;
use super::types::Kind;
use crate::error::{Result, bail};

/// An option, and the values under which it changes nothing.
pub(crate) type Harmless = (&'static str, &'static [&'static str]);

/// Options that change which rows a read returns.
const ALTER_READS: &[Harmless] = &[
    ("type", &["table", "materialized-table"]),
    ("data-evolution.enabled", &["false"]),
    ("chain-table.enabled", &["false"]),
    ("query-auth.enabled", &["false"]),
    ("sequence.snapshot-ordering", &["false"]),
    ("postpone.merge-on-read", &["false"]),
    ("batch-scan-mode", &["none"]),
    ("branch", &["main"]),
    ("scan.mode", &["default", "latest", "latest-full", "full"]),
    ("scan.fallback-branch", &[""]),
    ("scan.primary-branch", &[""]),
    ("scan.bucket", &[]),
    ("scan.snapshot-id", &[]),
    ("scan.tag-name", &[]),
    ("scan.version", &[]),
    ("scan.timestamp", &[]),
    ("scan.timestamp-millis", &[]),
    ("scan.watermark", &[]),
    ("scan.creation-time-millis", &[]),
    ("scan.file-creation-time-millis", &[]),
    ("incremental-between", &[]),
    ("incremental-between-timestamp", &[]),
    ("incremental-to-auto-tag", &[]),
];

/// The first of these options that is set to a value that is not harmless.
pub(crate) fn first_in_effect<'a>(options: &'a Options, known: &[Harmless]) -> Option<(&'static str, &'a str)> {
    let is_harmless =
        |value: &str, harmless: &[&str]| harmless.iter().any(|harmless| value.trim().eq_ignore_ascii_case(harmless));
    known.iter().find_map(|(key, harmless)| {
        options.get(key).filter(|value| !is_harmless(value, harmless)).map(|value| (*key, value))
    })
}

pub(crate) fn check_readable(schema: &TableSchema) -> Result<()> {
    if let Some((key, value)) = first_in_effect(&schema.options, ALTER_READS) {
        bail!(Unsupported, "option '{key}' = '{value}' is not supported; reset it, or read the table with Java Paimon");
    }
    if let Some((column, kind)) =
        schema.fields.iter().find_map(|field| field.find(&|kind| matches!(kind, Kind::Unknown(_))))
    {
        bail!(
            Unsupported,
            "column \"{column}\" has type {kind}, which is not supported; drop the column, or read the table with Java Paimon"
        );
    }
    if let Some(key) = schema.key_fields().iter().chain(&schema.partition_fields()).find(|key| !key.kind().is_ordered())
    {
        bail!(
            Unsupported,
            "key column \"{}\" has type {}, which is not supported in a primary or partition key",
            key.name,
            key.kind()
        );
    }
    Ok(())
}

pub(crate) fn check_file_format(file_name: &str) -> Result<()> {
    match file_name.rsplit('.').next() {
        Some("parquet") => Ok(()),
        format => bail!(
            Unsupported,
            "data file {file_name} is {}, and only Parquet is supported; set 'file.format' = 'parquet' and rewrite the table with INSERT OVERWRITE in Flink or Spark",
            format.unwrap_or_default().to_uppercase()
        ),
    }
}
