//! Builds the request that creates a table in a REST catalog that cannot register one. Creation renumbers fields from
//! 1, while a schema that is added later keeps its ids. So the table starts with a placeholder schema, in which each
//! partition column stands where it gets its real id.

use serde_json::{Value as Json, json};

use crate::iceberg::metadata::TableMetadata;

pub(super) fn request(name: &str, ours: &TableMetadata, location: Option<&str>) -> Json {
    let partition = ours.default_spec().map_or(&[][..], |spec| &spec.fields);
    // Nothing can get id 0, so such a table starts unpartitioned and gains a second spec.
    let partition = if partition.iter().any(|field| field.source_id == 0) { &[] } else { partition };
    let columns = ours.schema(ours.current_schema_id).and_then(|schema| schema["fields"].as_array());
    let field = |id: i32| {
        let is_partition_column = partition.iter().any(|field| field.source_id == id);
        match columns.into_iter().flatten().find(|column| column["id"] == id) {
            Some(column) if is_partition_column => column.clone(),
            _ => {
                json!({"id": id, "name": format!("__paimon_placeholder_{id}"), "required": false, "type": "boolean"})
            }
        }
    };
    let last_id = partition.iter().map(|field| field.source_id).max().unwrap_or_default();
    let fields: Vec<_> = (1..=last_id).map(field).collect();
    let mut properties = ours.properties.clone();
    properties.insert("format-version".to_owned(), ours.format_version.to_string());
    let mut request = json!({
        "name": name,
        "schema": {"type": "struct", "schema-id": 0, "fields": fields},
        "partition-spec": {"spec-id": 0, "fields": partition},
        "stage-create": false,
        "properties": properties,
    });
    if let Some(location) = location {
        request["location"] = location.into();
    }
    request
}
