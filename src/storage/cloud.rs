//! Builds the client of a cloud object store for `open`, from a URL, the environment and Paimon's catalog options.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use async_trait::async_trait;
use http::{HeaderMap, HeaderName, HeaderValue};
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey, AwsCredential, S3ConditionalPut};
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::{BackoffConfig, ClientOptions, CredentialProvider, RetryConfig};
use url::{Host, Url};

use super::aws::{Account, Keys, to_credential};
use super::azure;
use super::object::ObjectBackend;
use super::options::{RenewedOptions, S3_OPTION_PREFIXES, StoreAccess, is_store_option};
use super::s3_markers::S3Markers;
use crate::error::{Result, Suggestion, bail, error};

/// With the client's 30 s limit on a request, an unreachable store fails within a minute.
fn retries() -> RetryConfig {
    let backoff = BackoffConfig { max_backoff: Duration::from_secs(3), ..BackoffConfig::default() };
    RetryConfig { backoff, max_retries: 8, retry_timeout: Duration::from_secs(20) }
}

/// `prefix` is `scheme://bucket`.
pub(super) async fn connect(prefix: &str, access: &StoreAccess) -> Result<ObjectBackend> {
    let (scheme, bucket) = prefix.split_once("://").unwrap_or((prefix, ""));
    let failed = |cause: object_store::Error| error!(Storage, source: cause, "cannot connect to {prefix}: {cause}");
    let mut options = access.options.clone();
    if let Some(renewed) = &access.renewed {
        options.extend(BTreeMap::clone(&*renewed.current().await?));
    }
    match scheme {
        "s3" | "s3a" | "s3n" | "oss" => {
            let mut builder = s3(bucket, &S3Options::new(&options, scheme)?).await?;
            if let Some(source) = access.renewed.clone() {
                builder = builder.with_credentials(Arc::new(RenewedKeys { source, scheme: scheme.to_owned() }));
            }
            s3_backend(builder, scheme == "oss").map_err(failed)
        }
        "gs" => {
            let builder = GoogleCloudStorageBuilder::from_env().with_url(prefix).with_retry(retries());
            Ok(ObjectBackend::new(Arc::new(builder.build().map_err(failed)?)))
        }
        "abfs" | "abfss" | "az" | "wasb" | "wasbs" => azure::connect(prefix, &options, retries()).map_err(failed),
        _ => bail!(
            Unsupported,
            "cannot open {prefix}: use a local path or an hdfs://, s3://, oss://, gs:// or abfs:// URL, or pass your own ObjectStore"
        ),
    }
}

/// OSS refuses S3's conditions, and has a header of its own that keeps a put from replacing a file.
fn s3_backend(mut builder: AmazonS3Builder, is_oss: bool) -> object_store::Result<ObjectBackend> {
    let mut creating_client = None;
    if is_oss {
        builder = builder.with_conditional_put(S3ConditionalPut::Disabled);
        let header = (HeaderName::from_static("x-oss-forbid-overwrite"), HeaderValue::from_static("true"));
        let options = ClientOptions::new().with_allow_http(true).with_default_headers(HeaderMap::from_iter([header]));
        creating_client = Some(Arc::new(builder.clone().with_client_options(options).build()?) as _);
    }
    let region = builder.get_config_value(&AmazonS3ConfigKey::Region).unwrap_or_else(|| "us-east-1".to_owned());
    let client = builder.build()?;
    let markers = Box::new(S3Markers::new(client.clone(), region));
    Ok(ObjectBackend { client: Arc::new(client), creating_client, markers: Some(markers) })
}

/// Signs each request with the keys that a catalog has handed out last.
#[derive(Debug)]
struct RenewedKeys {
    source: Arc<dyn RenewedOptions>,
    scheme: String,
}

