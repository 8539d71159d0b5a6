//! A client of the Iceberg REST catalog protocol, with the calls that publishing and reading published tables need.

mod auth;
mod config;

use std::collections::{BTreeMap, HashSet};
use std::fmt;

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use reqwest::Method;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value as Json, json};
use url::Url;

use self::config::Config;
use super::entry_name::EntryName;
use super::error::{ServiceError, ServiceResult};
use super::http::{Http, Response, request};
use crate::cache::Weigh;
use crate::error::{Result, bail};
use crate::iceberg::metadata::TableMetadata;
use crate::paimon::secrets::is_secret_of_rest_client;
use crate::tasks::on_heap;

const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');

/// What a registration does if the catalog has a table of that name.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(crate) enum IfExists {
    Fail,
    Overwrite,
}

pub(crate) struct RestClient {
    http: Http,
    config: Config,
    session: auth::Session,
    /// What the service says that it offers. `None` when it does not say.
    endpoints: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct ServerConfig {
    defaults: Option<BTreeMap<String, Option<String>>>,
    overrides: Option<BTreeMap<String, Option<String>>>,
    endpoints: Option<Vec<String>>,
}

#[derive(Deserialize)]
struct LoadedTable {
    metadata: TableMetadata,
}

impl RestClient {
    /// Refuses bad options without asking the service.
    pub(crate) fn check(options: &BTreeMap<String, String>) -> Result<()> {
        Config::new(options.clone()).map(drop)
    }

    /// Asks the service for its configuration.
    pub(crate) async fn connect(options: &BTreeMap<String, String>) -> ServiceResult<Self> {
        let config = Config::new(options.clone())?;
        let http = Http::new("the Iceberg REST catalog", &config.uri)?;
        for (key, value) in options {
            if is_secret_of_rest_client(key) {
                http.add_secret(value);
            }
        }
        let client = Self { http, config, session: auth::Session::default(), endpoints: None };

        let mut url = client.config.url("v1/config");
        if let Some(warehouse) = client.config.get("warehouse") {
            set_query(&mut url, "warehouse", warehouse);
        }
        let server: ServerConfig = match client.call_json("give its configuration", Method::GET, url, None).await {
            Err(error) if error.has_status(ServiceError::NOT_FOUND) => {
                let message = format!("{}; check 'uri', which ends before /v1, and 'warehouse'", error.message);
                return Err(ServiceError::new(ServiceError::FATAL, message));
            }
            other => other?,
        };
        let without_nulls = |values: Option<BTreeMap<String, Option<String>>>| {
            values.into_iter().flatten().filter_map(|(key, value)| Some((key, value?)))
        };
        let config = Config::new(
            without_nulls(server.defaults).chain(options.clone()).chain(without_nulls(server.overrides)).collect(),
        )?;
        if config.uri.scheme() == "http" && client.config.uri.scheme() == "https" {
            return Err(ServiceError::new(
                ServiceError::FATAL,
                format!(
                    "{client} sends its clients to an unencrypted address; give that 'uri' yourself if you trust it"
                ),
            ));
        }
        Ok(Self { config, endpoints: server.endpoints.filter(|endpoints| !endpoints.is_empty()), ..client })
    }

    /// Returns whether the service can register a metadata file. One that lists no endpoints is taken to have the
    /// standard ones.
    pub(crate) fn offers_registration(&self) -> bool {
        self.offers(&Method::POST, "namespaces/{namespace}/register")
    }

    fn offers(&self, method: &Method, route: &str) -> bool {
        self.endpoints.as_ref().is_none_or(|endpoints| endpoints.contains(&format!("{method} /v1/{{prefix}}/{route}")))
    }

    pub(crate) async fn namespaces(&self) -> ServiceResult<Vec<String>> {
        let listed = self.list("list its namespaces", self.url("namespaces", &[])?, "namespaces").await?;
        Ok(listed.iter().filter_map(|levels| levels[0].as_str().map(str::to_owned)).collect())
    }

    pub(crate) async fn tables(&self, namespace: &str) -> ServiceResult<Vec<String>> {
        let url = self.url("namespaces/{}/tables", &[namespace])?;
        let listed =
            ServiceError::if_found(self.list(&format!("list the tables of {namespace}"), url, "identifiers").await)?;
        Ok(listed.iter().flatten().filter_map(|table| table["name"].as_str().map(str::to_owned)).collect())
    }

    pub(crate) async fn load(&self, name: &EntryName) -> ServiceResult<Option<TableMetadata>> {
        let loaded = self
            .call_json::<LoadedTable>(&format!("load table {name}"), Method::GET, self.table_url(name)?, None)
            .await;
        Ok(ServiceError::if_found(loaded)?.map(|table| table.metadata))
    }

    /// Creates a namespace, and succeeds if it exists already. A user who may not create namespaces may still have one.
    pub(crate) async fn create_namespace(&self, namespace: &str) -> ServiceResult<()> {
        if !self.offers(&Method::POST, "namespaces") {
            return Ok(());
        }
        let action = format!("create namespace {namespace}");
        let body = json!({"namespace": [namespace], "properties": {}});
        match self.call(&action, Method::POST, self.url("namespaces", &[])?, Some(&body)).await {
            Err(error) if !error.has_status(ServiceError::CONFLICT) => {
                let url = self.url("namespaces/{}", &[namespace])?;
                // Some services fail the loser of a race to create it with a 500.
                let exists = error.status.is_some() && self.call(&action, Method::GET, url, None).await.is_ok();
                if exists { Ok(()) } else { Err(error) }
            }
            _ => Ok(()),
        }
    }

