//! Turns the paths and URLs that users type, and that metadata stores, into locations, and chooses their backend.

use std::collections::BTreeMap;
use std::path::{Component, PathBuf};
use std::sync::Arc;

use object_store::ObjectStore;
use object_store::path::Path;

use super::backend::Backend;
#[cfg(feature = "cloud")]
use super::cloud::connect;
use super::local::LocalBackend;
use super::location::{Location, Store};
use super::object::ObjectBackend;
use crate::error::{Result, bail, error};
use crate::tasks::{blocking, on_heap};

impl Location {
    /// Opens a local path or a URL. Without a client, the URL's scheme and the options choose one.
    pub(crate) async fn open(
        text: &str,
        client: Option<Arc<dyn ObjectStore>>,
        options: &BTreeMap<String, String>,
    ) -> Result<Self> {
        let (prefix, path) = split(text);
        let path = if prefix.is_empty() {
            let is_url = text.starts_with("file:");
            let given = path.to_owned();
            blocking(move || local_path(&if is_url { decode_file_url(&given) } else { given })).await??
        } else {
            parse(path)?
        };
        let is_addressable = client.is_none() || !prefix.is_empty();
        let backend: Box<dyn Backend> = match client {
            Some(client) => Box::new(ObjectBackend(client)),
            None if prefix.is_empty() => {
                check_no_part_is_a_file(&path).await?;
                Box::new(LocalBackend::new())
            }
            None => Box::new(ObjectBackend(on_heap(|| connect(prefix, options)).await?)),
        };
        let prefix = prefix.to_owned();
        let store = Store { backend, prefix, is_addressable, has_conditional_put: Default::default() };
        Ok(Self { store: Arc::new(store), path })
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

    /// Returns the `scheme://authority` of a location that is not a local path.
    pub(crate) fn store_url(text: &str) -> Option<&str> {
        Some(split(text).0).filter(|prefix| !prefix.is_empty())
    }
}

async fn check_no_part_is_a_file(path: &Path) -> Result<()> {
    let path = PathBuf::from(format!("/{path}"));
    let file = blocking(move || path.ancestors().find(|above| above.is_file()).map(PathBuf::from)).await?;
    if let Some(file) = file {
        bail!(Invalid, "{} is a file, but a warehouse or a table is a folder; give the folder's path", file.display());
    }
    Ok(())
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
    Path::parse(path).map_err(|cause| error!(Invalid, source: cause, "{path:?} is not a usable path: {cause}"))
}

fn local_path(text: &str) -> Result<Path> {
    let absolute = std::path::absolute(text)
        .map_err(|cause| error!(Invalid, source: cause, "{text:?} is not a usable path: {cause}"))?;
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
