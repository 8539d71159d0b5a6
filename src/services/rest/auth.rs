//! The headers of a REST request: the user's own, a bearer token, basic credentials and a signature.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::{Method, Request};
use serde::Deserialize;
use serde_json::Value as Json;
use tokio::sync::{Mutex, OnceCell};
use url::Url;

use super::Config;
use crate::error::{Result, bail, error};
use crate::services::http::{Http, request, service_url, set_header};
use crate::services::sigv4::Signer;
use crate::services::{Answer, Fault};
use crate::storage::aws::{Account, Keys};

/// Refuses ways to sign in that would otherwise end in a puzzling 401.
pub(super) fn check(config: &Config) -> Result<()> {
    let kind = config.get("auth.type").unwrap_or("none").to_ascii_lowercase();
    if !["none", "basic", "oauth2", "sigv4"].contains(&kind.as_str()) {
        bail!(Unsupported, "REST option 'rest.auth.type' must be none, basic, oauth2 or sigv4");
    }
    config.get("oauth2-server-uri").map(|uri| token_url(config, Some(uri))).transpose()?;
    add_headers(&mut request(Method::GET, config.uri.clone(), None)?, config)
}

fn add_headers(request: &mut Request, config: &Config) -> Result<()> {
    let mut headers = config.options.iter().filter_map(|(key, value)| Some((key.strip_prefix("header.")?, value)));
    headers.try_for_each(|(name, value)| set_header(request, name, value))
}

fn token_url(config: &Config, given: Option<&str>) -> Result<Url> {
    match given.unwrap_or("v1/oauth/tokens") {
        absolute if absolute.contains("://") => service_url("oauth2-server-uri", absolute),
        relative => Ok(config.url(relative.trim_start_matches('/'))),
    }
}

#[derive(Default)]
pub(super) struct Session {
    /// A token from the OAuth2 server, and when to fetch the next.
    token: Mutex<Option<(String, Option<Instant>)>>,
    signer: OnceCell<Signer>,
}

impl Session {
    pub(super) async fn authorize(&self, request: &mut Request, config: &Config, http: &Http) -> Answer<()> {
        add_headers(request, config)?;
        let authorization = match (config.get("auth.basic.username"), config.get("credential"), config.get("token")) {
            (Some(user), ..) => {
                let pair = format!("{user}:{}", config.get("auth.basic.password").unwrap_or_default());
                Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
            }
            (_, Some(credential), _) => Some(format!("Bearer {}", self.token(credential, config, http).await?)),
            (_, _, token) => token.map(|token| format!("Bearer {token}")),
        };
        if let Some(authorization) = authorization {
            http.conceal(&authorization);
            set_header(request, "authorization", &authorization)?;
        }
        let is = |key, value: &str| config.get(key).is_some_and(|given| given.trim().eq_ignore_ascii_case(value));
        if is("sigv4-enabled", "true") || is("auth.type", "sigv4") {
            // The signature takes that header, and Iceberg's clients move the token here.
            if let Some(token) = request.headers_mut().remove("authorization") {
                request.headers_mut().insert("original-authorization", token);
            }
            self.signer.get_or_try_init(|| signer(config)).await?.sign(request, http).await?;
        }
        Ok(())
    }

    /// Returns whether there was a token that a new one could replace.
    pub(super) async fn forget_token(&self) -> bool {
        self.token.lock().await.take().is_some()
    }

    async fn token(&self, credential: &str, config: &Config, http: &Http) -> Answer<String> {
        let mut held = self.token.lock().await;
        if let Some((token, renew_at)) = &*held
            && renew_at.is_none_or(|at| Instant::now() < at)
        {
            return Ok(token.clone());
        }
        let (asked_at, grant) = (Instant::now(), fetch_token(credential, config, http).await?);
        let lifetime = grant.expires_in.as_u64().or_else(|| grant.expires_in.as_str()?.parse().ok());
        let renew_at = lifetime.and_then(|seconds| asked_at.checked_add(Duration::from_secs(seconds) / 10 * 9));
        Ok(held.insert((grant.access_token, renew_at)).0.clone())
    }
}

#[derive(Deserialize)]
struct Grant {
    access_token: String,
    #[serde(default)]
    expires_in: Json,
}

async fn fetch_token(credential: &str, config: &Config, http: &Http) -> Answer<Grant> {
    let (id, secret) = credential.split_once(':').map_or((None, credential), |(id, secret)| (Some(id), secret));
    let fields = [
        ("grant_type", Some("client_credentials")),
        ("client_id", id),
        ("client_secret", Some(secret)),
        ("scope", config.get("scope").or(Some("catalog"))),
        ("audience", config.get("audience")),
        ("resource", config.get("resource")),
    ];
    let form = url::form_urlencoded::Serializer::new(String::new())
        .extend_pairs(fields.into_iter().filter_map(|(name, value)| Some((name, value?))))
        .finish();
    let url = token_url(config, config.get("oauth2-server-uri"))?;
    let action = format!("issue an OAuth2 token at {}{}", url.origin().ascii_serialization(), url.path());
    let mut request = request(Method::POST, url, Some(("application/x-www-form-urlencoded", form)))?;
    add_headers(&mut request, config)?;
    let sent = http.send(request).await;
    let response = sent.map_err(|fault| Fault { message: format!("asked to {action}, {}", fault.message), ..fault })?;
    if response.is_success() {
        return http.parse(&action, &response);
    }
    let body: Json = serde_json::from_slice(&response.body).unwrap_or_default();
    let explanation: Vec<_> = ["error", "error_description"].iter().filter_map(|key| body[key].as_str()).collect();
    let fault = http.refusal(&action, response.status, &explanation.join(": "));
    // The token server's "not found" says nothing about the table.
    Err(if fault.is_outage() { fault } else { Fault::new(401, fault.message) })
}

async fn signer(config: &Config) -> Result<Signer> {
    let keys = Keys {
        id: config.get("access-key-id"),
        secret: config.get("secret-access-key"),
        token: config.get("session-token"),
    };
    let account = Account::load(keys).await?;
    let region = config.get("signing-region").map(str::to_owned).or(account.region.clone());
    let region =
        region.ok_or_else(|| error!(Invalid, "SigV4 needs a region; set REST option 'rest.signing-region'"))?;
    Ok(Signer { account, region, service: config.get("signing-name").unwrap_or("execute-api").to_owned() })
}