    pub(crate) async fn create(&self, name: &EntryName, request: &Json) -> ServiceResult<()> {
        let url = self.url("namespaces/{}/tables", &[&name.database])?;
        self.call(&format!("create table {name}"), Method::POST, url, Some(request)).await.map(drop)
    }

    pub(crate) async fn register(
        &self,
        name: &EntryName,
        metadata_location: &str,
        if_exists: IfExists,
    ) -> ServiceResult<()> {
        let mut body = json!({"name": name.table, "metadata-location": metadata_location});
        if if_exists == IfExists::Overwrite {
            body["overwrite"] = true.into();
        }
        let url = self.url("namespaces/{}/register", &[&name.database])?;
        self.call(&format!("register table {name}"), Method::POST, url, Some(&body)).await.map(drop)
    }

    pub(crate) async fn commit(&self, name: &EntryName, requirements: &[Json], updates: &[Json]) -> ServiceResult<()> {
        let identifier = json!({"namespace": [name.database], "name": name.table});
        let body = json!({"identifier": identifier, "requirements": requirements, "updates": updates});
        self.call(&format!("commit to table {name}"), Method::POST, self.table_url(name)?, Some(&body)).await.map(drop)
    }

    /// Removes the entry, and never its files.
    pub(crate) async fn remove(&self, name: &EntryName) -> ServiceResult<()> {
        let mut url = self.table_url(name)?;
        set_query(&mut url, "purgeRequested", "false");
        match ServiceError::if_found(self.call(&format!("drop table {name}"), Method::DELETE, url, None).await) {
            // S3 Tables does so.
            Err(error) if error.has_status(ServiceError::INVALID) => {
                let advice = "if it drops a table only with a purge, which would delete Paimon's files, publish under another name with 'metadata.iceberg.table'";
                Err(ServiceError { message: format!("{}; {advice}", error.message), ..error })
            }
            other => other.map(drop),
        }
    }

    fn table_url(&self, name: &EntryName) -> Result<Url> {
        self.url("namespaces/{}/tables/{}", &[&name.database, &name.table])
    }

    /// Fills each `{}` of the route with a name, which stays one segment of the path.
    fn url(&self, route: &str, names: &[&str]) -> Result<Url> {
        let mut path = route.to_owned();
        for name in names {
            if matches!(*name, "" | "." | "..") {
                bail!(Invalid, "{name:?} cannot name a namespace or a table in a REST catalog");
            }
            path = path.replacen("{}", &utf8_percent_encode(name, RESERVED).to_string(), 1);
        }
        Ok(self.config.url(&match self.config.get("prefix").map(|prefix| prefix.trim_matches('/')) {
            None | Some("") => format!("v1/{path}"),
            Some(prefix) => format!("v1/{prefix}/{path}"),
        }))
    }

    /// Returns the items under `key` from every page of a listing.
    async fn list(&self, action: &str, first: Url, key: &str) -> ServiceResult<Vec<Json>> {
        let mut items = Vec::new();
        let mut url = first.clone();
        let mut seen = HashSet::new();
        loop {
            let page: Json = self.call_json(action, Method::GET, url, None).await?;
            items.extend(page[key].as_array().into_iter().flatten().cloned());
            let Some(token) = page["next-page-token"].as_str().filter(|token| !token.is_empty()) else {
                return Ok(items);
            };
            if !seen.insert(token.to_owned()) {
                return Err(ServiceError::new(
                    ServiceError::FATAL,
                    format!("{self} repeats a page when asked to {action}"),
                ));
            }
            url = first.clone();
            set_query(&mut url, "pageToken", token);
        }
    }

    async fn call_json<T: DeserializeOwned>(
        &self,
        action: &str,
        method: Method,
        url: Url,
        body: Option<&Json>,
    ) -> ServiceResult<T> {
        self.http.parse(action, &self.call(action, method, url, body).await?)
    }

    /// Sends a request, and sends it once more with a new token if the old one is rejected. `action` is for messages.
    async fn call(&self, action: &str, method: Method, url: Url, body: Option<&Json>) -> ServiceResult<Response> {
        let send = || async {
            let mut request =
                request(method.clone(), url.clone(), body.map(|body| ("application/json", body.to_string())))?;
            on_heap(|| self.session.authorize(&mut request, &self.config, &self.http)).await?;
            self.http.send(request).await
        };
        let mut response = send().await?;
        // 419 is the protocol's "token expired".
        if matches!(response.status, 401 | 419) && self.session.forget_token().await {
            response = send().await?;
        }
        if response.is_success() {
            return Ok(response);
        }
        let body: Json = serde_json::from_slice(&response.body).unwrap_or_default();
        let explanation = body["error"]["message"].as_str().or(body["message"].as_str()).unwrap_or_default();
        Err(self.http.status_error(action, response.status, explanation))
    }
}

/// Sets the one query parameter of a URL. A space becomes `%20`, since signers disagree about `+`.
fn set_query(url: &mut Url, name: &str, value: &str) {
    url.set_query(Some(&format!("{name}={}", utf8_percent_encode(value, RESERVED))));
}

impl Weigh for RestClient {
    fn weight(&self) -> usize {
        1 << 20
    }
}

impl fmt::Display for RestClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.http.service)
    }
}

impl fmt::Debug for RestClient {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
