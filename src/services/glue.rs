//! A client of the AWS Glue Data Catalog, as a [`Metastore`]. It sends signed JSON requests through `http`.

use std::collections::BTreeMap;
use std::fmt;

use async_trait::async_trait;
use reqwest::Method;
use serde_json::{Value as Json, json};
use url::Url;

use super::entry_name::EntryName;
use super::error::{ServiceError, ServiceResult};
use super::http::{Http, request, service_url, set_header};
use super::metastore::{
    INPUT_FORMAT, METADATA_LOCATION, MetadataPointer, Metastore, OUTPUT_FORMAT, SERDE, TABLE_TYPE, hive_type,
    short_comment,
};
use super::sigv4::Signer;
use crate::cache::Weigh;
use crate::error::{Result, bail};
use crate::paimon::options::Options;
use crate::storage::aws::{Account, Keys};

pub(crate) struct Glue {
    http: Http,
    url: Url,
    signer: Signer,
    catalog_id: Option<String>,
    skips_archive: bool,
}

impl Glue {
    /// Builds a client from the table's options. Each setting has a name of ours, and the one that Java's Glue client
    /// reads.
    pub(crate) async fn new(options: &Options) -> Result<Self> {
        let get = |ours: &str, java| options.get(&format!("metadata.iceberg.glue.{ours}")).or(options.get(java));
        let account = Account::load(Keys::default()).await?;
        let Some(region) = get("region", "aws.region").map(str::to_owned).or(account.region.clone()) else {
            bail!(Invalid, "AWS Glue needs a region; set 'metadata.iceberg.glue.region' or AWS_REGION")
        };
        if !region.chars().all(|c| c.is_ascii_alphanumeric() || c == '-') {
            bail!(Invalid, "{region:?} is not an AWS region, such as eu-west-1");
        }
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let endpoint = get("endpoint", "aws.glue.endpoint").map(str::to_owned);
        let endpoint = endpoint.or(std::env::var("AWS_ENDPOINT_URL_GLUE").ok()).or(account.endpoint.clone());
        let endpoint = endpoint.unwrap_or_else(|| format!("glue.{region}.{domain}"));
        let scheme = if endpoint.contains("://") { "" } else { "https://" };
        let url = service_url("metadata.iceberg.glue.endpoint", &format!("{scheme}{endpoint}"))?;
        Ok(Self {
            http: Http::new("AWS Glue", &url)?,
            url,
            signer: Signer { account, region, service: "glue".to_owned() },
            catalog_id: get("catalog-id", "hive.metastore.glue.catalogid").map(str::to_owned),
            skips_archive: options.value_at("metadata.iceberg.glue.skip-archive")?.unwrap_or(true),
        })
    }

    /// Runs one Glue operation. Returns the reply of `GetTable`, and null for the others.
    async fn call(&self, operation: &str, name: &EntryName, mut body: Json) -> ServiceResult<Json> {
        if let Some(id) = &self.catalog_id {
            body["CatalogId"] = id.as_str().into();
        }
        let mut request =
            request(Method::POST, self.url.clone(), Some(("application/x-amz-json-1.1", body.to_string())))?;
        set_header(&mut request, "x-amz-target", &format!("AWSGlue.{operation}"))?;
        self.signer.sign(&mut request, &self.http).await?;
        let response = self.http.send(request).await?;
        let action = format!("{operation} for {name}");
        if response.is_success() {
            return if operation == "GetTable" { self.http.parse(&action, &response) } else { Ok(Json::Null) };
        }
        let body: Json = serde_json::from_slice(&response.body).unwrap_or_default();
        let kind = body["__type"].as_str().unwrap_or_default().rsplit('#').next().unwrap_or_default();
        let message = body["Message"].as_str().or(body["message"].as_str()).unwrap_or_default();
        let error = self.http.status_error(&action, response.status, &format!("{kind} {message}"));
        // Glue answers all of these with 400.
        let status = match kind {
            "EntityNotFoundException" => ServiceError::NOT_FOUND,
            "AlreadyExistsException" | "ConcurrentModificationException" => ServiceError::CONFLICT,
            "ThrottlingException" | "OperationTimeoutException" => 429,
            _ if error.is_outage() => response.status,
            _ => ServiceError::INVALID,
        };
        Err(ServiceError::new(status, error.message))
    }
}

/// Returns Glue's `TableInput` for the pointer, with the parameters, description and owner of the present entry.
fn table_input(name: &EntryName, entry: &Json, pointer: &MetadataPointer) -> Json {
    let columns = pointer.columns.iter().map(|field| {
        let mut column = json!({"Name": field.name, "Type": hive_type(field.kind())});
        if let Some(comment) = short_comment(field) {
            column["Comment"] = comment.into();
        }
        column
    });
    let parameters: BTreeMap<String, String> = serde_json::from_value(entry["Parameters"].clone()).unwrap_or_default();
    let mut input = json!({
        "Name": name.table,
        "TableType": TABLE_TYPE,
        "Parameters": pointer.parameters(parameters),
        "StorageDescriptor": {
            "Columns": columns.collect::<Vec<_>>(),
            "Location": pointer.table_location,
            "InputFormat": INPUT_FORMAT,
            "OutputFormat": OUTPUT_FORMAT,
            "SerdeInfo": {"SerializationLibrary": SERDE},
        },
    });
    for key in ["Description", "Owner"].into_iter().filter(|key| entry[key].is_string()) {
        input[key] = entry[key].clone();
    }
    input
}

#[async_trait]
impl Metastore for Glue {
    type Entry = Json;

    fn metadata_location(entry: &Json) -> Option<&str> {
        entry["Parameters"][METADATA_LOCATION].as_str()
    }

    async fn load(&self, name: &EntryName) -> ServiceResult<Option<Json>> {
        let result = self.call("GetTable", name, json!({"DatabaseName": name.database, "Name": name.table})).await;
        Ok(ServiceError::if_found(result)?.map(|result| result["Table"].clone()))
    }

    async fn create(&self, name: &EntryName, pointer: &MetadataPointer) -> ServiceResult<()> {
        let body = json!({"DatabaseName": name.database, "TableInput": table_input(name, &Json::Null, pointer)});
        if ServiceError::if_found(self.call("CreateTable", name, body.clone()).await)?.is_some() {
            return Ok(());
        }
        self.call("CreateDatabase", name, json!({"DatabaseInput": {"Name": name.database}})).await?;
        self.call("CreateTable", name, body).await.map(drop)
    }

    async fn update(&self, name: &EntryName, entry: &Json, pointer: &MetadataPointer) -> ServiceResult<()> {
        let input = table_input(name, entry, pointer);
        let mut body = json!({"DatabaseName": name.database, "TableInput": input, "SkipArchive": self.skips_archive});
        if entry["VersionId"].is_string() {
            body["VersionId"] = entry["VersionId"].clone();
        }
        self.call("UpdateTable", name, body).await.map(drop)
    }

    async fn remove(&self, name: &EntryName) -> ServiceResult<()> {
        let body = json!({"DatabaseName": name.database, "Name": name.table});
        ServiceError::if_found(self.call("DeleteTable", name, body).await).map(drop)
    }
}

impl Weigh for Glue {
    fn weight(&self) -> usize {
        1 << 20
    }
}

impl fmt::Display for Glue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.http.service)
    }
}
