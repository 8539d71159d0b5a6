//! Maps the decoded columns of an ORC or Avro file to the table's current ones, by the field ids of the file's schema.
//! Parquet needs no such step, because `column_mapping` renames its footer before anything is decoded.

use std::collections::HashMap;
use std::sync::Arc;

use datafusion::arrow::array::{Array, ArrayRef, AsArray, ListArray, MapArray, RecordBatch, StructArray};
use datafusion::arrow::buffer::OffsetBuffer;
use datafusion::arrow::datatypes::{DataType, Field as ArrowField, SchemaRef};

use super::batches::to_schema;
use super::column_mapping::{Origin, check_type_change};
use super::convert::strict_cast;
use super::data_file::{Columns, DataFile};
use super::orc;
use crate::error::{Result, bail};
use crate::paimon::datum::Datum;
use crate::paimon::schema::{sequence_number_field, value_kind_field};
use crate::paimon::types::{Field, Kind};

/// Turns batches of some of a file's columns into batches of `schema`.
pub(super) struct Projection {
    file: DataFile,
    table: Arc<Columns>,
    schema: SchemaRef,
    /// The table's columns and the system columns that are wanted from the file.
    decoded: Vec<Field>,
    /// The wanted partition columns. As in Java their values come from the manifest, since ORC alters some.
    constants: Vec<(Field, Datum)>,
}

/// Where one of the table's fields is among a file's columns or a struct's children.
struct Source<'a> {
    index: usize,
    origin: Origin<'a>,
    field: &'a Field,
}

impl Projection {
    pub(super) fn new(file: &DataFile, table: &Arc<Columns>, schema: SchemaRef) -> Self {
        let system = [sequence_number_field(), value_kind_field()];
        let mut decoded = Vec::new();
        let mut constants = Vec::new();
        for wanted in schema.fields() {
            let Some(field) = table.fields.iter().chain(&system).find(|field| field.name == *wanted.name()) else {
                continue;
            };
            match file.partition_value(field) {
                Some(value) => constants.push((field.clone(), value.clone())),
                None => decoded.push(field.clone()),
            }
        }
        Self { file: file.clone(), table: Arc::clone(table), schema, decoded, constants }
    }

    /// Returns the ascending indexes of the columns to decode, among those of the file.
    pub(super) fn stored_columns(&self, names: &[&str]) -> Result<Vec<usize>> {
        let mut indexes: Vec<_> = self.top_level_sources(names)?.iter().map(|source| source.index).collect();
        indexes.sort_unstable();
        indexes.dedup();
        Ok(indexes)
    }

    pub(super) fn apply(&self, stored: RecordBatch) -> Result<RecordBatch> {
        let stored = StructArray::from(stored);
        let mut columns = self.renamed_children(&stored, self.top_level_sources(&stored.column_names())?)?;
        for (field, value) in &self.constants {
            columns.push((&field.name, Datum::to_array(field.kind(), std::iter::repeat_n(value, stored.len()))?));
        }
        to_schema(&struct_like(&stored, columns)?.into(), &self.schema)
    }

    /// Replaces the partition columns of a batch that already has the wanted schema.
    pub(super) fn with_partition_values(&self, batch: RecordBatch) -> Result<RecordBatch> {
        if self.constants.is_empty() {
            return Ok(batch);
        }
        let (schema, mut columns, count) = batch.into_parts();
        for (field, value) in &self.constants {
            columns[schema.index_of(&field.name)?] = Datum::to_array(field.kind(), std::iter::repeat_n(value, count))?;
        }
        let names = schema.fields().iter().map(|field| field.name());
        to_schema(&RecordBatch::try_from_iter(names.zip(columns))?, &self.schema)
    }

