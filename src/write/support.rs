//! The one place that refuses to write tables whose options ask for more than this writer does.

use crate::error::{Result, bail};
use crate::merge::MergeRules;
use crate::paimon::bucket::{BucketHasher, POSTPONED_BUCKET};
use crate::paimon::schema::TableSchema;
use crate::paimon::support::{Harmless, check_readable, first_in_effect};

/// Options that give a writer a duty, with the values under which they give none.
const ALTER_WRITES: &[Harmless] = &[
    ("file.format", &["parquet"]),
    ("file.format.per.level", &[""]),
    ("file.compression.per.level", &[""]),
    ("metadata.stats-mode.per.level", &[""]),
    ("changelog-producer", &["none", "input"]),
    ("changelog-file.format", &["parquet"]),
    ("changelog-file.compression", &[]),
    ("changelog.num-retained.min", &[]),
    ("changelog.num-retained.max", &[]),
    ("changelog.time-retained", &[]),
    ("data-file.external-paths.strategy", &["none"]),
    ("row-tracking.enabled", &["false"]),
    ("write.sequence-number-init-mode", &["scan"]),
    ("pk-clustering-override", &["false"]),
    ("clustering.incremental", &["false"]),
    ("record-level.expire-time", &[]),
    ("partition.expiration-time", &[]),
    ("cross-partition-upsert.index-ttl", &[]),
    ("tag.automatic-creation", &["none"]),
    ("commit.callbacks", &[""]),
    ("tag.callbacks", &[""]),
    ("metastore.partitioned-table", &["false"]),
    ("metastore.tag-to-partition", &[]),
    ("variant.shreddingSchema", &[]),
    ("variant.inferShreddingSchema", &["false"]),
    ("lookup.remote-file.enabled", &["false"]),
    ("blob-field", &[""]),
    ("vector-field", &[""]),
];

fn builds_an_index(key: &str) -> bool {
    (key.starts_with("file-index.") && key.ends_with(".columns"))
        || key.ends_with(".index.columns")
        || key.ends_with(".map.storage-layout")
}

pub(crate) fn check_writable(schema: &std::sync::Arc<TableSchema>) -> Result<()> {
    check_readable(schema)?;
    let options = &schema.options;
    let others =
        options.0.iter().filter(|(key, _)| builds_an_index(key)).map(|(key, value)| (key.as_str(), value.as_str()));
    let postponed = (options.bucket()? == POSTPONED_BUCKET).then_some(("bucket", "-2"));
    if let Some((key, value)) = first_in_effect(options, ALTER_WRITES).or(postponed).into_iter().chain(others).next() {
        bail!(
            Unsupported,
            "option '{key}' = '{value}' is not supported for writing; leave it out, or write the table with Java Paimon"
        );
    }
    if let Some(field) = schema.partition_fields().iter().find(|field| field.kind().is_binary()) {
        bail!(
            Unsupported,
            "partition column \"{}\" is binary, which has no reproducible folder name; partition by text instead",
            field.name
        );
    }
    if options.bucket()? > 0 && BucketHasher::new(options.bucket_function()?, schema.bucket_fields()?).is_none() {
        match options.get("bucket-function.type") {
            Some(function) => bail!(
                Unsupported,
                "option 'bucket-function.type' = '{function}' is not supported for writing with the types of this bucket key"
            ),
            None => bail!(
                Invalid,
                "a table with 'bucket' above 0 needs a primary key, or a 'bucket-key' of columns with plain types"
            ),
        }
    }
    if schema.is_keyed() {
        MergeRules::new(schema)?.check_functions()?;
    }
    Ok(())
}
