//! Converts one cell to a column's type exactly, or says why it cannot. `rows` and `batches` call it for each value.

use std::borrow::Cow;

use serde::Deserialize;
use serde_json::value::RawValue;

use super::numbers::{self, Decimal};
use super::times;
use super::value::{ConversionResult, Encoding, Notation, Value, base64, is_null_word, parse, unquote};
use crate::geo::{check_wkb, from_wkt};
use crate::ingest::columns::ColumnIndex;
use crate::ingest::json_object::Members;
use crate::ingest::options::IngestOptions;
use crate::paimon::types::{Field, Kind, Type};

/// What Debezium sends for a large value that did not change, as text and in Base64.
const UNAVAILABLE: [&str; 2] = ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];

/// Returns whether the cell is, or holds, Debezium's placeholder for a value that it left out.
pub(in crate::ingest) fn is_unavailable(cell: &str) -> bool {
    UNAVAILABLE
        .iter()
        .any(|placeholder| cell == *placeholder || (cell.starts_with(['[', '{']) && cell.contains(placeholder)))
}

#[derive(Clone, Copy)]
pub(in crate::ingest) struct Converter<'o> {
    pub options: &'o IngestOptions,
    pub notation: Notation,
}

impl Converter<'_> {
    pub(in crate::ingest) fn convert<'a>(
        &self,
        cell: &'a str,
        encoding: &Encoding,
        kind: &Kind,
    ) -> ConversionResult<Value<'a>> {
        match self.notation {
            Notation::Json => self.json(cell, encoding, kind),
            _ if kind.is_text() && !cell.is_empty() => self.text(cell.into(), kind),
            _ if is_null_word(cell.trim()) => Ok(Value::Null),
            _ if !kind.is_ordered() && !kind.is_spatial() => {
                let nested = Converter { notation: Notation::Json, ..*self };
                nested.json(parse::<&RawValue>(cell, "JSON")?.get(), encoding, kind)
            }
            _ => self.text(cell.into(), kind),
        }
    }

    fn json<'a>(&self, json: &'a str, encoding: &Encoding, kind: &Kind) -> ConversionResult<Value<'a>> {
        let is_number = json.starts_with(|c: char| c == '-' || c.is_ascii_digit());
        let count = || json.parse::<i64>().map_err(|_| "is not a whole number of time units".to_owned());
        match (kind, encoding) {
            _ if json == "null" => Ok(Value::Null),
            (_, Encoding::Decimal(scale)) if !is_number => {
                Decimal::from_bytes(&base64(&unquote(json)?)?, *scale)?.to_value(kind)
            }
            (_, Encoding::VariableDecimal) | (Kind::Decimal { .. }, Encoding::Undeclared) if json.starts_with('{') => {
                #[derive(Deserialize)]
                struct Variable {
                    scale: i32,
                    value: String,
                }
                let Variable { scale, value } = parse(json, "a decimal with a scale and a value")?;
                Decimal::from_bytes(&base64(&value)?, scale)?.to_value(kind)
            }
            (Kind::Decimal { scale, .. }, Encoding::Undeclared) if !is_number => {
                numbers::undeclared_decimal(&unquote(json)?, *scale)?.to_value(kind)
            }
            (_, Encoding::Instant(unit)) if is_number => {
                times::instant_value(i128::from(count()?) * i128::from(*unit), kind)
            }
            (_, Encoding::TimeOfDay(unit)) if is_number => {
                times::time_value(i128::from(count()?) * i128::from(*unit), kind)
            }
            (Kind::Date | Kind::Time(_) | Kind::Timestamp(_) | Kind::TimestampLtz(_), _) if is_number => match encoding
            {
                Encoding::Undeclared => times::undeclared(count()?, kind),
                _ => Err("is a number with no unit; write it in ISO 8601".to_owned()),
            },
            (Kind::Variant, _) => check_variant(json).map(|()| Value::Text(json.into())),
            (Kind::Array(element), _) => {
                let items = parse::<Vec<&RawValue>>(json, "an array")?;
                items
                    .into_iter()
                    .map(|item| self.part(item.get(), encoding.of_part(""), element))
                    .collect::<ConversionResult<_>>()
                    .map(Value::Parts)
            }
            (Kind::Map(key, value), _) => self.map(json, encoding, key, value),
            (Kind::Multiset(element), _) => self.map(json, encoding, element, &Kind::Int.required()),
            (Kind::Row(fields), _) => self.row(json, encoding, fields),
            (Kind::Geometry { .. } | Kind::Geography { .. }, _) if json.starts_with('{') => {
                let geometry: serde_json::Value = parse(json, "a shape")?;
                geometry_value(base64(geometry["wkb"].as_str().ok_or("is neither WKT nor Debezium's geometry")?)?)
            }
            (Kind::Binary(_) | Kind::VarBinary(_), _) if !json.starts_with('"') => Err("is not Base64".to_owned()),
            _ => self.text(unquote(json)?, kind),
        }
    }

    /// Converts an element, a map entry or a field of a nested value.
    fn part<'a>(&self, json: &'a str, encoding: &Encoding, data_type: &Type) -> ConversionResult<Value<'a>> {
        match self.json(json, encoding, &data_type.kind).map_err(|cause| format!("has a part that {cause}"))? {
            Value::Null if !data_type.nullable => Err("has NULL in a part that is NOT NULL".to_owned()),
            value => Ok(value),
        }
    }

    /// Converts an object, or an array of pairs, as Kafka Connect writes a map whose keys are not text.
    fn map<'a>(&self, json: &'a str, encoding: &Encoding, key: &Type, value: &Type) -> ConversionResult<Value<'a>> {
        let key = key.kind.clone().required();
        let mut parts = Vec::new();
        if json.starts_with('[') {
            for (name, item) in parse::<Vec<(&RawValue, &RawValue)>>(json, "a map")? {
                parts.extend([
                    self.part(name.get(), encoding.of_part("key"), &key)?,
                    self.part(item.get(), encoding.of_part(""), value)?,
                ]);
            }
        } else {
            let members = parse::<Members>(json, "a map")?.0;
            let mut names = std::collections::HashSet::new();
            if !members.iter().all(|(name, _)| names.insert(name)) {
                return Err("has a key twice".to_owned());
            }
            for (name, item) in &members {
                let name = self.text(name.0.clone(), &key.kind).map_err(|cause| format!("has a key that {cause}"))?;
                parts.extend([name.into_owned(), self.part(item.get(), encoding.of_part(""), value)?]);
            }
        }
        Ok(Value::Parts(parts))
    }

    fn row<'a>(&self, json: &'a str, encoding: &Encoding, fields: &[Field]) -> ConversionResult<Value<'a>> {
        let mut given = vec![None; fields.len()];
        for (name, item) in parse::<Members>(json, "an object")?.0 {
            let exact = fields.iter().position(|field| field.name == name.0);
            let index = exact
                .or_else(|| ColumnIndex::of(fields, self.options).position(&name.0))
                .ok_or_else(|| format!("has a field {:?}, which the column lacks; add it with ALTER TABLE", name.0))?;
            if given[index].replace((item.get(), encoding.of_part(&name.0))).is_some() {
                return Err(format!("has the field {:?} twice", name.0));
            }
        }
        let parts = given.into_iter().zip(fields).map(|(given, field)| {
            let (json, encoding) = given.unwrap_or(("null", &Encoding::Plain));
            self.part(json, encoding, &field.data_type)
        });
        parts.collect::<ConversionResult<_>>().map(Value::Parts)
    }

    fn text<'a>(&self, text: Cow<'a, str>, kind: &Kind) -> ConversionResult<Value<'a>> {
        let trimmed = text.trim();
        let fits = |length: usize, max_length: &u32| {
            if length <= *max_length as usize { Ok(()) } else { Err(format!("has length {length}")) }
        };
        match kind {
            Kind::Char(max_length) | Kind::VarChar(max_length) => {
                fits(text.len(), max_length).or_else(|_| fits(text.chars().count(), max_length))?;
                Ok(Value::Text(text))
            }
            Kind::Binary(max_length) | Kind::VarBinary(max_length) => {
                let bytes = if self.notation == Notation::Json { base64(trimmed)? } else { hexadecimal(trimmed)? };
                fits(bytes.len(), max_length).map(|()| Value::Bytes(bytes))
            }
            Kind::Boolean => match trimmed.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => Ok(Value::Integer(1)),
                "false" | "f" | "no" | "n" | "0" => Ok(Value::Integer(0)),
                _ => Err("is neither true nor false".to_owned()),
            },
            Kind::Date | Kind::Timestamp(_) | Kind::TimestampLtz(_) => {
                match times::parse_instant(trimmed, self.options.date_order) {
                    Err(cause) if cause == times::AMBIGUOUS => {
                        Err(format!("{cause}; give {}", self.options.option_name("date_order")))
                    }
                    instant => instant?.to_value(kind),
                }
            }
            Kind::Time(_) => times::time_value(times::parse_time_of_day(trimmed)?, kind),
            Kind::Geometry { .. } | Kind::Geography { .. } => match hexadecimal(trimmed) {
                Ok(wkb) => geometry_value(wkb),
                Err(_) => geometry_value(from_wkt(trimmed).map_err(|_| "is neither WKT nor hexadecimal WKB")?),
            },
            _ => numbers::to_value(&numbers::without_digit_grouping(trimmed, self.notation, self.options)?, kind),
        }
    }
}

