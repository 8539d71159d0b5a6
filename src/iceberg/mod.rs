//! The Iceberg format, as far as a published Paimon table uses it.

pub(crate) mod manifest;
pub(crate) mod manifest_list;
pub(crate) mod metadata;
pub(crate) mod puffin;
pub(crate) mod schema;
pub(crate) mod values;

use serde_json::{Value as Json, json};

fn required(id: i32, name: &str, data_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": data_type.into(), "field-id": id})
}

fn optional(id: i32, name: &str, data_type: impl Into<Json>) -> Json {
    json!({"name": name, "type": ["null", data_type.into()], "default": null, "field-id": id})
}

fn record(name: &str, fields: Vec<Json>) -> Json {
    json!({"type": "record", "name": name, "fields": fields})
}
