//! Maps Kafka Connect's schemas, with Debezium's logical types, to Paimon types. `debezium` calls it for an event that
//! has a schema.

use serde_json::Value as Json;
use serde_json::value::RawValue;

use crate::ingest::chunk::Column;
use crate::ingest::values::Encoding;
use crate::paimon::type_grammar::atomic;
use crate::paimon::types::{Field, Kind};

const MILLIS: i64 = 1_000_000;
const MICROS: i64 = 1_000;

/// Returns the columns of the rows that an event's schema describes.
pub(super) fn row_columns(schema: &RawValue) -> Result<Vec<Column>, String> {
    let schema: Json =
        serde_json::from_str(schema.get()).map_err(|cause| format!("its schema is not usable: {cause}"))?;
    let row = fields(&schema).find(|part| part["field"] == "after" || part["field"] == "before");
    row.map_or_else(|| Err("its schema describes no \"after\" row".to_owned()), columns)
}

fn fields(schema: &Json) -> impl Iterator<Item = &Json> {
    schema["fields"].as_array().into_iter().flatten()
}

fn columns(row: &Json) -> Result<Vec<Column>, String> {
    let column = |schema: &Json| {
        let name = schema["field"].as_str().unwrap_or_default().to_owned();
        let (kind, encoding) = declared(schema).map_err(|cause| format!("column \"{name}\": {cause}"))?;
        Ok(Column { name, kind: Some(kind), encoding })
    };
    fields(row).map(column).collect()
}

/// Returns the type that a schema declares, and how its values are encoded in JSON.
fn declared(schema: &Json) -> Result<(Kind, Encoding), String> {
    let logical = schema["name"].as_str().unwrap_or_default();
    let logical = ["io.debezium.time.", "io.debezium.data.", "org.apache.kafka.connect.data."]
        .iter()
        .find_map(|start| logical.strip_prefix(start));
    let parameter = |name: &str| schema["parameters"][name].to_string().trim_matches('"').parse::<i32>().ok();
    let plain = |kind| Ok((kind, Encoding::Plain));
    match (logical.unwrap_or_default(), schema["type"].as_str().unwrap_or_default()) {
        ("Decimal", _) => {
            let scale = parameter("scale").ok_or("its decimal has no scale")?;
            // Each value is still checked, so a source with more digits works until one needs them.
            let precision = parameter("connect.decimal.precision")
                .unwrap_or(38)
                .saturating_sub(scale.min(0))
                .max(scale)
                .clamp(1, 38);
            let kind = atomic("DECIMAL", &[precision, scale.clamp(0, 38)].map(|number| number.to_string()));
            Ok((kind.map_err(|error| error.to_string())?, Encoding::Decimal(scale)))
        }
        ("VariableScaleDecimal", _) => Ok((Kind::Decimal { precision: 38, scale: 18 }, Encoding::VariableDecimal)),
        ("Date", _) => Ok((Kind::Date, Encoding::Instant(86_400_000 * MILLIS))),
        ("Timestamp", _) => Ok((Kind::Timestamp(3), Encoding::Instant(MILLIS))),
        ("MicroTimestamp", _) => Ok((Kind::Timestamp(6), Encoding::Instant(MICROS))),
        ("NanoTimestamp", _) => Ok((Kind::Timestamp(9), Encoding::Instant(1))),
        ("Time", _) => Ok((Kind::Time(3), Encoding::TimeOfDay(MILLIS))),
        ("MicroTime", _) => Ok((Kind::Time(3), Encoding::TimeOfDay(MICROS))),
        ("NanoTime", _) => Ok((Kind::Time(3), Encoding::TimeOfDay(1))),
        ("ZonedTimestamp", _) => plain(Kind::TimestampLtz(6)),
        ("IsoDate", _) => plain(Kind::Date),
        ("IsoTime", _) => plain(Kind::Time(3)),
        ("IsoTimestamp", _) => plain(Kind::Timestamp(6)),
        (_, "boolean") => plain(Kind::Boolean),
        (_, "int8") => plain(Kind::TinyInt),
        (_, "int16") => plain(Kind::SmallInt),
        (_, "int32") => plain(Kind::Int),
        (_, "int64") => plain(Kind::BigInt),
        (_, "float" | "float32") => plain(Kind::Float),
        (_, "double" | "float64") => plain(Kind::Double),
        (_, "string") => plain(Kind::STRING),
        (_, "bytes") => plain(Kind::BYTES),
        (_, "array") => {
            let (kind, encoding) = declared(&schema["items"])?;
            Ok((Kind::Array(Box::new(kind.nullable())), Encoding::Parts(vec![(String::new(), encoding)])))
        }
        (_, "map") => {
            let (key, keys) = declared(&schema["keys"])?;
            let (value, values) = declared(&schema["values"])?;
            let parts = vec![("key".to_owned(), keys), (String::new(), values)];
            Ok((Kind::Map(Box::new(key.nullable()), Box::new(value.nullable())), Encoding::Parts(parts)))
        }
        (_, "struct") => {
            let part = |column: Column| {
                (
                    Field::new(0, &column.name, column.kind.unwrap_or(Kind::STRING).nullable()),
                    (column.name, column.encoding),
                )
            };
            let (fields, parts) = columns(schema)?.into_iter().map(part).unzip();
            Ok((Kind::Row(fields), Encoding::Parts(parts)))
        }
        (_, other) => Err(format!("Kafka Connect has no type {other:?}")),
    }
}
