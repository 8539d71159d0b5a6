//! Refuses to write tables whose options ask for more than this writer does. Writes, compactions and DDL all ask here.

use crate::error::{Result, bail};
use crate::merge::MergeRules;
use crate::paimon::bucket::BucketHasher;
use crate::paimon::config::{BucketMode, ChangelogProducer};
use crate::paimon::options::keys;
use crate::paimon::schema::TableSchema;
use crate::paimon::support::{Access, check_readable, refused_option};

pub(crate) fn check_writable(schema: &std::sync::Arc<TableSchema>) -> Result<()> {
    check_readable(schema)?;
    let buckets = schema.config().buckets()?;
    if let Some((key, value)) = refused_option(schema, Access::Write) {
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
    if buckets.mode == BucketMode::Postponed && schema.is_cross_partition() {
        bail!(
            Unsupported,
            "option 'bucket' = '-2' is not supported for writing unless the primary key has every partition key; use 'bucket' = '-1'"
        );
    }
    schema.config().check_duties()?;
    if buckets.mode.hashes_keys() && BucketHasher::new(buckets.function, schema.bucket_fields()?).is_none() {
        match schema.options.text(&keys::BUCKET_FUNCTION) {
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
    // If the compaction after their commit cannot run, the rows of such a table stay invisible or get no changelog.
    if schema.config().needs_lookup()? {
        schema.config().compaction()?;
    }
    if schema.is_keyed() {
        let config = schema.config();
        if config.write()?.changelog_producer == ChangelogProducer::FullCompaction && config.needs_lookup()? {
            bail!(
                Invalid,
                "'changelog-producer' = 'full-compaction' excludes deletion vectors, first-row and 'force-lookup'; use 'lookup'"
            );
        }
        MergeRules::new(schema)?.check_functions()?;
    }
    Ok(())
}
