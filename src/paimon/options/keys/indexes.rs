//! The options about indexes of data files.

use super::declare::*;

options! {
    FILE_INDEX_COLUMNS = unwritable("file-index.*.columns", &[]);
    INDEX_COLUMNS = unwritable("*.index.columns", &[]);
    LOOKUP_REMOTE_FILE = unwritable("lookup.remote-file.enabled", &["false"]);
}
