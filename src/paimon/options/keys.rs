//! Every table option that this crate knows, with Java's name and default. Any other is stored and ignored.
//!
//! To add one, list it here and in `docs/options.md`, and parse it in `config`.

use super::spec::AppliesTo::{AppendTables, DynamicBuckets, ItsColumn, KeyedTables};
use super::spec::OnChange::{AffectsMerging, AffectsWrites, Fixed, FixedWithData};
use super::spec::{OptionSpec, Support};
use crate::error::Suggestion;

const fn honoured(key: &'static str) -> OptionSpec {
    OptionSpec::new(key, Support::Honoured)
}

const fn publication(key: &'static str) -> OptionSpec {
    OptionSpec::new(key, Support::Publication)
}

const fn ignored(key: &'static str) -> OptionSpec {
    OptionSpec::new(key, Support::Ignored)
}

const fn unwritable(key: &'static str, unless: &'static [&'static str]) -> OptionSpec {
    OptionSpec::new(key, Support::RefusedForWriting { unless })
}

const fn unreadable(key: &'static str, unless: &'static [&'static str]) -> OptionSpec {
    OptionSpec::new(key, Support::RefusedForReading { unless })
}

/// Defines a static for each option, and [`ALL`].
macro_rules! options {
    ($($name:ident = $spec:expr;)+) => {
        $(pub(crate) static $name: OptionSpec = $spec;)+
        pub(crate) static ALL: &[&OptionSpec] = &[$(&$name),+];
    };
}

options! {
    // Keys and partitions. The two options that spell a partition's folder decide where files lie.
    PRIMARY_KEY = honoured("primary-key").common().on_change(Fixed);
    PRIMARY_KEY_NULLABLE = honoured("primary-key.nullable").default("false").on_change(FixedWithData);
    PARTITION = honoured("partition").on_change(Fixed);
    PARTITION_DEFAULT_NAME = honoured("partition.default-name").default("__DEFAULT_PARTITION__")
        .on_change(FixedWithData);
    PARTITION_LEGACY_NAME = honoured("partition.legacy-name").default("true").on_change(FixedWithData);
    DYNAMIC_PARTITION_OVERWRITE = honoured("dynamic-partition-overwrite").default("true");

    // This crate's own.
    FIRST_FIELD_ID = honoured("first-field-id").default("0").common().on_change(Fixed);
    DERIVED_FROM = honoured("fields.*.derived-from");

    // Buckets.
    BUCKET = honoured("bucket").default("-1").common().on_change(AffectsWrites);
    BUCKET_KEY = honoured("bucket-key").common().of_columns().on_change(FixedWithData);
    BUCKET_FUNCTION = honoured("bucket-function.type").default("default").on_change(FixedWithData);
    DYNAMIC_BUCKET_TARGET_ROWS = honoured("dynamic-bucket.target-row-num").default("2000000");
    DYNAMIC_BUCKET_MAX_BUCKETS = honoured("dynamic-bucket.max-buckets").default("-1").only(DynamicBuckets);

    // Merging.
    MERGE_ENGINE = honoured("merge-engine").default("deduplicate").common().on_change(FixedWithData);
    SEQUENCE_FIELD = honoured("sequence.field").common().of_columns().on_change(AffectsMerging);
    SEQUENCE_SORT_ORDER = honoured("sequence.field.sort-order").default("ascending").on_change(AffectsMerging)
        .only(KeyedTables);
    IGNORE_DELETE = honoured("ignore-delete").default("false").common().on_change(AffectsMerging)
        .fallbacks(&["first-row.ignore-delete", "deduplicate.ignore-delete", "partial-update.ignore-delete"]);
    IGNORE_UPDATE_BEFORE = honoured("ignore-update-before").default("false").on_change(AffectsWrites);
    ROWKIND_FIELD = honoured("rowkind.field").of_columns().on_change(FixedWithData);
    SEQUENCE_GROUP = honoured("fields.*.sequence-group").of_columns().on_change(AffectsMerging);
    PARTIAL_UPDATE_REMOVE_ON_DELETE = honoured("partial-update.remove-record-on-delete").default("false")
        .on_change(FixedWithData);
    PARTIAL_UPDATE_REMOVE_ON_SEQUENCE_GROUP = honoured("partial-update.remove-record-on-sequence-group").of_columns()
        .on_change(FixedWithData);
    AGGREGATION_REMOVE_ON_DELETE = honoured("aggregation.remove-record-on-delete").default("false")
        .on_change(FixedWithData);

    // Aggregates.
    AGGREGATE_FUNCTION = honoured("fields.*.aggregate-function").on_change(AffectsMerging);
    DEFAULT_AGGREGATE_FUNCTION = honoured("fields.default-aggregate-function").on_change(AffectsMerging);
    IGNORE_RETRACT = honoured("fields.*.ignore-retract").on_change(AffectsMerging).only(ItsColumn);
    DISTINCT = honoured("fields.*.distinct").on_change(AffectsMerging).only(ItsColumn);
    LIST_AGG_DELIMITER = honoured("fields.*.list-agg-delimiter").on_change(AffectsMerging);
    SUM_FAIL_ON_OVERFLOW = honoured("fields.*.sum.fail-on-overflow").on_change(AffectsMerging).only(ItsColumn);
    PRODUCT_FAIL_ON_OVERFLOW = honoured("fields.*.product.fail-on-overflow").on_change(AffectsMerging).only(ItsColumn);

    // Deletion vectors.
    DELETION_VECTORS = honoured("deletion-vectors.enabled").default("false").common().on_change(FixedWithData);
    DELETION_VECTORS_BITMAP64 = honoured("deletion-vectors.bitmap64").default("false").common();
    DELETION_VECTORS_MERGE_ON_READ = honoured("deletion-vectors.merge-on-read").default("false");

    // Data files.
    TARGET_FILE_SIZE = honoured("target-file-size").common();
    TARGET_FILE_ROWS = honoured("target-file-row-num");
    WRITE_BUFFER_SIZE = honoured("write-buffer-size").default("256 mb");
    FILE_COMPRESSION = honoured("file.compression").default("zstd").common();
    ZSTD_LEVEL = honoured("file.compression.zstd-level").default("1");
    FILE_BLOCK_SIZE = honoured("file.block-size").default("128 mb").fallbacks(&["parquet.block.size"]);
    PARQUET_PAGE_SIZE = honoured("parquet.page.size");
    PARQUET_COMPRESSION = honoured("parquet.compression");
    PARQUET_DICTIONARY = honoured("parquet.enable.dictionary").default("true");
    PARQUET_CHECKSUMS = honoured("parquet.page.write-checksum.enabled").default("true");
    DATA_FILE_PREFIX = honoured("data-file.prefix").default("data-");
    DATA_FILE_DIRECTORY = honoured("data-file.path-directory").on_change(FixedWithData);
    THIN_MODE = honoured("data-file.thin-mode").default("false");
    SUFFIX_INCLUDES_COMPRESSION = honoured("file.suffix.include.compression").default("false");
    INDEX_FILE_IN_DATA_FILE_DIR = honoured("index-file-in-data-file-dir").default("false").on_change(FixedWithData);

    // Statistics.
    STATS_MODE = honoured("metadata.stats-mode").default("truncate(16)");
    FIELD_STATS_MODE = honoured("fields.*.stats-mode").only(ItsColumn);
    STATS_DENSE_STORE = honoured("metadata.stats-dense-store").default("true");
    STATS_KEEP_FIRST_COLUMNS = honoured("metadata.stats-keep-first-n-columns").default("-1");

    // The changelog.
    CHANGELOG_FILE_PREFIX = honoured("changelog-file.prefix").default("changelog-");
    DELETE_FORCES_CHANGELOG = honoured("delete.force-produce-changelog").default("false");

    // Commits.
    COMMIT_MAX_RETRIES = honoured("commit.max-retries").default("10");
    COMMIT_MIN_RETRY_WAIT = honoured("commit.min-retry-wait").default("10 ms");
    COMMIT_MAX_RETRY_WAIT = honoured("commit.max-retry-wait").default("10 s");
    COMMIT_USER_PREFIX = honoured("commit.user-prefix");
    MANIFEST_COMPRESSION = honoured("manifest.compression").default("zstd");
    MANIFEST_TARGET_SIZE = honoured("manifest.target-file-size").default("8 mb");
    MANIFEST_MERGE_MIN_COUNT = honoured("manifest.merge-min-count").default("30");

    // Compaction.
    WRITE_ONLY = honoured("write-only").default("false").common().fallbacks(&["write.compaction-skip"]);
    COMPACTION_TRIGGER = honoured("num-sorted-run.compaction-trigger").default("5").only(KeyedTables);
    NUM_LEVELS = honoured("num-levels").only(KeyedTables);
    FULL_COMPACTION_DELTA_COMMITS = honoured("full-compaction.delta-commits").common();
    OVERWRITE_UPGRADE = honoured("overwrite-upgrade").default("true").only(KeyedTables);
    FORCE_LOOKUP = honoured("force-lookup").default("false").on_change(FixedWithData).only(KeyedTables);
    OPTIMIZATION_INTERVAL = honoured("compaction.optimization-interval").common();
    MAX_SIZE_AMPLIFICATION = honoured("compaction.max-size-amplification-percent").default("200").only(KeyedTables);
    SIZE_RATIO = honoured("compaction.size-ratio").default("1").only(KeyedTables);
    TOTAL_SIZE_THRESHOLD = honoured("compaction.total-size-threshold").only(KeyedTables);
    INCREMENTAL_SIZE_THRESHOLD = honoured("compaction.incremental-size-threshold").only(KeyedTables);
    FORCE_UP_LEVEL_ZERO = honoured("compaction.force-up-level-0").default("false").only(KeyedTables);
    COMPACTION_MIN_FILES = honoured("compaction.min.file-num").default("5");
    SMALL_FILE_RATIO = honoured("compaction.small-file-ratio").default("0.7");
    DELETE_RATIO_THRESHOLD = honoured("compaction.delete-ratio-threshold").default("0.2").only(AppendTables);

    // Expiry.
    SNAPSHOTS_RETAINED_MIN = honoured("snapshot.num-retained.min").default("10").common();
    SNAPSHOTS_RETAINED_MAX = honoured("snapshot.num-retained.max").common();
    SNAPSHOT_TIME_RETAINED = honoured("snapshot.time-retained").default("1 h").common();
    SNAPSHOT_EXPIRE_LIMIT = honoured("snapshot.expire.limit").default("50");

    // Iceberg publication. `latest-storage` holds the storage of a table with `latest` visibility, where Java's
    // publisher does not look.
    ICEBERG_STORAGE = publication("metadata.iceberg.storage").default("disabled").common();
    ICEBERG_LATEST_STORAGE = publication("metadata.iceberg.latest-storage");
    ICEBERG_STORAGE_LOCATION = publication("metadata.iceberg.storage-location");
    ICEBERG_FORMAT_VERSION = publication("metadata.iceberg.format-version").default("2");
    ICEBERG_VISIBILITY = publication("metadata.iceberg.visibility").default("compacted");
    ICEBERG_MANIFEST_COMPRESSION = publication("metadata.iceberg.manifest-compression").default("deflate");
    ICEBERG_LEGACY_MANIFESTS = publication("metadata.iceberg.manifest-legacy-version").default("false");
    ICEBERG_MERGE_MIN_MANIFESTS = publication("metadata.iceberg.compaction.min.file-num").default("10");
    ICEBERG_MERGE_MAX_MANIFESTS = publication("metadata.iceberg.compaction.max.file-num").default("50");
    ICEBERG_DELETE_AFTER_COMMIT = publication("metadata.iceberg.delete-after-commit.enabled").default("true");
    ICEBERG_PREVIOUS_VERSIONS = publication("metadata.iceberg.previous-versions-max").default("5");

    // Java holds these immutable.
    PATH = ignored("path").on_change(FixedWithData);
    DYNAMIC_BUCKET_INITIAL_BUCKETS = ignored("dynamic-bucket.initial-buckets").on_change(FixedWithData);
    BLOB_DESCRIPTOR_FIELD = ignored("blob-descriptor-field").on_change(FixedWithData);
    BLOB_VIEW_FIELD = ignored("blob-view-field").on_change(FixedWithData);

    // Refused for reading and writing.
    TYPE = unreadable("type", &["table", "materialized-table"]).on_change(FixedWithData);
    DATA_EVOLUTION = unreadable("data-evolution.enabled", &["false"]).on_change(FixedWithData);
    CHAIN_TABLE = unreadable("chain-table.enabled", &["false"]);
    QUERY_AUTH = unreadable("query-auth.enabled", &["false"]);
    SNAPSHOT_ORDERING = unreadable("sequence.snapshot-ordering", &["false"]).on_change(FixedWithData);
    POSTPONE_MERGE_ON_READ = unreadable("postpone.merge-on-read", &["false"]);
    BATCH_SCAN_MODE = unreadable("batch-scan-mode", &["none"]);
    BRANCH = unreadable("branch", &["main"]);
    SCAN_MODE = unreadable("scan.mode", &["default", "latest", "latest-full", "full"]);
    SCAN_FALLBACK_BRANCH = unreadable("scan.fallback-branch", &[""]);
    SCAN_PRIMARY_BRANCH = unreadable("scan.primary-branch", &[""]);
    SCAN_BUCKET = unreadable("scan.bucket", &[]);
    SCAN_SNAPSHOT_ID = unreadable("scan.snapshot-id", &[]);
    SCAN_TAG_NAME = unreadable("scan.tag-name", &[]);
    SCAN_VERSION = unreadable("scan.version", &[]);
    SCAN_TIMESTAMP = unreadable("scan.timestamp", &[]);
    SCAN_TIMESTAMP_MILLIS = unreadable("scan.timestamp-millis", &[]);
    SCAN_WATERMARK = unreadable("scan.watermark", &[]);
    SCAN_CREATION_TIME = unreadable("scan.creation-time-millis", &[]);
    SCAN_FILE_CREATION_TIME = unreadable("scan.file-creation-time-millis", &[]);
    INCREMENTAL_BETWEEN = unreadable("incremental-between", &[]);
    INCREMENTAL_BETWEEN_TIMESTAMP = unreadable("incremental-between-timestamp", &[]);
    INCREMENTAL_TO_AUTO_TAG = unreadable("incremental-to-auto-tag", &[]);

    // Refused for writing.
    FILE_FORMAT = unwritable("file.format", &["parquet"]).common();
    FILE_FORMAT_PER_LEVEL = unwritable("file.format.per.level", &[""]);
    FILE_COMPRESSION_PER_LEVEL = unwritable("file.compression.per.level", &[""]);
    STATS_MODE_PER_LEVEL = unwritable("metadata.stats-mode.per.level", &[""]);
    CHANGELOG_PRODUCER = unwritable("changelog-producer", &["none", "input"]).default("none").common()
        .on_change(AffectsWrites);
    CHANGELOG_FILE_FORMAT = unwritable("changelog-file.format", &["parquet"]);
    CHANGELOG_FILE_COMPRESSION = unwritable("changelog-file.compression", &[]);
    CHANGELOGS_RETAINED_MIN = unwritable("changelog.num-retained.min", &[]);
    CHANGELOGS_RETAINED_MAX = unwritable("changelog.num-retained.max", &[]);
    CHANGELOG_TIME_RETAINED = unwritable("changelog.time-retained", &[]);
    EXTERNAL_PATHS_STRATEGY = unwritable("data-file.external-paths.strategy", &["none"]);
    ROW_TRACKING = unwritable("row-tracking.enabled", &["false"]).on_change(FixedWithData);
    SEQUENCE_NUMBER_INIT_MODE = unwritable("write.sequence-number-init-mode", &["scan"]);
    PK_CLUSTERING_OVERRIDE = unwritable("pk-clustering-override", &["false"]).on_change(FixedWithData);
    INCREMENTAL_CLUSTERING = unwritable("clustering.incremental", &["false"]);
    RECORD_EXPIRE_TIME = unwritable("record-level.expire-time", &[]);
    PARTITION_EXPIRATION_TIME = unwritable("partition.expiration-time", &[]);
    CROSS_PARTITION_INDEX_TTL = unwritable("cross-partition-upsert.index-ttl", &[]);
    TAG_AUTOMATIC_CREATION = unwritable("tag.automatic-creation", &["none"]);
    COMMIT_CALLBACKS = unwritable("commit.callbacks", &[""]);
    TAG_CALLBACKS = unwritable("tag.callbacks", &[""]);
    METASTORE_PARTITIONED_TABLE = unwritable("metastore.partitioned-table", &["false"]);
    METASTORE_TAG_TO_PARTITION = unwritable("metastore.tag-to-partition", &[]);
    VARIANT_SHREDDING_SCHEMA = unwritable("variant.shreddingSchema", &[]);
    VARIANT_INFER_SHREDDING = unwritable("variant.inferShreddingSchema", &["false"]);
    LOOKUP_REMOTE_FILE = unwritable("lookup.remote-file.enabled", &["false"]);
    BLOB_FIELD = unwritable("blob-field", &[""]).on_change(FixedWithData);
    VECTOR_FIELD = unwritable("vector-field", &[""]);
    FILE_INDEX_COLUMNS = unwritable("file-index.*.columns", &[]);
    INDEX_COLUMNS = unwritable("*.index.columns", &[]);
    MAP_STORAGE_LAYOUT = unwritable("*.map.storage-layout", &[]);
}

/// Returns the option that a table's key sets, if this crate knows it.
pub(crate) fn find(key: &str) -> Option<&'static OptionSpec> {
    ALL.iter().copied().find(|spec| spec.matches(key))
}

/// Returns the common option that an unknown key is a near miss of, if there is one.
pub(crate) fn suggestion_for(key: &str) -> Suggestion {
    Suggestion::among(key, ALL.iter().filter(|spec| spec.is_common).map(|spec| spec.key))
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    /// Returns the code spans in one column of the tables under a heading, other than the values after a `=`.
    fn documented(page: &str, heading: &str, column: usize) -> BTreeSet<String> {
        let section = page.split("\n## ").find(|section| section.lines().next() == Some(heading)).unwrap();
        let cells = section.lines().filter(|line| line.starts_with('|')).filter_map(|row| row.split('|').nth(column));
        let spans = cells.flat_map(|cell| cell.split('`').skip(1).step_by(2));
        spans.map(|span| span.split(" = ").next().unwrap().to_owned()).collect()
    }

    fn listed(is_wanted: fn(Support) -> bool) -> BTreeSet<String> {
        let specs = ALL.iter().filter(|spec| is_wanted(spec.support));
        specs.flat_map(|spec| [&[spec.key], spec.fallback_keys].concat()).map(str::to_owned).collect()
    }

    #[test]
    fn the_manual_lists_each_option_under_what_is_done_about_it() {
        let page = include_str!("../../../docs/options.md");
        assert_eq!(documented(page, "Honoured", 2), listed(|support| support == Support::Honoured));
        assert_eq!(
            documented(page, "Refused for reading and writing", 2),
            listed(|support| matches!(support, Support::RefusedForReading { .. }))
        );
        assert_eq!(
            documented(page, "Refused for writing", 2),
            listed(|support| matches!(support, Support::RefusedForWriting { .. }))
        );
    }

    #[test]
    fn the_manual_lists_each_publication_option() {
        let page = include_str!("../../../docs/publishing.md");
        let mut names = documented(page, "Options", 1);
        names.remove("table-properties.NAME");
        let keys: BTreeSet<_> = names.iter().map(|name| format!("metadata.iceberg.{name}")).collect();
        assert_eq!(keys, listed(|support| support == Support::Publication));
    }

    #[test]
    fn each_key_leads_to_its_own_option() {
        for spec in ALL {
            assert_eq!(find(&spec.key_for("c")), Some(*spec));
        }
    }
}
