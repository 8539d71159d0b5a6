//! Turning the paths and URLs that users type, and that metadata stores, into locations.

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::local::LocalFileSystem;
use object_store::path::Path;

#[cfg(feature = "cloud")]
use super::cloud::connect;
use super::{Location, Store};
use crate::error::{Result, bail, error};
use crate::tasks::{blocking, on_heap};

/// How the names of an object store's options start.
pub(super) const STORE_OPTION_PREFIXES: [&str; 5] = ["s3.", "s3a.", "fs.s3a.", "fs.oss.", "oss."];

pub(crate) fn is_store_option(key: &str) -> bool {
    STORE_OPTION_PREFIXES.iter().any(|prefix| key.starts_with(prefix))
}

impl Location {
    /// Opens a local path or a URL. Without a client, the URL's scheme and the options choose one.
    pub(crate) async fn open(
        text: &str,
        client: Option<Arc<dyn ObjectStore>>,
        options: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let (prefix, path) = split(text);
        let (is_local, is_url, given) =
            (prefix.is_empty() && client.is_none(), text.starts_with("file:"), path.to_owned());
        let path = match prefix {
            "" => blocking(move || local_path(&if is_url { decode_file_url(&given) } else { given })).await??,
            _ => parse(path)?,
        };
        if is_local {
            let path = PathBuf::from(format!("/{path}"));
            if let Some(file) =
                blocking(move || path.ancestors().find(|above| above.is_file()).map(PathBuf::from)).await?
            {
                bail!(
                    Invalid,
                    "{} is a file, but a warehouse or a table is a folder; give the folder's path",
                    file.display()
                );
            }
        }
        let client = match client {
            Some(client) => client,
            None if is_local => Arc::new(LocalFileSystem::new()),
            None => on_heap(|| connect(prefix, options)).await?,
        };
        Ok(Self {
            store: Arc::new(Store {
                client,
                prefix: prefix.to_owned(),
                is_local,
                has_conditional_put: Default::default(),
            }),
            path,
        })
    }

    /// Resolves an absolute path or URI that this table's metadata holds.
    pub(crate) fn resolve(&self, uri: &str) -> Result<Self> {
        let (prefix, path) = split(uri);
        let s3_alike = |prefix: &str| prefix.replacen("s3a://", "s3://", 1).replacen("s3n://", "s3://", 1);
        if s3_alike(prefix) != s3_alike(&self.store.prefix) {
            bail!(
                Unsupported,
                "{uri} is in another store than {self}; files of one table must share a bucket or file system"
            );
        }
        Ok(self.with_path(parse(path)?))
    }

    /// The `scheme://authority` of a location that is not a local path.
    pub(crate) fn store_url(text: &str) -> Option<&str> {
        Some(split(text).0).filter(|prefix| !prefix.is_empty())
    }
}

/// Splits off `scheme://authority`, which is empty for local files.
fn split(text: &str) -> (&str, &str) {
    if let Some(path) = text.strip_prefix("file:") {
        return ("", path.strip_prefix("//").unwrap_or(path));
    }
    match text.split_once("://") {
        Some((scheme, rest)) if scheme.chars().all(|c| c.is_ascii_alphanumeric()) => {
            text.split_at(scheme.len() + 3 + rest.find('/').unwrap_or(rest.len()))
        }
        _ => ("", text),
    }
}

/// Hadoop writes `file:` paths literally, while URL libraries escape them: an existing literal path wins.
fn decode_file_url(path: &str) -> String {
    match Path::from_url_path(path) {
        Ok(decoded) if path.starts_with('/') && !std::path::Path::new(path).exists() => format!("/{decoded}"),
        _ => path.to_owned(),
    }
}

fn parse(path: &str) -> Result<Path> {
    Path::parse(path).map_err(|cause| error!(Invalid, "{path:?} is not a usable path: {cause}"))
}

fn local_path(text: &str) -> Result<Path> {
    let absolute =
        std::path::absolute(text).map_err(|cause| error!(Invalid, "{text:?} is not a usable path: {cause}"))?;
    let mut resolved = PathBuf::new();
    for component in absolute.components() {
        if component == Component::ParentDir {
            // `link/..` is the parent of the link's target.
            resolved = resolved.canonicalize().unwrap_or(resolved);
            resolved.pop();
        } else {
            resolved.push(component);
        }
    }
    parse(resolved.to_str().ok_or_else(|| error!(Invalid, "the path {text:?} is not UTF-8"))?)
}

#[cfg(not(feature = "cloud"))]
async fn connect(prefix: &str, _: &BTreeMap<String, String>) -> Result<Arc<dyn ObjectStore>> {
    bail!(Unsupported, "cannot open {prefix}: enable the crate's `cloud` feature, or pass your own ObjectStore")
}
