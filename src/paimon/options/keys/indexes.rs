//! The options about indexes of data files.

use super::declare::*;

options! {
    BLOOM_FILTER_COLUMNS = honoured("file-index.bloom-filter.columns").of_columns();
    BLOOM_FILTER_ITEMS = honoured("file-index.bloom-filter.*.items");
    BLOOM_FILTER_FPP = honoured("file-index.bloom-filter.*.fpp");
    BITMAP_COLUMNS = honoured("file-index.bitmap.columns").of_columns();
    BITMAP_VERSION = honoured("file-index.bitmap.*.version");
    BITMAP_BLOCK_SIZE = honoured("file-index.bitmap.*.index-block-size");
    FILE_INDEX_IN_MANIFEST_THRESHOLD = honoured("file-index.in-manifest-threshold").default("500 b");
    FILE_INDEX_READ_ENABLED = honoured("file-index.read.enabled").default("true");
    // The other types of index. A key belongs to the first option that it fits.
    FILE_INDEX_COLUMNS = unwritable("file-index.*.columns", &[""]);
    INDEX_COLUMNS = unwritable("*.index.columns", &[""]);
    LOOKUP_REMOTE_FILE = unwritable("lookup.remote-file.enabled", &["false"]).only(KeyedTables);
}
