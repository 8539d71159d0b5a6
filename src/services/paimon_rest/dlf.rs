//! Signs requests to Alibaba Cloud's Data Lake Formation (DLF), by either of the two schemes that its endpoints use.

use std::collections::BTreeMap;

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use chrono::{DateTime, Utc};
use hmac::{Hmac, KeyInit, Mac};
use reqwest::Request;
use serde::Deserialize;
use sha1::Sha1;
use sha2::{Digest, Sha256};

use crate::error::{Result, bail, error};
use crate::paimon::options::Options;
use crate::services::http::{Http, set_header};
use crate::storage::Location;

const JSON: &str = "application/json";

#[derive(Clone, Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Keys {
    access_key_id: String,
    access_key_secret: String,
    security_token: Option<String>,
}

enum KeySource {
    Options(Keys),
    /// Another process renews this file, so it is read for each request.
    File(Location),
}

enum Scheme {
    Default { region: String },
    OpenApi,
}

pub(super) struct DlfSigner {
    keys: KeySource,
    scheme: Scheme,
}

type Headers = BTreeMap<&'static str, String>;

impl DlfSigner {
    pub(super) async fn new(options: &Options, uri: &str) -> Result<Self> {
        if options.get("dlf.token-loader").is_some_and(|loader| loader != "local_file") {
            bail!(
                Unsupported,
                "option 'dlf.token-loader' is not supported; give an access key, or a file in 'dlf.token-path'"
            );
        }
        let get = |key| options.get(key).map(|value| value.trim().to_owned());
        let keys = match (get("dlf.token-path"), get("dlf.access-key-id"), get("dlf.access-key-secret")) {
            (Some(file), ..) => {
                let (folder, name) = file.rsplit_once('/').unwrap_or((".", &file));
                KeySource::File(Location::open(&format!("{folder}/"), None, &BTreeMap::new()).await?.child(name)?)
            }
            (_, Some(access_key_id), Some(access_key_secret)) => {
                KeySource::Options(Keys { access_key_id, access_key_secret, security_token: get("dlf.security-token") })
            }
            _ => bail!(
                Invalid,
                "'token.provider' = 'dlf' needs 'dlf.access-key-id' and 'dlf.access-key-secret', or 'dlf.token-path'"
            ),
        };
        let is_open_api = match options.get("dlf.signing-algorithm") {
            Some(_) => options.choice_at("dlf.signing-algorithm", &[("default", false), ("openapi", true)])?,
            None => uri.to_lowercase().contains("dlfnext"),
        };
        let in_uri =
            || Some(regex::Regex::new(r"(?:pre-)?([a-z]+-[a-z]+(?:-\d+)?)").ok()?.captures(uri)?[1].to_owned());
        let scheme = match get("dlf.region").or_else(in_uri) {
            _ if is_open_api => Scheme::OpenApi,
            Some(region) => Scheme::Default { region },
            None => bail!(Invalid, "the catalog's 'uri' names no region; set 'dlf.region'"),
        };
        Ok(Self { keys, scheme })
    }

    /// `path` is the request's, from `/v1` on.
    pub(super) async fn sign(&self, request: &mut Request, path: &str, http: &Http) -> Result<()> {
        let keys = match &self.keys {
            KeySource::Options(keys) => keys.clone(),
            // The parser's message could quote a key.
            KeySource::File(file) => serde_json::from_slice(&file.read().await?).map_err(|_| {
                error!(Invalid, "{file} is not JSON with AccessKeyId and AccessKeySecret; check 'dlf.token-path'")
            })?,
        };
        keys.security_token.iter().chain([&keys.access_key_secret]).for_each(|secret| http.add_secret(secret));
        let mut headers = Headers::new();
        if let Some(body) = request.body().and_then(|body| body.as_bytes()) {
            headers.insert("content-md5", STANDARD.encode(<md5::Md5 as md5::Digest>::digest(body)));
            headers.insert("content-type", JSON.to_owned());
        }
        let authorization = match &self.scheme {
            Scheme::Default { region } => sign_default(request, path, &mut headers, &keys, region, Utc::now())?,
            Scheme::OpenApi => sign_open_api(request, path, &mut headers, &keys, Utc::now())?,
        };
        headers.insert("authorization", authorization);
        headers.iter().try_for_each(|(name, value)| set_header(request, name, value))
    }
}

