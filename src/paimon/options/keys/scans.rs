//! The options about which version of a table a query reads.

use super::declare::*;

options! {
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
}
