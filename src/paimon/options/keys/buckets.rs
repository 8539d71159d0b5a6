//! The options about how rows are spread over buckets.

use super::declare::*;

options! {
    BUCKET = honoured("bucket").default("-1").common().on_change(AffectsWrites);
    BUCKET_KEY = honoured("bucket-key").common().of_columns().on_change(FixedWithData);
    BUCKET_FUNCTION = honoured("bucket-function.type").default("default").on_change(FixedWithData);
    DYNAMIC_BUCKET_TARGET_ROWS = honoured("dynamic-bucket.target-row-num").default("2000000");
    DYNAMIC_BUCKET_MAX_BUCKETS = honoured("dynamic-bucket.max-buckets").default("-1").only(DynamicBuckets);
    DYNAMIC_BUCKET_INITIAL_BUCKETS = ignored("dynamic-bucket.initial-buckets").on_change(FixedWithData);
    CROSS_PARTITION_INDEX_TTL = unwritable("cross-partition-upsert.index-ttl", &[]);
    POSTPONE_MERGE_ON_READ = unreadable("postpone.merge-on-read", &["false"]);
}
