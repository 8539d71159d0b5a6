//! Keeps one client for each store in which a catalog's tables lie.

use std::collections::{BTreeMap, HashMap};
use std::fmt;

use tokio::sync::Mutex;

use super::location::Location;
use super::options::StoreAccess;
use crate::error::Result;

pub(crate) struct Stores {
    access: StoreAccess,
    /// A location in each store, by `scheme://authority`.
    opened: Mutex<HashMap<String, Location>>,
}

impl Stores {
    pub(crate) fn new(access: StoreAccess) -> Self {
        Self { access, opened: Mutex::default() }
    }

    pub(crate) fn options(&self) -> &BTreeMap<String, String> {
        &self.access.options
    }

    /// Opens an absolute path or a URL, as metadata holds it.
    pub(crate) async fn locate(&self, uri: &str) -> Result<Location> {
        let url = Location::store_url(uri).unwrap_or_default();
        let mut opened = self.opened.lock().await;
        if !opened.contains_key(url) {
            opened.insert(url.to_owned(), Location::open_with(&format!("{url}/"), &self.access).await?);
        }
        opened[url].resolve(uri)
    }

    /// Opens a path or a URL as a user has typed it.
    #[cfg(feature = "catalogs")]
    pub(crate) async fn open(&self, text: &str) -> Result<Location> {
        match Location::store_url(text) {
            Some(_) => self.locate(text).await,
            None => Location::open_with(text, &self.access).await,
        }
    }
}

/// Option values can be secrets.
impl fmt::Debug for Stores {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stores").finish_non_exhaustive()
    }
}