    fn top_level_sources(&self, names: &[&str]) -> Result<Vec<Source<'_>>> {
        let mut known = Origin::of(&self.file.naming).children();
        let system_ids = [sequence_number_field().id, value_kind_field().id];
        for field in self.decoded.iter().filter(|field| system_ids.contains(&field.id)) {
            known.insert(&field.name, (Some(field.id), Origin::Kind(field.kind())));
        }
        sources(names, known, &self.decoded)
    }

    fn renamed_children<'a>(&self, stored: &StructArray, sources: Vec<Source<'a>>) -> Result<Vec<(&'a str, ArrayRef)>> {
        let child = |Source { index, origin, field }: Source<'a>| {
            let renamed = self.renamed(stored.column(index), &stored.fields()[index], origin, field.kind());
            let renamed = renamed.map_err(|error| error.context(format_args!("column \"{}\"", field.name)))?;
            Ok((field.name.as_str(), renamed))
        };
        sources.into_iter().map(child).collect()
    }

    /// Returns the array in the shape and with the names of `kind`, so that only its values are left to convert.
    fn renamed(&self, array: &ArrayRef, field: &ArrowField, origin: Origin, kind: &Kind) -> Result<ArrayRef> {
        check_type_change(origin, kind)?;
        Ok(match (kind, array.data_type()) {
            (Kind::Row(fields), DataType::Struct(_)) => {
                let stored = array.as_struct();
                let sources = sources(&stored.column_names(), origin.children(), fields)?;
                Arc::new(struct_like(stored, self.renamed_children(stored, sources)?)?)
            }
            (Kind::Array(element), DataType::List(stored)) => {
                let list = array.as_list::<i32>();
                let values = self.renamed(list.values(), stored, origin.part("element"), &element.kind)?;
                let element = Arc::new(ArrowField::new("element", values.data_type().clone(), true));
                Arc::new(ListArray::try_new(element, list.offsets().clone(), values, list.nulls().cloned())?)
            }
            (Kind::Map(key, value), _) if let Some(map) = map_parts(array) => {
                self.renamed_map(array, map, origin, [&key.kind, &value.kind])?
            }
            (Kind::Multiset(element), _) if let Some(map) = map_parts(array) => {
                self.renamed_map(array, map, origin, [&element.kind, &Kind::Int])?
            }
            (Kind::Time(_), DataType::Int64) => strict_cast(array, &DataType::Int32)?,
            (_, stored) if !stored.is_nested() && (kind.is_ordered() || kind.is_spatial()) => {
                orc::interpret(array, field, kind, &self.table)?
            }
            _ => bail!(
                Unsupported,
                "its layout does not fit type {kind}; rewrite the table's files with Java Paimon's default options"
            ),
        })
    }

    fn renamed_map(&self, array: &ArrayRef, map: MapParts, origin: Origin, kinds: [&Kind; 2]) -> Result<ArrayRef> {
        let (offsets, entries) = map;
        let part = |index: usize, name| {
            self.renamed(entries.column(index), &entries.fields()[index], origin.part(name), kinds[index])
        };
        let keys = part(0, "key")?;
        let values = part(1, "value")?;
        if keys.null_count() > 0 {
            bail!(Unsupported, "a map has a NULL key, which Arrow cannot hold; leave the column out of the query");
        }
        let fields = vec![
            ArrowField::new("key", keys.data_type().clone(), false),
            ArrowField::new("value", values.data_type().clone(), true),
        ];
        let entries = StructArray::try_new(fields.into(), vec![keys, values], None)?;
        let entry = Arc::new(ArrowField::new("key_value", entries.data_type().clone(), false));
        Ok(Arc::new(MapArray::try_new(entry, offsets.clone(), entries, array.nulls().cloned(), false)?))
    }
}

/// Finds the fields among the stored names. `known` gives each name its field id. A field that was added later has no source.
fn sources<'a>(
    names: &[&str],
    known: HashMap<&'a str, (Option<i32>, Origin<'a>)>,
    fields: &'a [Field],
) -> Result<Vec<Source<'a>>> {
    let positions: HashMap<_, _> = names.iter().enumerate().map(|(index, name)| (*name, index)).collect();
    let by_id: HashMap<_, _> = fields.iter().map(|field| (field.id, field)).collect();
    let mut sources = Vec::new();
    for (name, (id, origin)) in known {
        let Some(field) = id.and_then(|id| by_id.get(&id)) else { continue };
        match positions.get(name) {
            Some(index) => sources.push(Source { index: *index, origin, field }),
            // A name mapping lists the names of all schemas.
            None if matches!(origin, Origin::Mapping(_)) => {}
            None => bail!(Damaged, "the file lacks column \"{name}\", which its schema has"),
        }
    }
    sources.sort_unstable_by_key(|source| source.index);
    Ok(sources)
}

/// Returns a struct with the length and the NULLs of `stored`, and these children.
fn struct_like(stored: &StructArray, children: Vec<(&str, ArrayRef)>) -> Result<StructArray> {
    let fields = children.iter().map(|(name, child)| ArrowField::new(*name, child.data_type().clone(), true)).collect();
    let children = children.into_iter().map(|(_, child)| child).collect();
    Ok(StructArray::try_new_with_length(fields, children, stored.nulls().cloned(), stored.len())?)
}

/// A map's offsets, and its keys and values.
type MapParts<'a> = (&'a OffsetBuffer<i32>, &'a StructArray);

/// Takes a stored map apart. In Avro, one whose keys are not text is a list of pairs.
fn map_parts(array: &ArrayRef) -> Option<MapParts<'_>> {
    if let Some(map) = array.as_map_opt() {
        return Some((map.offsets(), map.entries()));
    }
    let list = array.as_list_opt::<i32>()?;
    Some((list.offsets(), list.values().as_struct_opt().filter(|pairs| pairs.num_columns() == 2)?))
}
