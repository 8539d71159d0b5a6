//! Manifest lists.

use std::sync::Arc;

use bytes::Bytes;
use serde_json::{Value as Json, json};

use super::manifest::{Entry, ManifestFormat, Status};
use super::metadata::{HIDDEN_FILES, Snapshot};
use super::values::{from_bound, to_bound};
use super::{optional, record, required};
use crate::avro::{Container, ContainerWriter, Decoded, Encoder, Value};
use crate::cache::{Cache, Fingerprint, Weigh};
use crate::error::Result;
use crate::paimon::datum::Datum;
use crate::paimon::manifest::Bounds;
use crate::paimon::types::{Field, Kind};
use crate::storage::Location;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum Content {
    #[default]
    Data = 0,
    Deletes = 1,
}

/// The values that one partition field has in a manifest.
#[derive(Debug, Clone, Default)]
pub(crate) struct FieldSummary {
    contains_null: bool,
    contains_nan: Option<bool>,
    lower: Option<Bytes>,
    upper: Option<Bytes>,
}

fn is_nan(value: &Datum) -> bool {
    value.float().is_some_and(f64::is_nan)
}

impl FieldSummary {
    fn of<'a>(values: impl Iterator<Item = &'a Datum> + Clone, kind: &Kind) -> Self {
        let bounds = Bounds::of(values.clone().filter(|value| !is_nan(value)));
        Self {
            contains_null: bounds.nulls != Some(0),
            contains_nan: Some(values.into_iter().any(is_nan)),
            lower: to_bound(&bounds.min, kind),
            upper: to_bound(&bounds.max, kind),
        }
    }

    fn may_hold(&self, value: &Datum, kind: &Kind) -> bool {
        match (to_bound(value, kind), &self.lower, &self.upper) {
            _ if value.is_null() => self.contains_null,
            (Some(value), Some(lower), Some(upper)) => {
                (from_bound(lower, kind)..=from_bound(upper, kind)).contains(&from_bound(&value, kind))
            }
            _ => true,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(crate) struct ManifestFile {
    pub path: String,
    pub length: i64,
    pub content: Content,
    pub sequence_number: i64,
    pub min_sequence_number: i64,
    pub added_snapshot_id: i64,
    /// Added, existing and deleted.
    pub files: [i64; 3],
    pub rows: [i64; 3],
    pub partitions: Vec<FieldSummary>,
    pub first_row_id: Option<i64>,
}

impl Weigh for Vec<ManifestFile> {
    fn weight(&self) -> usize {
        512 * self.len()
    }
}

impl ManifestFile {
    /// Describes a manifest that the snapshot with this id writes. Its path and length are left empty.
    pub(crate) fn of(entries: &[Entry], content: Content, snapshot_id: i64, partition_fields: &[Field]) -> Self {
        let with = |status| entries.iter().filter(move |entry| entry.status == status);
        let statuses = [Status::Added, Status::Existing, Status::Deleted];
        let summary = |(index, field): (usize, &Field)| {
            FieldSummary::of(entries.iter().filter_map(|entry| entry.file.partition.get(index)), field.kind())
        };
        Self {
            content,
            sequence_number: snapshot_id,
            min_sequence_number: with(Status::Existing).map(|entry| entry.sequence_number).min().unwrap_or(snapshot_id),
            added_snapshot_id: snapshot_id,
            files: statuses.map(|status| with(status).count() as i64),
            rows: statuses.map(|status| with(status).map(|entry| entry.file.record_count).sum()),
            partitions: partition_fields.iter().enumerate().map(summary).collect(),
            ..Self::default()
        }
    }

    pub(crate) fn live_files(&self) -> i64 {
        self.files[0].saturating_add(self.files[1])
    }

    pub(crate) fn live_rows(&self) -> i64 {
        self.rows[0].saturating_add(self.rows[1])
    }

    pub(crate) fn may_hold_partition(&self, partition: &[Datum], fields: &[Field]) -> bool {
        self.partitions
            .iter()
            .zip(partition)
            .zip(fields)
            .all(|((summary, value), field)| summary.may_hold(value, field.kind()))
    }

    fn decode(value: Value) -> Decoded<Self> {
        let mut manifest = Self::default();
        value.fields(&["manifest_path", "manifest_length", "added_rows_count"], |name, value| {
            match name {
                "manifest_path" => manifest.path = value.string()?,
                "manifest_length" => manifest.length = value.count()?,
                "content" => manifest.content = if value.int()? == 0 { Content::Data } else { Content::Deletes },
                "sequence_number" => manifest.sequence_number = value.long()?,
                "min_sequence_number" => manifest.min_sequence_number = value.long()?,
                "added_snapshot_id" => manifest.added_snapshot_id = value.long()?,
                "added_files_count" | "added_data_files_count" => manifest.files[0] = value.count()?,
                "existing_files_count" | "existing_data_files_count" => manifest.files[1] = value.count()?,
                "deleted_files_count" | "deleted_data_files_count" => manifest.files[2] = value.count()?,
                "added_rows_count" => manifest.rows[0] = value.count()?,
                "existing_rows_count" => manifest.rows[1] = value.count()?,
                "deleted_rows_count" => manifest.rows[2] = value.count()?,
                "partitions" => {
                    manifest.partitions =
                        value.optional(|summaries| summaries.array(decode_summary))?.unwrap_or_default()
                }
                "first_row_id" => manifest.first_row_id = value.optional(Value::long)?,
                _ => value.skip()?,
            }
            Ok(())
        })?;
        Ok(manifest)
    }

    fn encode(&self, out: &mut Encoder, spec_id: i32, version: u8) {
        out.bytes(&self.path);
        let numbers = [
            self.length,
            spec_id.into(),
            self.content as i64,
            self.sequence_number,
            self.min_sequence_number,
            self.added_snapshot_id,
        ];
        numbers.into_iter().chain(self.files).chain(self.rows).for_each(|number| out.long(number));
        // Java Paimon's publisher fails on a list without this, even for an unpartitioned table.
        out.optional(Some(&self.partitions), |out, summaries| {
            out.array(summaries, |out, summary| {
                out.raw(&[summary.contains_null.into()]);
                out.optional(summary.contains_nan, |out, contains| out.raw(&[contains.into()]));
                out.optional(summary.lower.as_ref(), Encoder::bytes);
                out.optional(summary.upper.as_ref(), Encoder::bytes);
            });
        });
        if version >= 3 {
            out.optional(self.first_row_id, Encoder::long);
        }
    }
}

fn decode_summary(value: Value) -> Decoded<FieldSummary> {
    let mut summary = FieldSummary::default();
    value.fields(&[], |name, value| {
        match name {
            "contains_null" => summary.contains_null = value.boolean()?,
            "contains_nan" => summary.contains_nan = value.optional(Value::boolean)?,
            "lower_bound" => summary.lower = value.optional(Value::bytes)?,
            "upper_bound" => summary.upper = value.optional(Value::bytes)?,
            _ => value.skip()?,
        }
        Ok(())
    })?;
    Ok(summary)
}

impl Snapshot {
    /// `store` is any location in the table's store.
    pub(crate) async fn manifests(&self, store: &Location, cache: &Cache) -> Result<Arc<Vec<ManifestFile>>> {
        let file = store.resolve(&self.manifest_list)?;
        let load = async {
            let manifests = Container::open(file.read().await?)
                .and_then(|container| container.records(ManifestFile::decode))
                .map_err(|cause| file.damaged(cause))?;
            // No size is recorded for a list, so one that is cut between blocks shows only here.
            let files = |content| manifests.iter().filter(move |manifest: &&ManifestFile| manifest.content == content);
            let totals = [(Content::Data, "total-data-files"), (Content::Deletes, "total-delete-files")];
            let lacks = |(content, key)| {
                files(content).map(ManifestFile::live_files).fold(0, i64::saturating_add) < self.count(key)
            };
            // Java's totals are not exact.
            let is_exact = self.summary.contains_key(HIDDEN_FILES);
            if (is_exact || manifests.is_empty()) && totals.into_iter().any(lacks) {
                return Err(file.damaged("it lists fewer files than its snapshot has"));
            }
            Ok(manifests)
        };
        cache.get_or_load(Fingerprint::of(&file), load).await
    }

    /// `legacy_names` are those of Iceberg before 1.4, which some readers still look for.
    pub(crate) fn encode_list(
        &self,
        manifests: &[ManifestFile],
        format: &ManifestFormat,
        spec_id: i32,
        legacy_names: bool,
    ) -> Result<Vec<u8>> {
        let mut header = vec![
            ("snapshot-id", self.snapshot_id.to_string()),
            ("parent-snapshot-id", json!(self.parent_snapshot_id).to_string()),
            ("sequence-number", self.sequence_number.to_string()),
            ("format-version", format.version.to_string()),
        ];
        header.extend(self.first_row_id.map(|id| ("first-row-id", id.to_string())));
        let mut container =
            ContainerWriter::new(&list_schema(format.version, legacy_names).to_string(), format.codec, &header);
        manifests
            .iter()
            .try_for_each(|manifest| container.append(|out| manifest.encode(out, spec_id, format.version)))?;
        container.finish()
    }
}

fn list_schema(version: u8, legacy_names: bool) -> Json {
    let files = |id, status: &str| {
        required(id, &format!("{status}_{}files_count", if legacy_names { "data_" } else { "" }), "int")
    };
    let summary = vec![
        required(509, "contains_null", "boolean"),
        optional(518, "contains_nan", "boolean"),
        optional(510, "lower_bound", "bytes"),
        optional(511, "upper_bound", "bytes"),
    ];
    let mut fields = vec![
        required(500, "manifest_path", "string"),
        required(501, "manifest_length", "long"),
        required(502, "partition_spec_id", "int"),
        required(517, "content", "int"),
        required(515, "sequence_number", "long"),
        required(516, "min_sequence_number", "long"),
        required(503, "added_snapshot_id", "long"),
        files(504, "added"),
        files(505, "existing"),
        files(506, "deleted"),
        required(512, "added_rows_count", "long"),
        required(513, "existing_rows_count", "long"),
        required(514, "deleted_rows_count", "long"),
        optional(507, "partitions", json!({"type": "array", "element-id": 508, "items": record("r508", summary)})),
    ];
    fields.extend((version >= 3).then(|| optional(520, "first_row_id", "long")));
    record("manifest_file", fields)
}
