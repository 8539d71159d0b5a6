//! The REST client's options, under Iceberg's names, and the URLs and headers that follow from them.

use std::collections::BTreeMap;

use reqwest::{Method, Request};
use url::Url;

use crate::error::{Result, bail};
use crate::services::http::{request, service_url, set_header};

pub(super) struct Config {
    pub uri: Url,
    options: BTreeMap<String, String>,
}

impl Config {
    pub(super) fn new(options: BTreeMap<String, String>) -> Result<Self> {
        let Some(uri) = options.get("uri") else { bail!(Invalid, "a REST catalog needs a 'uri'") };
        let config = Self { uri: service_url("uri", uri)?, options };
        config.check_auth()?;
        Ok(config)
    }

    /// Refuses ways to sign in that would otherwise end in a puzzling 401.
    fn check_auth(&self) -> Result<()> {
        let kind = self.get("auth.type").unwrap_or("none").to_ascii_lowercase();
        if !["none", "basic", "oauth2", "sigv4"].contains(&kind.as_str()) {
            bail!(Unsupported, "REST option 'rest.auth.type' must be none, basic, oauth2 or sigv4");
        }
        self.token_url()?;
        self.add_headers(&mut request(Method::GET, self.uri.clone(), None)?)
    }

    /// Returns an option, with or without `rest.` before its name. Iceberg starts some names with that, which users
    /// leave out after `metadata.iceberg.rest.`.
    pub(super) fn get(&self, key: &str) -> Option<&str> {
        self.options.get(key).or_else(|| self.options.get(&format!("rest.{key}"))).map(String::as_str)
    }

    /// Returns the URL of a path below the catalog's address. `path` is percent-encoded already.
    pub(super) fn url(&self, path: &str) -> Url {
        let mut url = self.uri.clone();
        url.set_path(&format!("{}/{path}", self.uri.path().trim_end_matches('/')));
        url
    }

    /// Returns the URL at which OAuth2 tokens are issued.
    pub(super) fn token_url(&self) -> Result<Url> {
        match self.get("oauth2-server-uri").unwrap_or("v1/oauth/tokens") {
            absolute if absolute.contains("://") => service_url("oauth2-server-uri", absolute),
            relative => Ok(self.url(relative.trim_start_matches('/'))),
        }
    }

    /// Sets the headers that the `header.*` options give.
    pub(super) fn add_headers(&self, request: &mut Request) -> Result<()> {
        for (key, value) in &self.options {
            if let Some(name) = key.strip_prefix("header.") {
                set_header(request, name, value)?;
            }
        }
        Ok(())
    }
}
