//! Finds the spatial columns of a plain Parquet file, by GeoParquet's `geo` key and by logical types. `ingest` and
//! `sql` use it for files that are not a Paimon table's.

use std::collections::BTreeMap;

use parquet::arrow::parquet_to_arrow_schema;
use parquet::file::metadata::FileMetaData;
use serde_json::{Value, json};

use super::CoordinateSystem;
use crate::error::Result;
use crate::paimon::types::DEFAULT_CRS;

/// Returns the system of each top-level column of WKB, by its name.
pub(crate) fn spatial_columns(file: &FileMetaData) -> Result<BTreeMap<String, CoordinateSystem>> {
    let property = |key: &str| -> Option<Value> {
        serde_json::from_str(file.key_value_metadata()?.iter().find(|pair| pair.key == key)?.value.as_ref()?).ok()
    };
    let mut columns = BTreeMap::new();
    for field in parquet_to_arrow_schema(file.schema_descr(), file.key_value_metadata())?.fields() {
        let Some(mut system) = CoordinateSystem::of(field) else { continue };
        if let Some(projjson) = system.crs.as_ref().and_then(|crs| property(crs.strip_prefix("projjson:")?)) {
            system.crs = CoordinateSystem::from_json(&json!({"crs": projjson})).crs;
        }
        columns.insert(field.name().clone(), system);
    }
    let geo = property("geo").unwrap_or_default();
    for (name, column) in
        geo["columns"].as_object().into_iter().flatten().filter(|(_, column)| column["encoding"] == "WKB")
    {
        let mut system = CoordinateSystem::from_json(column);
        // A missing CRS is the default one, while a null says that it is unknown.
        if column.get("crs").is_none() {
            system.crs = Some(DEFAULT_CRS.to_owned());
        }
        // The logical type is the newer and more exact of the two.
        columns.entry(name.clone()).or_insert(system);
    }
    Ok(columns)
}
