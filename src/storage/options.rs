//! Tells the options of an object store from a catalog's other options.

/// How the names of an object store's options start.
pub(super) const STORE_OPTION_PREFIXES: [&str; 5] = ["s3.", "s3a.", "fs.s3a.", "fs.oss.", "oss."];

pub(crate) fn is_store_option(key: &str) -> bool {
    STORE_OPTION_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}
