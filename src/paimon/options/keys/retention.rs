//! The options about how long snapshots, changelogs, tags and partitions are kept.

use super::declare::*;

options! {
    SNAPSHOTS_RETAINED_MIN = honoured("snapshot.num-retained.min").default("10").common();
    SNAPSHOTS_RETAINED_MAX = honoured("snapshot.num-retained.max").common();
    SNAPSHOT_TIME_RETAINED = honoured("snapshot.time-retained").default("1 h").common();
    SNAPSHOT_EXPIRE_LIMIT = honoured("snapshot.expire.limit").default("50");
    CHANGELOGS_RETAINED_MIN = unwritable("changelog.num-retained.min", &[]);
    CHANGELOGS_RETAINED_MAX = unwritable("changelog.num-retained.max", &[]);
    CHANGELOG_TIME_RETAINED = unwritable("changelog.time-retained", &[]);
    PARTITION_EXPIRATION_TIME = unwritable("partition.expiration-time", &[]);
    TAG_AUTOMATIC_CREATION = unwritable("tag.automatic-creation", &["none"]);
    TAG_CALLBACKS = unwritable("tag.callbacks", &[""]);
    METASTORE_TAG_TO_PARTITION = unwritable("metastore.tag-to-partition", &[]);
}
