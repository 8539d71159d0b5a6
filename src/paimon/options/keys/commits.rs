//! The options about commits and their manifests.

use super::declare::*;

options! {
    COMMIT_MAX_RETRIES = honoured("commit.max-retries").default("10");
    COMMIT_MIN_RETRY_WAIT = honoured("commit.min-retry-wait").default("10 ms");
    COMMIT_MAX_RETRY_WAIT = honoured("commit.max-retry-wait").default("10 s");
    COMMIT_USER_PREFIX = honoured("commit.user-prefix");
    MANIFEST_COMPRESSION = honoured("manifest.compression").default("zstd");
    MANIFEST_TARGET_SIZE = honoured("manifest.target-file-size").default("8 mb");
    MANIFEST_MERGE_MIN_COUNT = honoured("manifest.merge-min-count").default("30");
    COMMIT_CALLBACKS = unwritable("commit.callbacks", &[""]);
    COMMIT_LISTENERS = unwritable("commit.custom-listeners", &[""]);
    // Earlier releases of Java had these two, and their readers would miss our commits.
    MANIFEST_FORMAT = unwritable("manifest.format", &["avro"]);
    LOG_SYSTEM = unwritable("log.system", &["none"]);
    METASTORE_PARTITIONED_TABLE = honoured("metastore.partitioned-table").default("false").only(PartitionedTables);
    MARK_DONE_AT_END_OF_INPUT = honoured("partition.end-input-to-done").default("false").only(PartitionedTables);
    MARK_DONE_ACTION = honoured("partition.mark-done-action").default("success-file").only(PartitionedTables);
    MARK_DONE_IDLE_TIME = ignored("partition.idle-time-to-done").only(PartitionedTables);
}
