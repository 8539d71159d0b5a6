//! The options about how rows are spread over buckets.

use super::declare::*;

options! {
    BUCKET = honoured("bucket").default("-1").common().on_change(AffectsWrites);
    BUCKET_KEY = honoured("bucket-key").common().of_columns().on_change(FixedWithData);
    BUCKET_FUNCTION = honoured("bucket-function.type").default("default").on_change(FixedWithData);
    DYNAMIC_BUCKET_TARGET_ROWS = honoured("dynamic-bucket.target-row-num").default("2000000");
    DYNAMIC_BUCKET_MAX_BUCKETS = honoured("dynamic-bucket.max-buckets").default("-1").only(DynamicBuckets);
    DYNAMIC_BUCKET_INITIAL_BUCKETS = ignored("dynamic-bucket.initial-buckets").on_change(FixedWithData);
    CROSS_PARTITION_INDEX_TTL = honoured("cross-partition-upsert.index-ttl").only(DynamicBuckets);
    POSTPONE_BATCH_WRITES_FIXED = honoured("postpone.batch-write-fixed-bucket").default("true").only(PostponedBuckets);
    POSTPONE_MAX_BUCKETS = honoured("postpone.batch-write-fixed-bucket.max-parallelism").default("2048")
        .only(PostponedBuckets);
    POSTPONE_RESCALE_LOAD_FACTOR = honoured("postpone.batch-write-fixed-bucket.rescale-load-factor").default("32")
        .only(PostponedBuckets);
    POSTPONE_DEFAULT_BUCKETS = honoured("postpone.default-bucket-num").only(PostponedBuckets);
    POSTPONE_TARGET_ROWS = honoured("postpone.target-row-num-per-bucket").only(PostponedBuckets);
    POSTPONE_TARGET_SIZE = honoured("postpone.target-size-per-bucket").default("1 gb").only(PostponedBuckets);
    POSTPONE_MERGE_ON_READ = honoured("postpone.merge-on-read").default("false").only(PostponedBuckets);
}
