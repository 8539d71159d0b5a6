//! Authenticates the REST client's requests with basic credentials, a bearer token or OAuth2, and signs them with SigV4
//! where the options ask for that.

use std::time::{Duration, Instant};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use reqwest::{Method, Request};
use serde::Deserialize;
use serde_json::Value as Json;
use tokio::sync::{Mutex, OnceCell};

use super::config::Config;
use crate::error::{Result, error};
use crate::services::error::{ServiceError, ServiceResult};
use crate::services::http::{Http, request, set_header};
use crate::services::sigv4::Signer;
use crate::storage::aws::{Account, Keys};

#[derive(Default)]
pub(super) struct Session {
    /// A token from the OAuth2 server, and when to fetch the next.
    token: Mutex<Option<(String, Option<Instant>)>>,
    signer: OnceCell<Signer>,
}

impl Session {
    /// Adds the user's own headers, the authorization and the signature to a request.
    pub(super) async fn authorize(&self, request: &mut Request, config: &Config, http: &Http) -> ServiceResult<()> {
        config.add_headers(request)?;
        let authorization = match (config.get("auth.basic.username"), config.get("credential"), config.get("token")) {
            (Some(user), ..) => {
                let pair = format!("{user}:{}", config.get("auth.basic.password").unwrap_or_default());
                Some(format!("Basic {}", BASE64_STANDARD.encode(pair)))
            }
            (_, Some(credential), _) => Some(format!("Bearer {}", self.token(credential, config, http).await?)),
            (_, _, token) => token.map(|token| format!("Bearer {token}")),
        };
        if let Some(authorization) = authorization {
            http.add_secret(&authorization);
            set_header(request, "authorization", &authorization)?;
        }
        let is_set_to =
            |key, value: &str| config.get(key).is_some_and(|given| given.trim().eq_ignore_ascii_case(value));
        if is_set_to("sigv4-enabled", "true") || is_set_to("auth.type", "sigv4") {
            // The signature takes that header, and Iceberg's clients move the token here.
            if let Some(token) = request.headers_mut().remove("authorization") {
                request.headers_mut().insert("original-authorization", token);
            }
            self.signer.get_or_try_init(|| signer(config)).await?.sign(request, http).await?;
        }
        Ok(())
    }

    /// Drops the cached token. Returns whether there was one, which a new one could replace.
    pub(super) async fn forget_token(&self) -> bool {
        self.token.lock().await.take().is_some()
    }

    /// Returns the cached OAuth2 token, or fetches one if nine tenths of its lifetime have passed.
    async fn token(&self, credential: &str, config: &Config, http: &Http) -> ServiceResult<String> {
        let mut cached = self.token.lock().await;
        if let Some((token, renew_at)) = &*cached
            && renew_at.is_none_or(|at| Instant::now() < at)
        {
            return Ok(token.clone());
        }
        let requested_at = Instant::now();
        let issued = fetch_token(credential, config, http).await?;
        let lifetime = issued.expires_in.as_u64().or_else(|| issued.expires_in.as_str()?.parse().ok());
        let renew_at = lifetime.and_then(|seconds| requested_at.checked_add(Duration::from_secs(seconds) / 10 * 9));
        *cached = Some((issued.access_token.clone(), renew_at));
        Ok(issued.access_token)
    }
}

#[derive(Deserialize)]
struct TokenResponse {
    access_token: String,
    #[serde(default)]
    expires_in: Json,
}

async fn fetch_token(credential: &str, config: &Config, http: &Http) -> ServiceResult<TokenResponse> {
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
    let url = config.token_url()?;
    let action = format!("issue an OAuth2 token at {}{}", url.origin().ascii_serialization(), url.path());
    let mut request = request(Method::POST, url, Some(("application/x-www-form-urlencoded", form)))?;
    config.add_headers(&mut request)?;
    let sent = http.send(request).await;
    let response =
        sent.map_err(|error| ServiceError { message: format!("asked to {action}, {}", error.message), ..error })?;
    if response.is_success() {
        return http.parse(&action, &response);
    }
    let body: Json = serde_json::from_slice(&response.body).unwrap_or_default();
    let explanation: Vec<_> = ["error", "error_description"].iter().filter_map(|key| body[key].as_str()).collect();
    let error = http.status_error(&action, response.status, &explanation.join(": "));
    // The token server's "not found" says nothing about the table.
    Err(if error.is_outage() { error } else { ServiceError::new(401, error.message) })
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