#[async_trait]
impl CredentialProvider for RenewedKeys {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<Arc<AwsCredential>> {
        let keys = async {
            let options = self.source.current().await?;
            match S3Options::new(&options, &self.scheme)?.keys() {
                Keys { id: Some(id), secret: Some(secret), token } => to_credential(id, secret, token),
                _ => bail!(
                    Storage,
                    "the catalog's credentials for the table have no access key; check its configuration"
                ),
            }
        };
        keys.await.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

/// Each setting's documented name, then its others.
const ACCESS_KEY: &[&str] = &["access-key", "access-key-id"];
const SECRET_KEY: &[&str] = &["secret-key", "secret-access-key", "access-key-secret"];
const TOKEN: &[&str] = &["session-token", "security-token"];
const REGION: &[&str] = &["region", "endpoint.region"];
const ENDPOINT: &[&str] = &["endpoint"];
const PATH_STYLE: &[&str] = &["path.style.access"];

/// Options by their name without prefix, case or separators, since Paimon, Hadoop and Iceberg each spell them their way.
struct S3Options<'a> {
    values: BTreeMap<String, &'a str>,
    is_oss: bool,
}

impl<'a> S3Options<'a> {
    /// Hadoop's many other options are ignored. A near miss is refused: the request would go elsewhere, or as someone else.
    fn new(options: &'a BTreeMap<String, String>, scheme: &str) -> Result<Self> {
        let is_oss = scheme == "oss";
        let mut prefixes = S3_OPTION_PREFIXES.to_vec();
        prefixes.retain(|prefix| prefix.contains("oss") == is_oss);
        let mut values = BTreeMap::new();
        for (key, value) in options {
            let given = prefixes.iter().find_map(|prefix| key.strip_prefix(prefix)).map(normalize_name);
            if given.is_none() && (is_store_option(key) || key.starts_with("dlf.")) {
                continue;
            }
            let name =
                given.clone().unwrap_or_else(|| normalize_name(key).trim_start_matches("aws").replacen("s3", "", 1));
            let mut settings = [ACCESS_KEY, SECRET_KEY, TOKEN, REGION, ENDPOINT, PATH_STYLE].into_iter();
            if given.is_some() && settings.clone().flatten().any(|known| normalize_name(known) == name) {
                values.insert(name, value.trim());
            } else if let Some(meant) = settings
                .find(|names| Suggestion::among(&name, names.iter().map(|known| normalize_name(known))).is_some())
            {
                bail!(Invalid, "there is no store option '{key}'; did you mean '{}{}'?", prefixes[0], meant[0]);
            }
        }
        Ok(Self { values, is_oss })
    }

    fn keys(&self) -> Keys<'a> {
        Keys { id: self.get(ACCESS_KEY), secret: self.get(SECRET_KEY), token: self.get(TOKEN) }
    }

    fn get(&self, names: &[&str]) -> Option<&'a str> {
        names.iter().find_map(|name| self.values.get(&normalize_name(name)).copied())
    }
}

fn normalize_name(name: &str) -> String {
    name.replace(['.', '-', '_'], "").to_ascii_lowercase()
}

async fn s3(bucket: &str, options: &S3Options<'_>) -> Result<AmazonS3Builder> {
    if bucket.is_empty() || !bucket.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c)) {
        bail!(
            Invalid,
            "the URL does not start with a bucket's name, as in s3://bucket/path; give keys in options, not in the URL"
        );
    }
    let account = Account::load(options.keys()).await?;
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retries());
    if let Some(region) = options.get(REGION).or(account.region.as_deref()) {
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c)) {
            bail!(Invalid, "{region:?} is not a region, such as eu-west-1");
        }
        builder = builder.with_region(region);
    }
    let of_environment = || {
        let given = builder.get_config_value(&AmazonS3ConfigKey::Endpoint);
        std::env::var("AWS_ENDPOINT_URL_S3").ok().or(given).or(account.endpoint.clone())
    };
    match options.get(ENDPOINT).map(str::to_owned).or_else(|| if options.is_oss { None } else { of_environment() }) {
        Some(endpoint) => {
            builder = with_endpoint(builder, &endpoint, bucket, options)?;
        }
        None if options.is_oss => bail!(Invalid, "an oss:// warehouse needs the option 'fs.oss.endpoint'"),
        None => {}
    }
    Ok(builder.with_credentials(Arc::new(account)))
}

fn with_endpoint(
    builder: AmazonS3Builder,
    endpoint: &str,
    bucket: &str,
    options: &S3Options<'_>,
) -> Result<AmazonS3Builder> {
    let path_style = options.get(PATH_STYLE).map_or(!options.is_oss, |value| value.eq_ignore_ascii_case("true"));
    let scheme = if endpoint.contains("://") { "" } else { "https://" };
    let invalid =
        || error!(Invalid, "the store's endpoint must be an http:// or https:// URL, with no user or password in it");
    let mut url = Url::parse(&format!("{scheme}{endpoint}")).map_err(|_| invalid())?;
    if !url.scheme().starts_with("http") || endpoint.contains('@') {
        return Err(invalid());
    }
    let virtual_host = match url.host() {
        Some(Host::Domain(domain)) if !path_style && domain != "localhost" => Some(format!("{bucket}.{domain}")),
        _ => None,
    };
    if let Some(host) = &virtual_host {
        url.set_host(Some(host)).map_err(|_| invalid())?;
    }
    let endpoint = url.as_str().trim_end_matches('/');
    Ok(builder
        .with_allow_http(url.scheme() == "http")
        .with_virtual_hosted_style_request(virtual_host.is_some())
        .with_endpoint(endpoint)
        // This one would win over the other if the environment had set it.
        .with_config(AmazonS3ConfigKey::S3Endpoint, endpoint))
}
