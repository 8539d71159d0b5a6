//! The options about how data files are written.

use super::declare::*;

options! {
    FILE_FORMAT = honoured("file.format").default("parquet").common();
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
    ORC_COMPRESSION = honoured("orc.compress");
    ORC_LEGACY_INSTANTS = honoured("orc.timestamp-ltz.legacy.type").default("true");
    AVRO_CODEC = honoured("avro.codec");
    DATA_FILE_PREFIX = honoured("data-file.prefix").default("data-");
    DATA_FILE_DIRECTORY = honoured("data-file.path-directory").on_change(FixedWithData);
    THIN_MODE = honoured("data-file.thin-mode").default("false");
    SUFFIX_INCLUDES_COMPRESSION = honoured("file.suffix.include.compression").default("false");
    INDEX_FILE_IN_DATA_FILE_DIR = honoured("index-file-in-data-file-dir").default("false").on_change(FixedWithData);
    STATS_MODE = honoured("metadata.stats-mode").default("truncate(16)");
    FIELD_STATS_MODE = honoured("fields.*.stats-mode").only(ItsColumn);
    STATS_DENSE_STORE = honoured("metadata.stats-dense-store").default("true");
    STATS_KEEP_FIRST_COLUMNS = honoured("metadata.stats-keep-first-n-columns").default("-1");
    FILE_FORMAT_PER_LEVEL = honoured("file.format.per.level").only(KeyedTables);
    FILE_FORMAT_OF_LEVEL = honoured("file.format.per.level.*").only(KeyedTables);
    FILE_COMPRESSION_PER_LEVEL = honoured("file.compression.per.level").only(KeyedTables);
    FILE_COMPRESSION_OF_LEVEL = honoured("file.compression.per.level.*").only(KeyedTables);
    STATS_MODE_PER_LEVEL = honoured("metadata.stats-mode.per.level").only(KeyedTables);
    STATS_MODE_OF_LEVEL = honoured("metadata.stats-mode.per.level.*").only(KeyedTables);
    CHANGELOG_FILE_PREFIX = honoured("changelog-file.prefix").default("changelog-");
    CHANGELOG_FILE_FORMAT = honoured("changelog-file.format").only(KeyedTables);
    CHANGELOG_FILE_COMPRESSION = honoured("changelog-file.compression").only(KeyedTables);
    CHANGELOG_FILE_STATS_MODE = honoured("changelog-file.stats-mode").only(KeyedTables);
    EXTERNAL_PATHS_STRATEGY = unwritable("data-file.external-paths.strategy", &["none"]);
    VARIANT_SHREDDING_SCHEMA = unwritable("variant.shreddingSchema", &[]).only(VariantColumns);
    VARIANT_INFER_SHREDDING = unwritable("variant.inferShreddingSchema", &["false"]).only(VariantColumns);
    MAP_STORAGE_LAYOUT = unwritable("*.map.storage-layout", &["default"]);
}
