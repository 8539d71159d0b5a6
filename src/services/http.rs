//! The HTTP client under the REST and Glue clients. It sets time limits, follows no redirect, and keeps secrets out of
//! its errors.

use bytes::Bytes;
use parking_lot::Mutex;
use reqwest::header::{HeaderName, HeaderValue};
use reqwest::{Method, Request};
use serde::de::DeserializeOwned;
use url::{Host, Url};

use super::error::{ServiceError, ServiceResult};
use super::timeouts::{CONNECT_TIMEOUT, REQUEST_TIMEOUT};
use crate::error::{Result, bail, error};

const MAX_QUOTED_CHARS: usize = 400;

/// Parses an option's value without ever quoting it, since a mistyped URL can hold a password.
pub(super) fn service_url(option: &str, text: &str) -> Result<Url> {
    match Url::parse(text.trim()) {
        Ok(url) if !url.username().is_empty() || url.password().is_some() => {
            bail!(
                Invalid,
                "option '{option}' has a user or password in its URL; give credentials in options of their own"
            )
        }
        Ok(url) if matches!(url.scheme(), "http" | "https") => Ok(url),
        _ => bail!(Invalid, "option '{option}' must be a URL that starts with http:// or https://"),
    }
}

pub(super) struct Http {
    client: reqwest::Client,
    /// Such as "the Iceberg REST catalog at http://...".
    pub service: String,
    secrets: Mutex<Vec<String>>,
}

pub(super) struct Response {
    pub status: u16,
    pub body: Bytes,
}

impl Response {
    pub(super) fn is_success(&self) -> bool {
        (200..300).contains(&self.status)
    }
}

impl Http {
    pub(super) fn new(kind: &str, url: &Url) -> Result<Self> {
        let service = format!("{kind} at {}{}", url.origin().ascii_serialization(), url.path().trim_end_matches('/'));
        let is_loopback = match url.host() {
            Some(Host::Ipv4(address)) => address.is_loopback(),
            Some(Host::Ipv6(address)) => address.is_loopback(),
            host => host == Some(Host::Domain("localhost")),
        };
        let builder = reqwest::Client::builder()
            .user_agent(concat!(env!("CARGO_PKG_NAME"), "/", env!("CARGO_PKG_VERSION")))
            .connect_timeout(CONNECT_TIMEOUT)
            .timeout(REQUEST_TIMEOUT)
            // A redirect would take the user's headers to a host that they did not name.
            .redirect(reqwest::redirect::Policy::none());
        let client = if is_loopback { builder.no_proxy() } else { builder }.build();
        let client =
            client.map_err(|cause| error!(Storage, source: cause, "cannot set up a client for {service}: {cause}"))?;
        Ok(Self { client, service, secrets: Mutex::default() })
    }

    /// Keeps a value out of messages, also when the service echoes it.
    pub(super) fn add_secret(&self, secret: &str) {
        let mut secrets = self.secrets.lock();
        // A credential is "id:secret", and an authorization "Bearer token".
        let parts = [secret, secret.rsplit([':', ' ']).next().unwrap_or_default()];
        for part in parts.into_iter().filter(|part| part.len() > 3 && !matches!(*part, "true" | "false")) {
            for form in [part.to_owned(), url::form_urlencoded::byte_serialize(part.as_bytes()).collect()] {
                if !secrets.contains(&form) {
                    secrets.push(form);
                }
            }
        }
    }

    pub(super) async fn send(&self, request: Request) -> ServiceResult<Response> {
        let exchange = async {
            let response = self.client.execute(request).await?;
            Ok(Response { status: response.status().as_u16(), body: response.bytes().await? })
        };
        exchange.await.map_err(|cause: reqwest::Error| ServiceError::unanswered(&self.service, &cause.without_url()))
    }

    /// Returns the error which says that the service answered `action` with this status and explanation.
    pub(super) fn status_error(&self, action: &str, status: u16, explanation: &str) -> ServiceError {
        let advice = match status {
            300..=399 => "; redirects are not followed, so give the final address",
            401 | 403 => "; check the credentials",
            _ => "",
        };
        let explanation = self.sanitize(explanation);
        let colon = if explanation.is_empty() { "" } else { ": " };
        ServiceError::new(
            status,
            format!("{} answered {status} when asked to {action}{colon}{explanation}{advice}", self.service),
        )
    }

    pub(super) fn parse<T: DeserializeOwned>(&self, action: &str, response: &Response) -> ServiceResult<T> {
        serde_json::from_slice(&response.body).map_err(|cause| {
            let cause = self.sanitize(&cause.to_string());
            ServiceError::new(
                ServiceError::FATAL,
                format!(
                    "{} gave an unreadable answer when asked to {action} ({cause}); check its address",
                    self.service
                ),
            )
        })
    }

    /// Returns a service's text as one short line, with the secrets masked.
    fn sanitize(&self, text: &str) -> String {
        let text = self.secrets.lock().iter().fold(text.to_owned(), |text, secret| text.replace(secret, "******"));
        let words: Vec<_> =
            text.split(|c: char| c.is_whitespace() || c.is_control()).filter(|word| !word.is_empty()).collect();
        words.join(" ").chars().take(MAX_QUOTED_CHARS).collect()
    }
}

/// Builds a request. A body comes with its content type.
pub(super) fn request(method: Method, url: Url, body: Option<(&str, String)>) -> Result<Request> {
    let mut request = Request::new(method, url);
    if let Some((content_type, body)) = body {
        set_header(&mut request, "content-type", content_type)?;
        *request.body_mut() = Some(body.into());
    }
    Ok(request)
}

pub(super) fn set_header(request: &mut Request, name: &str, value: &str) -> Result<()> {
    let (Ok(key), Ok(mut value)) = (HeaderName::try_from(name), HeaderValue::try_from(value)) else {
        bail!(Invalid, "the HTTP header {name:?} has a line break or another character that a header cannot hold")
    };
    value.set_sensitive(true);
    request.headers_mut().insert(key, value);
    Ok(())
}
