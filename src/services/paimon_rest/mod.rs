//! A client of Paimon's REST protocol: its configuration, authentication, routes and paging. `metastore::rest` makes a
//! catalog of it.

mod dlf;

use std::collections::{BTreeMap, HashSet};
use std::fmt;

pub(crate) use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::Value as Json;
use url::Url;

use self::dlf::DlfSigner;
use super::error::{ServiceError, ServiceResult};
use super::http::{Http, request, service_url, set_header};
use super::retry::RetryBudget;
use crate::error::{Result, bail, error};
use crate::paimon::options::Options;

enum Authentication {
    None,
    Bearer(String),
    Dlf(DlfSigner),
}

pub(crate) struct PaimonRest {
    http: Http,
    url: Url,
    authentication: Authentication,
    /// The user's options, between the server's defaults and its overrides.
    pub options: Options,
}

#[derive(Deserialize)]
struct Config {
    defaults: Option<BTreeMap<String, Option<String>>>,
    overrides: Option<BTreeMap<String, Option<String>>>,
}

impl PaimonRest {
    pub(crate) async fn connect(options: Options) -> Result<Self> {
        let Some(uri) = options.get("uri").map(str::trim) else {
            bail!(Invalid, "a REST catalog needs its address in 'uri', such as http://host:8080")
        };
        let url = service_url("uri", &format!("{}{uri}", if uri.contains("://") { "" } else { "http://" }))?;
        let http = Http::new("the Paimon REST catalog", &url)?;
        // "bear" is Java's spelling.
        let is_dlf = options.choice_at("token.provider", &[("bear", false), ("bearer", false), ("dlf", true)])?;
        let authentication = match options.get("token").map(str::trim) {
            _ if is_dlf => Authentication::Dlf(DlfSigner::new(&options, uri).await?),
            Some(token) => Authentication::Bearer(format!("Bearer {token}")),
            None if options.get("token.provider").is_some() => {
                bail!(Invalid, "'token.provider' = 'bear' needs a 'token'")
            }
            None => Authentication::None,
        };
        let secrets = options.0.iter().filter(|(key, _)| *key == "token" || key.starts_with("header."));
        secrets.for_each(|(_, secret)| http.add_secret(secret.trim()));
        let mut client = Self { http, url, authentication, options };

        let query: Vec<_> = client.options.get("warehouse").map(|name| ("warehouse", name)).into_iter().collect();
        let ask = || client.send("give its configuration", Method::GET, "/v1/config", &query, None);
        let config: Config = RetryBudget::retrying(ask).await?;
        let given = |layer: Option<BTreeMap<_, Option<_>>>| {
            layer.into_iter().flatten().filter_map(|(key, value)| Some((key, value?)))
        };
        client.options =
            Options(given(config.defaults).chain(client.options.0).chain(given(config.overrides)).collect());
        Ok(client)
    }

    /// Makes one attempt. `route` is the path after the prefix, a name to each segment, and `action` is for messages.
    pub(crate) async fn call<T: DeserializeOwned>(
        &self,
        action: &str,
        method: Method,
        route: &[&str],
        body: Option<&Json>,
    ) -> ServiceResult<T> {
        self.send(action, method, &self.path(route), &[], body).await
    }

    /// Returns the names under `key` on all pages of a list.
    pub(crate) async fn list(&self, action: &str, route: &[&str], key: &str) -> ServiceResult<Vec<String>> {
        let path = self.path(route);
        let mut names = Vec::new();
        let mut token = String::new();
        let mut tokens = HashSet::new();
        while tokens.insert(token.clone()) {
            let query = if token.is_empty() { Vec::new() } else { vec![("pageToken", token.as_str())] };
            let page: Json = self.send(action, Method::GET, &path, &query, None).await?;
            names.extend(page[key].as_array().into_iter().flatten().filter_map(Json::as_str).map(str::to_owned));
            page["nextPageToken"].as_str().unwrap_or_default().clone_into(&mut token);
            if token.is_empty() {
                return Ok(names);
            }
        }
        Err(error!(Storage, "{self} repeats a page when asked to {action}").into())
    }

    /// Keeps a value that the server has handed out from appearing in messages.
    pub(crate) fn add_secret(&self, secret: &str) {
        self.http.add_secret(secret);
    }

    fn path(&self, route: &[&str]) -> String {
        let segments = self.options.get("prefix").into_iter().chain(route.iter().copied());
        let encoded =
            |name: &str| url::form_urlencoded::byte_serialize(name.as_bytes()).collect::<String>().replace('+', "%20");
        segments.fold("/v1".to_owned(), |path, name| format!("{path}/{}", encoded(name)))
    }

    async fn send<T: DeserializeOwned>(
        &self,
        action: &str,
        method: Method,
        path: &str,
        query: &[(&str, &str)],
        body: Option<&Json>,
    ) -> ServiceResult<T> {
        let mut url = self.url.clone();
        url.set_path(&format!("{}{path}", self.url.path().trim_end_matches('/')));
        url.set_query(None);
        if !query.is_empty() {
            url.query_pairs_mut().extend_pairs(query);
        }
        let mut request = request(method, url, body.map(|body| ("application/json", body.to_string())))?;
        for (key, value) in &self.options.0 {
            key.strip_prefix("header.").map_or(Ok(()), |name| set_header(&mut request, name, value))?;
        }
        match &self.authentication {
            Authentication::None => {}
            Authentication::Bearer(value) => set_header(&mut request, "authorization", value)?,
            Authentication::Dlf(signer) => signer.sign(&mut request, path, &self.http).await?,
        }
        let mut response = self.http.send(request).await?;
        if response.is_success() {
            if response.body.is_empty() {
                response.body = "null".into();
            }
            return self.http.parse(action, &response);
        }
        let body: Json = serde_json::from_slice(&response.body).unwrap_or_default();
        let error = self.http.status_error(action, response.status, body["message"].as_str().unwrap_or_default());
        Err(match (response.status, body["resourceType"].as_str()) {
            (ServiceError::NOT_FOUND, Some("SNAPSHOT")) => ServiceError::new(ServiceError::NO_SNAPSHOT, error.message),
            _ => error,
        })
    }
}

impl fmt::Display for PaimonRest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.http.service)
    }
}
