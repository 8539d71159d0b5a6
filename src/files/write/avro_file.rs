//! Writes one Avro data file with the schema that Java Paimon gives it. `arrow-avro` encodes the rows. Its container
//! writer would put a schema of its own in the header, so the blocks are those of `crate::avro`.

use std::collections::HashMap;
use std::sync::Arc;

use arrow_avro::errors::AvroError;
use arrow_avro::schema::SCHEMA_METADATA_KEY;
use arrow_avro::writer::format::AvroBinaryFormat;
use arrow_avro::writer::{Encoder, WriterBuilder};
use datafusion::arrow::array::{
    Array, ArrayRef, AsArray, BooleanArray, ListArray, MapArray, RecordBatch, StructArray, new_empty_array,
};
use datafusion::arrow::datatypes::{Field as ArrowField, FieldRef, Fields, Schema};
use serde_json::{Value, json};

use super::bounds::{BoundsCollector, WrittenFile};
use super::upload::Upload;
use crate::avro::{Codec, ContainerWriter};
use crate::error::{Error, Result, bail, error};
use crate::files::convert::convert;
use crate::paimon::file_styles::FileCodec;
use crate::paimon::types::{Field, Kind, Type};
use crate::storage::Location;

const ROOT_NAME: &str = "org.apache.paimon.avro.generated.record";

pub(super) struct AvroWriter {
    fields: Vec<Field>,
    encoder: Encoder,
    blocks: ContainerWriter<()>,
    upload: Upload,
    bounds: BoundsCollector,
}

impl AvroWriter {
    pub(super) fn new(fields: &[Field], codec: FileCodec, location: Location) -> Result<Self> {
        let codec = match codec {
            FileCodec::None => Codec::Null,
            FileCodec::Deflate => Codec::Deflate,
            FileCodec::Snappy => Codec::Snappy,
            FileCodec::Zstd => Codec::Zstandard,
            FileCodec::Lz4 | FileCodec::Other => bail!(Engine, "Avro cannot be written with compression {codec:?}"),
        };
        let text = record_schema(ROOT_NAME, fields)?.to_string();
        let arrow_field = |field: &Field| -> Result<ArrowField> {
            let column = for_encoder(&new_empty_array(&field.kind().column_type()), field.kind())?;
            // The Avro schema alone says where a NULL can be.
            Ok(ArrowField::new(&field.name, column.data_type().clone(), true))
        };
        let metadata = HashMap::from([(SCHEMA_METADATA_KEY.to_owned(), text.clone())]);
        let arrow = Schema::new_with_metadata(fields.iter().map(arrow_field).collect::<Result<Vec<_>>>()?, metadata);
        Ok(Self {
            fields: fields.to_vec(),
            encoder: WriterBuilder::new(arrow).build_encoder::<AvroBinaryFormat>().map_err(failure)?,
            blocks: ContainerWriter::for_encoded_records(&text, codec)?,
            upload: Upload::new(location),
            bounds: BoundsCollector::new(fields)?,
        })
    }

    pub(super) fn size(&self) -> usize {
        self.upload.sent + self.blocks.size_with_open_block()
    }

    pub(super) async fn write(&mut self, columns: &[ArrayRef]) -> Result<()> {
        let converted = columns.iter().zip(&self.fields).map(|(column, field)| convert(column, &field.to_arrow()));
        let columns = converted.collect::<Result<Vec<_>>>()?;
        self.bounds.add(&columns)?;
        let columns = columns.iter().zip(&self.fields).map(|(column, field)| for_encoder(column, field.kind()));
        let batch = RecordBatch::try_new(self.encoder.schema(), columns.collect::<Result<_>>()?)?;
        self.encoder.encode(&batch).map_err(failure)?;
        let rows = self.encoder.flush();
        for ends in rows.offsets().windows(2) {
            self.blocks.append_encoded(&rows.bytes()[ends[0]..ends[1]])?;
        }
        self.upload.send_if_full(self.blocks.finished_bytes()).await
    }

    pub(super) async fn finish(mut self) -> Result<WrittenFile> {
        let size = self.upload.finish(self.blocks.finish()?).await?;
        Ok(WrittenFile { size, bounds: self.bounds.finish()? })
    }
}

fn failure(cause: AvroError) -> Error {
    error!(Engine, "cannot encode rows as Avro: {cause}")
}

fn record_schema(name: &str, fields: &[Field]) -> Result<Value> {
    let field_schema = |(position, field): (usize, &Field)| -> Result<Value> {
        // Each record needs a name of its own, which no reader looks at.
        let data_type = type_schema(&format!("{name}_{position}"), &field.data_type)?;
        Ok(if field.data_type.nullable {
            json!({"name": field.name, "type": data_type, "default": null})
        } else {
            json!({"name": field.name, "type": data_type})
        })
    };
    let fields = fields.iter().enumerate().map(field_schema).collect::<Result<Vec<_>>>()?;
    Ok(json!({"type": "record", "name": name, "fields": fields}))
}

