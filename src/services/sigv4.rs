//! Signs requests with AWS Signature Version 4, for Glue and for REST catalogs that run on AWS.

use std::time::SystemTime;

use aws_sigv4::http_request::{PayloadChecksumKind, SignableBody, SignableRequest, SigningSettings, sign};
use aws_sigv4::sign::v4::SigningParams;
use reqwest::Request;

use super::http::{Http, set_header};
use crate::error::{Error, Result, error};
use crate::storage::aws::Account;

pub(super) struct Signer {
    pub account: Account,
    pub region: String,
    pub service: String,
}

impl Signer {
    pub(super) async fn sign(&self, request: &mut Request, http: &Http) -> Result<()> {
        let credentials = self.account.credentials().await?;
        http.add_secret(credentials.session_token().unwrap_or_default());
        let identity = credentials.into();
        let mut settings = SigningSettings::default();
        settings.payload_checksum_kind = PayloadChecksumKind::XAmzSha256;
        let parameters = SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name(&self.service)
            .time(SystemTime::now())
            .settings(settings)
            .build()
            .map_err(|cause| signing_error(http, cause))?;
        let headers = request.headers().iter().filter_map(|(name, value)| Some((name.as_str(), value.to_str().ok()?)));
        let body = SignableBody::Bytes(request.body().and_then(|body| body.as_bytes()).unwrap_or_default());
        let signed = SignableRequest::new(request.method().as_str(), request.url().as_str(), headers, body)
            .and_then(|signable| sign(signable, &parameters.into()))
            .map_err(|cause| signing_error(http, cause))?;
        signed.output().headers().try_for_each(|(name, value)| set_header(request, name, value))
    }
}

fn signing_error(http: &Http, cause: impl std::error::Error + Send + Sync + 'static) -> Error {
    error!(Invalid, source: cause, "cannot sign a request to {}: {cause}", http.service)
}
