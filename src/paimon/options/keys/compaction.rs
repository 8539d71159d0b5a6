//! The options about compaction, and the changelog that it can produce.

use super::declare::*;

options! {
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
    COMMIT_FORCES_COMPACTION = honoured("commit.force-compact").default("false");
    FORCE_REWRITE_ALL_FILES = honoured("compaction.force-rewrite-all-files").default("false").only(KeyedTables);
    CHANGELOG_PRODUCER = honoured("changelog-producer").default("none").common().on_change(AffectsWrites);
    CHANGELOG_ROW_DEDUPLICATE = honoured("changelog-producer.row-deduplicate").default("false").only(KeyedTables);
    CHANGELOG_IGNORED_FIELDS = honoured("changelog-producer.row-deduplicate-ignore-fields").of_columns()
        .only(KeyedTables);
    CHANGELOG_IGNORES_UPDATE_BEFORE = honoured("changelog-producer.ignore-update-before").default("false")
        .only(KeyedTables);
    CHANGELOG_IGNORES_DELETE = honoured("changelog-producer.ignore-delete").default("false").only(KeyedTables);
    CHANGELOG_COMPACTION_INTERVAL = honoured("changelog-producer.compaction-interval").only(KeyedTables);
    DELETE_FORCES_CHANGELOG = honoured("delete.force-produce-changelog").default("false");
    RECORD_EXPIRE_TIME = honoured("record-level.expire-time").only(KeyedTables);
    RECORD_TIME_FIELD = honoured("record-level.time-field").of_columns().only(KeyedTables);
    PK_CLUSTERING_OVERRIDE = unwritable("pk-clustering-override", &["false"]).on_change(FixedWithData)
        .only(KeyedTables);
    INCREMENTAL_CLUSTERING = unwritable("clustering.incremental", &["false"]).only(AppendTables);
}
