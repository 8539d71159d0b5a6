//! Deletes the empty objects with which Hadoop's S3A marks folders. Their keys end in a slash, which `object_store`
//! cannot spell, so the request is put together here.

use std::time::Duration;

use async_trait::async_trait;
use http::Method;
use object_store::aws::{AmazonS3, AwsAuthorizer};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, HttpRequestBody, ReqwestConnector};
use object_store::path::Path;
use object_store::signer::Signer;
use object_store::{ClientOptions, Error};

use super::object::FolderMarkers;

#[derive(Debug)]
pub(super) struct S3Markers {
    store: AmazonS3,
    region: String,
    client: tokio::sync::OnceCell<HttpClient>,
}

impl S3Markers {
    pub(super) fn new(store: AmazonS3, region: String) -> Self {
        Self { store, region, client: Default::default() }
    }
}

fn failure(cause: impl Into<Box<dyn std::error::Error + Send + Sync>>) -> Error {
    Error::Generic { store: "S3", source: cause.into() }
}

#[async_trait]
impl FolderMarkers for S3Markers {
    async fn delete(&self, folder: &Path) -> object_store::Result<()> {
        let mut request = HttpRequest::new(HttpRequestBody::empty());
        *request.method_mut() = Method::DELETE;
        // Only a signed URL tells how the store's client addresses an object.
        let mut url = self.store.signed_url(Method::DELETE, folder, Duration::from_secs(1)).await?;
        url.set_query(None);
        *request.uri_mut() = format!("{url}/").parse().map_err(failure)?;
        let credential = self.store.credentials().get_credential().await?;
        AwsAuthorizer::new(&credential, "s3", &self.region).authorize(&mut request, None);
        let connect = || async { ReqwestConnector::default().connect(&ClientOptions::new().with_allow_http(true)) };
        match self.client.get_or_try_init(connect).await?.execute(request).await.map_err(failure)?.status() {
            status if status.is_success() || status.as_u16() == 404 => Ok(()),
            status => Err(failure(format!("it answered {status} for the folder's marker"))),
        }
    }
}
