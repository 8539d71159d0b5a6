//! The options about how long snapshots, changelogs, consumers, tags and partitions are kept.

use super::declare::*;

options! {
    SNAPSHOTS_RETAINED_MIN = honoured("snapshot.num-retained.min").default("10").common();
    SNAPSHOTS_RETAINED_MAX = honoured("snapshot.num-retained.max").common();
    SNAPSHOT_TIME_RETAINED = honoured("snapshot.time-retained").default("1 h").common();
    SNAPSHOT_EXPIRE_LIMIT = honoured("snapshot.expire.limit").default("50");
    CLEAN_EMPTY_DIRECTORIES = honoured("snapshot.clean-empty-directories")
        .fallbacks(&["snapshot.expire.clean-empty-directories"])
        .default("false");

    CHANGELOGS_RETAINED_MIN = honoured("changelog.num-retained.min");
    CHANGELOGS_RETAINED_MAX = honoured("changelog.num-retained.max");
    CHANGELOG_TIME_RETAINED = honoured("changelog.time-retained");

    CONSUMER_EXPIRATION_TIME = honoured("consumer.expiration-time");
    CONSUMER_CHANGELOG_ONLY = honoured("consumer.changelog-only").default("false");

    PARTITION_EXPIRATION_TIME = honoured("partition.expiration-time").common();
    PARTITION_EXPIRATION_STRATEGY = honoured("partition.expiration-strategy").default("values-time");
    PARTITION_EXPIRATION_CHECK_INTERVAL = honoured("partition.expiration-check-interval").default("1 h");
    PARTITION_EXPIRATION_MAX_NUM = honoured("partition.expiration-max-num").default("100");
    PARTITION_EXPIRATION_BATCH_SIZE = honoured("partition.expiration-batch-size");
    END_INPUT_CHECK_PARTITION_EXPIRE = honoured("end-input.check-partition-expire").default("false");
    PARTITION_TIMESTAMP_PATTERN = honoured("partition.timestamp-pattern");
    PARTITION_TIMESTAMP_FORMATTER = honoured("partition.timestamp-formatter");
    PARTITION_TIMESTAMP_STRICT = honoured("partition.timestamp-format.strict").default("false");

    TAG_AUTOMATIC_CREATION = honoured("tag.automatic-creation").default("none").common();
    TAG_CREATION_PERIOD = honoured("tag.creation-period").default("daily");
    TAG_CREATION_PERIOD_DURATION = honoured("tag.creation-period-duration");
    TAG_CREATION_DELAY = honoured("tag.creation-delay").default("0 ms");
    TAG_PERIOD_FORMATTER = honoured("tag.period-formatter").default("with_dashes");
    TAG_AUTOMATIC_COMPLETION = honoured("tag.automatic-completion").default("false");
    TAG_BATCH_NAME = honoured("tag.batch.customized-name");
    TAGS_RETAINED_MAX = honoured("tag.num-retained-max");
    TAG_DEFAULT_TIME_RETAINED = honoured("tag.default-time-retained");
    TAG_TIME_EXPIRE_ENABLED = honoured("tag.time-expire-enabled").default("true");
    TAG_CREATE_SUCCESS_FILE = honoured("tag.create-success-file").default("false");
    PROCESS_TIME_ZONE = honoured("sink.process-time-zone");
    WATERMARK_TIME_ZONE = honoured("sink.watermark-time-zone").default("UTC");
    TAG_CALLBACKS = unwritable("tag.callbacks", &[""]);
    METASTORE_TAG_TO_PARTITION = unwritable("metastore.tag-to-partition", &[]);
}