fn type_schema(name: &str, data_type: &Type) -> Result<Value> {
    let logical = |physical: &str, logical: &str| json!({"type": physical, "logicalType": logical});
    let schema = match &data_type.kind {
        Kind::Boolean => json!("boolean"),
        Kind::TinyInt | Kind::SmallInt | Kind::Int => json!("int"),
        Kind::BigInt => json!("long"),
        Kind::Float => json!("float"),
        Kind::Double => json!("double"),
        Kind::Decimal { precision, scale } => {
            json!({"type": "bytes", "logicalType": "decimal", "precision": precision, "scale": scale})
        }
        Kind::Char(_) | Kind::VarChar(_) => json!("string"),
        Kind::Binary(_) | Kind::VarBinary(_) => json!("bytes"),
        Kind::Date => logical("int", "date"),
        Kind::Time(_) => logical("int", "time-millis"),
        // Paimon has Avro's two kinds of timestamp the other way round.
        Kind::Timestamp(..=3) => logical("long", "timestamp-millis"),
        Kind::Timestamp(4..=6) => logical("long", "timestamp-micros"),
        Kind::TimestampLtz(..=3) => logical("long", "local-timestamp-millis"),
        Kind::TimestampLtz(4..=6) => logical("long", "local-timestamp-micros"),
        Kind::Array(element) => json!({"type": "array", "items": type_schema(name, element)?}),
        Kind::Map(key, value) => map_schema(name, key, value)?,
        Kind::Multiset(element) => map_schema(name, element, &Kind::Int.nullable())?,
        Kind::Row(fields) => record_schema(name, fields)?,
        other => bail!(Unsupported, "type {other} cannot be written as Avro"),
    };
    Ok(if data_type.nullable { json!(["null", schema]) } else { schema })
}

/// Avro's maps have only text keys. Any other map is an array of entries.
fn map_schema(name: &str, key: &Type, value: &Type) -> Result<Value> {
    if key.kind.is_text() {
        return Ok(json!({"type": "map", "values": type_schema(name, value)?}));
    }
    let entry = [Field::new(0, "key", key.clone()), Field::new(1, "value", value.clone())];
    Ok(json!({"type": "array", "items": record_schema(name, &entry)?, "logicalType": "map"}))
}

/// Returns the column in the shape of its Avro schema.
fn for_encoder(array: &ArrayRef, kind: &Kind) -> Result<ArrayRef> {
    Ok(match kind {
        // The encoder takes the offset of a collection's booleans from their index a second time.
        Kind::Boolean if array.offset() != 0 => Arc::new(array.as_boolean().iter().collect::<BooleanArray>()),
        Kind::Array(element) => {
            let list = array.as_list::<i32>();
            let values = for_encoder(list.values(), &element.kind)?;
            let field = field_of("element", &values);
            Arc::new(ListArray::try_new(field, list.offsets().clone(), values, list.nulls().cloned())?)
        }
        Kind::Map(key, value) => map_for_encoder(array.as_map(), &key.kind, &value.kind)?,
        Kind::Multiset(element) => map_for_encoder(array.as_map(), &element.kind, &Kind::Int)?,
        Kind::Row(fields) => {
            let row = array.as_struct();
            let parts = row.columns().iter().zip(fields).map(|(part, field)| for_encoder(part, field.kind()));
            let parts = parts.collect::<Result<Vec<_>>>()?;
            let fields = fields.iter().zip(&parts).map(|(field, part)| field_of(&field.name, part)).collect();
            Arc::new(StructArray::try_new_with_length(fields, parts, row.nulls().cloned(), row.len())?)
        }
        _ => Arc::clone(array),
    })
}

fn map_for_encoder(map: &MapArray, key: &Kind, value: &Kind) -> Result<ArrayRef> {
    let keys = for_encoder(map.keys(), key)?;
    let values = for_encoder(map.values(), value)?;
    let key_field = Arc::new(ArrowField::new("key", keys.data_type().clone(), false));
    let fields = Fields::from(vec![key_field, field_of("value", &values)]);
    let entries = StructArray::try_new(fields, vec![keys, values], None)?;
    let entry = Arc::new(ArrowField::new("key_value", entries.data_type().clone(), false));
    let offsets = map.offsets().clone();
    if key.is_text() {
        Ok(Arc::new(MapArray::try_new(entry, offsets, entries, map.nulls().cloned(), false)?))
    } else {
        Ok(Arc::new(ListArray::try_new(entry, offsets, Arc::new(entries), map.nulls().cloned())?))
    }
}

fn field_of(name: &str, array: &ArrayRef) -> FieldRef {
    Arc::new(ArrowField::new(name, array.data_type().clone(), true))
}
