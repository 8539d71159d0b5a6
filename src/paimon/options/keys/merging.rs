//! The options about how the records of a key become a row.

use super::declare::*;

options! {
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
    AGGREGATE_FUNCTION = honoured("fields.*.aggregate-function").on_change(AffectsMerging);
    DEFAULT_AGGREGATE_FUNCTION = honoured("fields.default-aggregate-function").on_change(AffectsMerging);
    IGNORE_RETRACT = honoured("fields.*.ignore-retract").on_change(AffectsMerging).only(ItsColumn);
    DISTINCT = honoured("fields.*.distinct").on_change(AffectsMerging).only(ItsColumn);
    LIST_AGG_DELIMITER = honoured("fields.*.list-agg-delimiter").on_change(AffectsMerging);
    SUM_FAIL_ON_OVERFLOW = honoured("fields.*.sum.fail-on-overflow").on_change(AffectsMerging).only(ItsColumn);
    PRODUCT_FAIL_ON_OVERFLOW = honoured("fields.*.product.fail-on-overflow").on_change(AffectsMerging).only(ItsColumn);
    NESTED_KEY = honoured("fields.*.nested-key").on_change(AffectsMerging);
    NESTED_KEY_NULL_STRATEGY = honoured("fields.*.nested-key-null-strategy").on_change(AffectsMerging).only(ItsColumn);
    NESTED_SEQUENCE_FIELD = honoured("fields.*.nested-sequence-field").on_change(AffectsMerging);
    COUNT_LIMIT = honoured("fields.*.count-limit").on_change(AffectsMerging).only(ItsColumn);
    TS_FIELD = honoured("fields.*.ts-field").on_change(AffectsMerging);
    DELETION_VECTORS = honoured("deletion-vectors.enabled").default("false").common().on_change(FixedWithData);
    DELETION_VECTORS_BITMAP64 = honoured("deletion-vectors.bitmap64").default("false").common();
    DELETION_VECTORS_MERGE_ON_READ = honoured("deletion-vectors.merge-on-read").default("false");
    SNAPSHOT_ORDERING = unreadable("sequence.snapshot-ordering", &["false"]).on_change(FixedWithData);
    SEQUENCE_NUMBER_INIT_MODE = unwritable("write.sequence-number-init-mode", &["scan"]).only(KeyedTables);
}
