//! The reading half of the Iceberg REST protocol. The path's prefix, `v2` or `v3`, chooses the format.

use std::collections::HashMap;
use std::sync::Arc;

use axum::extract::rejection::{PathRejection, QueryRejection};
use axum::extract::{Path, Query, State};
use axum::http::{Method, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use datafusion::catalog::CatalogProvider;
use datafusion::execution::memory_pool::MemoryPool;
use serde_json::{Value, json};

use super::refusal::Refusal;
use crate::catalog::PaimonCatalog;
use crate::iceberg::metadata::MetadataFolder;
use crate::paimon::table::Table;
use crate::publish::Served;
use crate::storage::Location;

const ENDPOINTS: [&str; 6] = [
    "GET /v1/{prefix}/namespaces",
    "GET /v1/{prefix}/namespaces/{namespace}",
    "HEAD /v1/{prefix}/namespaces/{namespace}",
    "GET /v1/{prefix}/namespaces/{namespace}/tables",
    "GET /v1/{prefix}/namespaces/{namespace}/tables/{table}",
    "HEAD /v1/{prefix}/namespaces/{namespace}/tables/{table}",
];

#[derive(Clone)]
pub(super) struct Service {
    pub catalog: PaimonCatalog,
    pub folder: Location,
    pub format_version: u8,
    pub pool: Arc<dyn MemoryPool>,
}

type Reply<T = Json<Value>> = Result<T, Refusal>;
type Names<T> = Result<Path<T>, PathRejection>;
type Parameters = Result<Query<HashMap<String, String>>, QueryRejection>;

pub(super) fn router(service: Service) -> Router {
    let in_format = |format_version| {
        Router::new()
            .route("/namespaces", get(list_namespaces))
            .route("/namespaces/{namespace}", get(load_namespace).head(has_namespace))
            .route("/namespaces/{namespace}/tables", get(list_tables))
            .route("/namespaces/{namespace}/tables/{table}", get(load_table).head(has_table))
            // Older clients report their scans unasked.
            .route("/namespaces/{namespace}/tables/{table}/metrics", post(StatusCode::NO_CONTENT))
            .with_state(Service { format_version, ..service.clone() })
    };
    Router::new()
        .route("/v1/config", get(config).with_state(service.format_version))
        .nest("/v1", in_format(service.format_version))
        .nest("/v1/v2", in_format(2))
        .nest("/v1/v3", in_format(3))
        .method_not_allowed_fallback(other)
        .fallback(other)
}

async fn other(method: Method) -> Refusal {
    match method {
        Method::GET | Method::HEAD => Refusal::new(
            StatusCode::NOT_FOUND,
            "NotFoundException",
            "this catalog has no such route; /v1/config lists those that it has",
        ),
        _ => {
            let message = "this catalog is a read-only view of Paimon tables; make the change through Paimon";
            Refusal::new(StatusCode::NOT_ACCEPTABLE, "UnsupportedOperationException", message)
        }
    }
}

async fn config(State(default): State<u8>, parameters: Parameters) -> Reply {
    let asked = parameters?.0.remove("warehouse").filter(|name| name == "v2" || name == "v3");
    let prefix = asked.unwrap_or_else(|| format!("v{default}"));
    Ok(Json(json!({"defaults": {}, "overrides": {"prefix": prefix}, "endpoints": ENDPOINTS})))
}

async fn list_namespaces(State(service): State<Service>, parameters: Parameters) -> Reply {
    if let Some(parent) = parameters?.get("parent").filter(|parent| !parent.is_empty()) {
        service.check_database(parent).await?;
        return Ok(Json(json!({"namespaces": []})));
    }
    service.catalog.refresh().await?;
    let names: Vec<_> = service.catalog.schema_names().into_iter().map(|name| [name]).collect();
    Ok(Json(json!({"namespaces": names})))
}

async fn load_namespace(State(service): State<Service>, database: Names<String>) -> Reply {
    let Path(database) = database?;
    service.check_database(&database).await?;
    Ok(Json(json!({"namespace": [database], "properties": {}})))
}

async fn has_namespace(State(service): State<Service>, database: Names<String>) -> Reply<StatusCode> {
    service.check_database(&database?).await.map(|()| StatusCode::NO_CONTENT)
}

async fn list_tables(State(service): State<Service>, database: Names<String>) -> Reply {
    let Path(database) = database?;
    service.check_database(&database).await?;
    let tables = service.catalog.tables_in(&database).await?;
    let identifiers: Vec<_> = tables.iter().map(|name| json!({"namespace": [database], "name": name})).collect();
    Ok(Json(json!({"identifiers": identifiers})))
}

async fn has_table(State(service): State<Service>, names: Names<(String, String)>) -> Reply<StatusCode> {
    let Path((database, name)) = names?;
    service.find(&database, &name).await.map(|_| StatusCode::NO_CONTENT)
}

async fn load_table(State(service): State<Service>, names: Names<(String, String)>) -> Reply {
    let Path((database, name)) = names?;
    let (table, format_version) = (service.find(&database, &name).await?, service.format_version);
    let folder = service.folder.child(&database)?.child(&name)?.child(&format!("format-{format_version}"))?;
    let pool = Arc::clone(&service.pool);
    // On a task of its own, so that the work is there for the retry of a client that gave up waiting.
    let work = tokio::spawn(async move {
        let served = Served { table: &table, folder: MetadataFolder(folder), format_version, pool: &pool };
        served.current().await.map_err(|error| {
            error.context(format_args!("table {} cannot be served in Iceberg format {format_version}", table.name))
        })
    });
    let served = work.await.map_err(|cause| crate::error::error!(Engine, "a task failed: {cause}"))?;
    if served.is_err() {
        // It may have been dropped meanwhile.
        service.find(&database, &name).await?;
    }
    let (metadata, file) = served?;
    Ok(Json(json!({"metadata-location": file.to_string(), "metadata": metadata, "config": {}})))
}

impl Service {
    async fn check_database(&self, database: &str) -> Reply<()> {
        match self.catalog.has_database(database).await? {
            true => Ok(()),
            false => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "NoSuchNamespaceException",
                format!("the warehouse has no database {database:?}"),
            )),
        }
    }

    /// A name that could lead out of its folder, or to a branch or a system table, is no table's.
    async fn find(&self, database: &str, name: &str) -> Reply<Table> {
        let is_plain = |name: &str| !name.starts_with('.') && !name.contains(['$', '\\']) && name.len() < 250;
        match self.catalog.handle(database, name) {
            Ok(table) if is_plain(database) && is_plain(name) && table.exists().await? => Ok(table),
            _ => Err(Refusal::new(
                StatusCode::NOT_FOUND,
                "NoSuchTableException",
                format!("the warehouse has no table {name:?} in database {database:?}"),
            )),
        }
    }
}