fn hmac<M: Mac + KeyInit>(key: &[u8], text: &str) -> Result<Vec<u8>> {
    let mac = M::new_from_slice(key).map_err(|_| error!(Invalid, "the DLF secret cannot be used as a key"))?;
    Ok(mac.chain_update(text).finalize().into_bytes().to_vec())
}

fn hex(bytes: &[u8]) -> String {
    bytes.iter().map(|byte| format!("{byte:02x}")).collect()
}

/// Returns the query with its parameters in order, and without the `=` of an empty one.
fn sorted_query(request: &Request) -> String {
    let mut pairs: Vec<_> =
        request.url().query().unwrap_or_default().split('&').map(|pair| pair.trim_end_matches('=')).collect();
    pairs.sort_by_key(|pair| pair.split('=').next());
    pairs.join("&")
}

fn sign_default(
    request: &Request,
    path: &str,
    headers: &mut Headers,
    keys: &Keys,
    region: &str,
    now: DateTime<Utc>,
) -> Result<String> {
    const ALGORITHM: &str = "DLF4-HMAC-SHA256";
    const PAYLOAD: &str = "UNSIGNED-PAYLOAD";
    let time = now.format("%Y%m%dT%H%M%SZ").to_string();
    headers.extend([
        ("x-dlf-date", time.clone()),
        ("x-dlf-content-sha256", PAYLOAD.to_owned()),
        ("x-dlf-version", "v1".to_owned()),
    ]);
    headers.extend(keys.security_token.clone().map(|token| ("x-dlf-security-token", token)));
    let header_lines: String = headers.iter().map(|(name, value)| format!("{name}:{value}\n")).collect();
    let canonical = format!("{}\n{path}\n{}\n{header_lines}{PAYLOAD}", request.method(), sorted_query(request));

    let scope = [&time[..8], region, "DlfNext", "aliyun_v4_request"];
    let first_key = format!("aliyun_v4{}", keys.access_key_secret).into_bytes();
    let key = scope.iter().try_fold(first_key, |key, part| hmac::<Hmac<Sha256>>(&key, part))?;
    let scope = scope.join("/");
    let signature =
        hmac::<Hmac<Sha256>>(&key, &format!("{ALGORITHM}\n{time}\n{scope}\n{}", hex(&Sha256::digest(canonical))))?;
    Ok(format!("{ALGORITHM} Credential={}/{scope},Signature={}", keys.access_key_id, hex(&signature)))
}

fn sign_open_api(
    request: &Request,
    path: &str,
    headers: &mut Headers,
    keys: &Keys,
    now: DateTime<Utc>,
) -> Result<String> {
    headers.extend([
        ("accept", JSON.to_owned()),
        ("date", now.format("%a, %d %b %Y %H:%M:%S GMT").to_string()),
        ("x-acs-signature-method", "HMAC-SHA1".to_owned()),
        ("x-acs-signature-nonce", uuid::Uuid::new_v4().to_string()),
        ("x-acs-signature-version", "1.0".to_owned()),
        ("x-acs-version", "2026-01-18".to_owned()),
    ]);
    headers.extend(keys.security_token.clone().map(|token| ("x-acs-security-token", token)));
    let value_line = |name| format!("{}\n", headers.get(name).map_or("", String::as_str));
    let values: String = ["accept", "content-md5", "content-type", "date"].map(value_line).concat();
    let own = headers.iter().filter(|(name, _)| name.starts_with("x-acs-"));
    let own: String = own.map(|(name, value)| format!("{name}:{value}\n")).collect();
    let resource = format!("{path}?{}", sorted_query(request)).trim_end_matches('?').replace('+', " ");
    let text = format!(
        "{}\n{values}{own}{}",
        request.method(),
        percent_encoding::percent_decode_str(&resource).decode_utf8_lossy()
    );
    let signature = hmac::<Hmac<Sha1>>(keys.access_key_secret.as_bytes(), &text)?;
    Ok(format!("acs {}:{}", keys.access_key_id, STANDARD.encode(signature)))
}
