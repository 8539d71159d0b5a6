//! Reads and writes types in the JSON form of schema files. Atomic types are text there, which `type_grammar` parses.

use serde::{Deserialize, Deserializer, Serialize, Serializer};
use serde_json::{Value as Json, json};

use super::type_grammar;
use super::types::{Kind, Type};

impl Type {
    fn from_json(json: &Json) -> Result<Self, String> {
        if let Some(text) = json.as_str() {
            return Ok(type_grammar::parse(text));
        }
        let name = json["type"].as_str().ok_or("a type is neither text nor an object with a \"type\"")?;
        let part = |key: &str| Self::from_json(&json[key]).map(Box::new);
        let kind = match name.split([' ', '<']).next() {
            Some("ARRAY") => Kind::Array(part("element")?),
            Some("MULTISET") => Kind::Multiset(part("element")?),
            Some("MAP") => Kind::Map(part("key")?, part("value")?),
            Some("ROW") => Kind::Row(Vec::deserialize(&json["fields"]).map_err(|cause| cause.to_string())?),
            other => Kind::Unknown(other.unwrap_or(name).to_owned()),
        };
        Ok(Self { kind, nullable: json["nullable"].as_bool().unwrap_or(!name.ends_with("NOT NULL")) })
    }

    fn to_json(&self) -> Json {
        let named = |name: &str| if self.nullable { name.to_owned() } else { format!("{name} NOT NULL") };
        match &self.kind {
            Kind::Array(element) => json!({"type": named("ARRAY"), "element": element}),
            Kind::Multiset(element) => json!({"type": named("MULTISET"), "element": element}),
            Kind::Map(key, value) => json!({"type": named("MAP"), "key": key, "value": value}),
            Kind::Row(fields) => json!({"type": named("ROW"), "fields": fields}),
            _ => json!(self.to_string()),
        }
    }
}

impl Serialize for Type {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        self.to_json().serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Type {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Self::from_json(&Json::deserialize(deserializer)?).map_err(serde::de::Error::custom)
    }
}
