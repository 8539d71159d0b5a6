//! What the Hive and Glue clients have in common: an entry is a pointer to an Iceberg metadata file.
//! `publish::external` uses both through the [`Metastore`] trait.

use std::collections::BTreeMap;
use std::fmt::Display;

use async_trait::async_trait;

use super::entry_name::EntryName;
use super::error::ServiceResult;
use crate::paimon::types::{Field, Kind};

pub(super) const METADATA_LOCATION: &str = "metadata_location";
pub(super) const TABLE_TYPE: &str = "EXTERNAL_TABLE";
pub(super) const INPUT_FORMAT: &str = "org.apache.hadoop.mapred.FileInputFormat";
pub(super) const OUTPUT_FORMAT: &str = "org.apache.hadoop.mapred.FileOutputFormat";
pub(super) const SERDE: &str = "org.apache.hadoop.hive.serde2.lazy.LazySimpleSerDe";

#[async_trait]
pub(crate) trait Metastore: Display + Send + Sync {
    /// A table as the service has it, so that an update keeps what others have set.
    type Entry: Send + Sync;

    fn metadata_location(entry: &Self::Entry) -> Option<&str>;

    async fn load(&self, name: &EntryName) -> ServiceResult<Option<Self::Entry>>;

    /// Creates the entry, and its database if that is missing.
    async fn create(&self, name: &EntryName, pointer: &MetadataPointer) -> ServiceResult<()>;

    /// Updates the entry. Fails with a conflict if it has changed since it was loaded, where the service can tell.
    async fn update(&self, name: &EntryName, entry: &Self::Entry, pointer: &MetadataPointer) -> ServiceResult<()>;

    /// Removes the entry, and never its files.
    async fn remove(&self, name: &EntryName) -> ServiceResult<()>;
}

/// What an entry should say.
pub(crate) struct MetadataPointer {
    pub table_location: String,
    pub metadata_location: String,
    /// For people who browse the catalog. Iceberg's readers take the schema from the metadata.
    pub columns: Vec<Field>,
}

impl MetadataPointer {
    /// Returns an entry's parameters with ours set over them.
    pub(super) fn parameters(&self, mut parameters: BTreeMap<String, String>) -> BTreeMap<String, String> {
        if let Some(previous) = parameters.insert(METADATA_LOCATION.to_owned(), self.metadata_location.clone()) {
            parameters.insert("previous_metadata_location".to_owned(), previous);
        }
        // Iceberg's Hive catalog would refuse metadata that differs from this digest of an earlier file.
        parameters.remove("metadata_hash");
        let fixed = [("EXTERNAL", "TRUE"), ("table_type", "ICEBERG"), ("DO_NOT_UPDATE_STATS", "true")];
        parameters.extend(fixed.map(|(key, value)| (key.to_owned(), value.to_owned())));
        parameters
    }
}

pub(crate) fn hive_type(kind: &Kind) -> String {
    match kind {
        Kind::Array(element) => format!("array<{}>", hive_type(&element.kind)),
        Kind::Map(key, value) => format!("map<{},{}>", hive_type(&key.kind), hive_type(&value.kind)),
        Kind::Row(fields) => {
            let fields: Vec<_> =
                fields.iter().map(|field| format!("{}:{}", field.name, hive_type(field.kind()))).collect();
            format!("struct<{}>", fields.join(","))
        }
        Kind::Variant => "struct<metadata:binary,value:binary>".to_owned(),
        Kind::Decimal { precision, scale } => format!("decimal({precision},{scale})"),
        Kind::Timestamp(_) | Kind::TimestampLtz(_) => "timestamp".to_owned(),
        Kind::Char(_) | Kind::VarChar(_) | Kind::Time(_) => "string".to_owned(),
        Kind::Binary(_) | Kind::VarBinary(_) | Kind::Geometry { .. } | Kind::Geography { .. } => "binary".to_owned(),
        same_name => same_name.to_string().to_lowercase(),
    }
}

/// Returns a column's comment, cut to about the length that both services allow.
pub(crate) fn short_comment(field: &Field) -> Option<String> {
    Some(field.description.as_ref()?.chars().filter(|c| !c.is_control()).take(255).collect())
}