/// Checks that a variant can hold the JSON exactly.
/// The variant's own parser would round a long number, and could not name the line of a failure.
fn check_variant(json: &str) -> ConversionResult<()> {
    fn numbers(json: &RawValue) -> ConversionResult<()> {
        match (json.get(), json.get().as_bytes().first()) {
            (json, Some(b'[')) => parse::<Vec<&RawValue>>(json, "an array")?.into_iter().try_for_each(numbers),
            (json, Some(b'{')) => {
                parse::<Members>(json, "an object")?.0.into_iter().try_for_each(|(_, item)| numbers(item))
            }
            (json, Some(b'-' | b'0'..=b'9')) if json.parse::<i64>().is_err() => numbers::to_value(json, &Kind::Double)
                .map(drop)
                .map_err(|_| "has a number with more digits than a variant keeps".to_owned()),
            _ => Ok(()),
        }
    }
    // This also bounds the depth.
    parse::<serde_json::Value>(json, "JSON that a variant can hold")?;
    numbers(parse(json, "JSON")?)
}

fn geometry_value(wkb: Vec<u8>) -> ConversionResult<Value<'static>> {
    check_wkb(&wkb).map_err(|cause| format!("is not valid WKB: {cause}"))?;
    Ok(Value::Bytes(wkb))
}

fn hexadecimal(text: &str) -> ConversionResult<Vec<u8>> {
    let digits = text.strip_prefix("\\x").or(text.strip_prefix("0x")).unwrap_or(text).as_bytes();
    let digit = |byte: Option<&u8>| char::from(*byte?).to_digit(16);
    let bytes = digits.chunks(2).map(|pair| Some((digit(pair.first())? * 16 + digit(pair.get(1))?) as u8));
    bytes.collect::<Option<_>>().ok_or_else(|| "is not hexadecimal".to_owned())
}
