//! Computes where a table's data and index files lie, for readers and writers alike.

use std::collections::HashMap;
use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;

use super::binary_row;
use super::bucket::POSTPONED_BUCKET;
use super::datum::Datum;
use super::index_manifest::IndexEntry;
use super::java_text::{JavaFormat, java_text};
use super::manifest::ManifestEntry;
use super::schema::TableSchema;
use super::types::{Field, Kind};
use crate::error::{Result, error};
use crate::storage::Location;

#[derive(Debug, Clone)]
pub(crate) struct Paths {
    root: Location,
    pub data_root: Location,
    pub partition_fields: Vec<Field>,
    default_partition: String,
    value_format: JavaFormat,
    index_beside_data: bool,
}

impl Paths {
    pub(crate) fn new(root: &Location, schema: &Arc<TableSchema>) -> Result<Self> {
        let layout = schema.config().layout()?;
        Ok(Self {
            root: root.clone(),
            data_root: root.descend(&layout.data_directory)?,
            partition_fields: schema.partition_fields(),
            default_partition: layout.default_partition_name.clone(),
            value_format: if layout.legacy_partition_names { JavaFormat::Legacy } else { JavaFormat::Cast },
            index_beside_data: layout.index_beside_data,
        })
    }

    pub(crate) fn partition_values(&self, partition: &Bytes) -> Result<Vec<Datum>> {
        if self.partition_fields.is_empty() {
            return Ok(Vec::new());
        }
        binary_row::decode(partition, &self.partition_fields).ok_or_else(|| {
            error!(
                Damaged,
                "a manifest under {}/manifest holds a partition that does not fit the table's partition keys",
                self.root
            )
        })
    }

    /// Returns whether the folder names depend on the writer's JVM: its time zone, its way of printing floats, or the
    /// identity of an array. Such folders have to be found by listing.
    fn folder_names_vary(&self) -> bool {
        let in_writers_zone =
            |kind: &Kind| self.value_format == JavaFormat::Cast && matches!(kind, Kind::TimestampLtz(_));
        self.partition_fields
            .iter()
            .map(Field::kind)
            .any(|kind| kind.is_float() || kind.is_binary() || in_writers_zone(kind))
    }

    /// Files by name, where their folders cannot be computed, and otherwise none.
    pub(crate) async fn list_if_folder_names_vary(&self) -> Result<HashMap<String, Location>> {
        let files = if self.folder_names_vary() { self.data_root.list_recursively().await? } else { Vec::new() };
        let files = files.into_iter().map(|file| self.data_root.with_path(file.location));
        Ok(files.map(|file| (file.name().to_owned(), file)).collect())
    }

    fn value_text(&self, value: &Datum, field: &Field, value_format: JavaFormat) -> String {
        let text = java_text(value, field.kind(), value_format);
        if value.is_null() || text.chars().all(is_java_whitespace) { self.default_partition.clone() } else { text }
    }

    /// `key=value/key=value`, with values cast to text and not escaped.
    pub(crate) fn describe_partition(&self, values: &[Datum]) -> String {
        let parts = values
            .iter()
            .zip(&self.partition_fields)
            .map(|(value, field)| format!("{}={}", field.name, self.value_text(value, field, JavaFormat::Cast)));
        parts.collect::<Vec<_>>().join("/")
    }

    /// Returns the values as folder names spell them before escaping.
    pub(crate) fn partition_texts(&self, values: &[Datum]) -> Vec<String> {
        values
            .iter()
            .zip(&self.partition_fields)
            .map(|(value, field)| self.value_text(value, field, self.value_format))
            .collect()
    }

    pub(crate) fn partition_folder(&self, parent: &Location, partition: &[Datum]) -> Result<Location> {
        let mut folder = parent.clone();
        for (value, field) in partition.iter().zip(&self.partition_fields) {
            folder = folder.child(&format!(
                "{}={}",
                escape(&field.name),
                escape(&self.value_text(value, field, self.value_format))
            ))?;
        }
        Ok(folder)
    }

    /// Returns the file that marks a partition as done. Java puts it below the root, wherever the data lies.
    pub(crate) fn success_file(&self, partition: &[Datum]) -> Result<Location> {
        self.partition_folder(&self.root, partition)?.child("_SUCCESS")
    }

    pub(crate) fn bucket_folder(&self, partition: &[Datum], bucket: i32) -> Result<Location> {
        self.partition_folder(&self.data_root, partition)?.child(&if bucket == POSTPONED_BUCKET {
            "bucket-postpone".to_owned()
        } else {
            format!("bucket-{bucket}")
        })
    }

    pub(crate) fn index_file(&self, entry: &IndexEntry) -> Result<Location> {
        match &entry.external_path {
            Some(uri) => self.root.resolve(uri),
            None if self.index_beside_data => {
                self.bucket_folder(&self.partition_values(&entry.partition)?, entry.bucket)?.child(&entry.file_name)
            }
            None => self.root.child("index")?.child(&entry.file_name),
        }
    }
}

impl ManifestEntry {
    /// `folder` is its bucket's, and `listed` comes from [`Paths::list_if_folder_names_vary`].
    pub(crate) fn location(&self, folder: &Location, listed: &HashMap<String, Location>) -> Result<Location> {
        match (&self.external_path, listed.get(&self.file_name)) {
            (Some(uri), _) => folder.resolve(uri),
            (None, Some(listed)) => Ok(listed.clone()),
            (None, None) => folder.child(&self.file_name),
        }
    }
}

/// Java leaves out the no-break spaces and U+0085, and adds the four information separators.
pub(crate) fn is_java_whitespace(c: char) -> bool {
    matches!(c, '\x1c'..='\x1f') || (c.is_whitespace() && !matches!(c, '\u{85}' | '\u{a0}' | '\u{2007}' | '\u{202f}'))
}

fn escape(text: &str) -> String {
    let mut escaped = String::with_capacity(text.len());
    for c in text.chars() {
        if c.is_ascii_control() || "\"#%'*/:=?\\{}[]^".contains(c) {
            let _ = write!(escaped, "%{:02X}", u32::from(c));
        } else {
            escaped.push(c);
        }
    }
    escaped
}
