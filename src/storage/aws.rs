//! Finds the AWS credentials and region for S3 and for signed requests: given ones, or else those of the environment
//! and the profile chain.

use std::time::{Duration, SystemTime};

use async_trait::async_trait;
use aws_config::environment::EnvironmentVariableRegionProvider;
use aws_config::meta::region::RegionProviderChain;
use aws_config::profile::ProfileFileRegionProvider;
use aws_config::{BehaviorVersion, SdkConfig};
use aws_credential_types::Credentials;
use aws_credential_types::provider::{ProvideCredentials, SharedCredentialsProvider};
use futures::future::BoxFuture;
use object_store::CredentialProvider;
use object_store::aws::AwsCredential;
use tokio::sync::Mutex;

use crate::error::{Result, bail, error};

const RENEW_BEFORE: Duration = Duration::from_secs(60);

/// Keys from options.
#[derive(Default, Clone, Copy)]
pub(crate) struct Keys<'a> {
    pub id: Option<&'a str>,
    pub secret: Option<&'a str>,
    pub token: Option<&'a str>,
}

pub(crate) struct Account {
    pub region: Option<String>,
    pub endpoint: Option<String>,
    chain: Option<SharedCredentialsProvider>,
    held: Mutex<Option<Credentials>>,
}

impl Account {
    /// Makes no request: the chain is asked when credentials are first needed.
    pub(crate) async fn load(keys: Keys<'_>) -> Result<Self> {
        let given = match (keys.id, keys.secret) {
            (Some(id), Some(secret)) => {
                Some(Credentials::new(id, secret, keys.token.map(str::to_owned), None, "options"))
            }
            (None, None) => None,
            _ => bail!(Invalid, "the options have only one of an access key and its secret key; give both, or neither"),
        };
        // The default chain for the region would wait for instance metadata on every other machine.
        let region = RegionProviderChain::first_try(EnvironmentVariableRegionProvider::new())
            .or_else(ProfileFileRegionProvider::new());
        let config = load_settings(region).await;
        Ok(Self {
            region: config.region().map(ToString::to_string),
            endpoint: config.endpoint_url().map(str::to_owned),
            chain: config.credentials_provider(),
            held: Mutex::new(given),
        })
    }

    pub(crate) async fn credentials(&self) -> Result<Credentials> {
        let mut held = self.held.lock().await;
        let is_fresh = |held: &&Credentials| held.expiry().is_none_or(|end| SystemTime::now() + RENEW_BEFORE < end);
        if let Some(credentials) = held.as_ref().filter(is_fresh) {
            return Ok(credentials.clone());
        }
        // The chain's own message can quote a line of the credentials file.
        let missing = || {
            error!(
                Storage,
                "found no usable AWS credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, choose a profile with AWS_PROFILE, or give the options s3.access-key and s3.secret-key"
            )
        };
        let credentials =
            self.chain.as_ref().ok_or_else(missing)?.provide_credentials().await.map_err(|_| missing())?;
        Ok(held.insert(credentials).clone())
    }
}

/// Boxed, because the SDK's future is too large for a small stack, and too deep for callers to prove it `Send`.
fn load_settings(region: RegionProviderChain) -> BoxFuture<'static, SdkConfig> {
    Box::pin(aws_config::defaults(BehaviorVersion::latest()).region(region).load())
}

#[async_trait]
impl CredentialProvider for Account {
    type Credential = AwsCredential;

    async fn get_credential(&self) -> object_store::Result<std::sync::Arc<AwsCredential>> {
        let found = self.credentials().await;
        let found = found
            .and_then(|found| to_credential(found.access_key_id(), found.secret_access_key(), found.session_token()));
        found.map_err(|error| object_store::Error::Generic { store: "S3", source: error.into() })
    }
}

pub(super) fn to_credential(id: &str, secret: &str, token: Option<&str>) -> Result<std::sync::Arc<AwsCredential>> {
    // The client panics on a header value with a control character.
    if id.chars().chain(token.unwrap_or_default().chars()).any(|c| !c.is_ascii_graphic()) {
        bail!(Invalid, "the access key or session token has a space, a line break or a character outside ASCII");
    }
    Ok(AwsCredential { key_id: id.to_owned(), secret_key: secret.to_owned(), token: token.map(str::to_owned) }.into())
}

impl std::fmt::Debug for Account {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Account").field("region", &self.region).finish_non_exhaustive()
    }
}
