//! Converts a cell to a column's type exactly, or says why it cannot.

mod arrays;
mod guess;
mod numbers;
mod times;

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Deserialize;
use serde_json::value::RawValue;

pub(super) use self::arrays::build;
pub(super) use self::guess::Guess;
use self::numbers::Decimal;
use super::columns::Columns;
use super::formats::Members;
use super::options::IngestOptions;
use crate::geo::{check_wkb, from_wkt};
use crate::paimon::types::{Field, Kind, Type};

/// Why a value does not fit. It completes "the value ...".
type Outcome<T> = Result<T, String>;

/// What Debezium sends for a large value that did not change, as text and in Base64.
const UNAVAILABLE: [&str; 2] = ["\"__debezium_unavailable_value\"", "\"X19kZWJleml1bV91bmF2YWlsYWJsZV92YWx1ZQ==\""];

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Notation {
    #[default]
    Json,
    /// A cell of CSV.
    Text { may_have_decimal_commas: bool },
}

/// How a JSON value stands for something else.
#[derive(Debug, Clone, PartialEq)]
pub(super) enum Encoding {
    Plain,
    /// One of Debezium's, and only the column's type tells which.
    Undeclared,
    /// Base64 of an unscaled number, with this scale.
    Decimal(i32),
    VariableDecimal,
    /// A count since 1970, or since midnight, of units with this many nanoseconds.
    Instant(i64),
    TimeOfDay(i64),
    /// Those of a struct's fields by name. Elements and map values have the empty name.
    Parts(Vec<(String, Encoding)>),
}

impl Encoding {
    fn of_part(&self, name: &str) -> &Self {
        match self {
            Self::Parts(parts) => parts.iter().find(|(known, _)| known == name).map_or(&Self::Plain, |(_, part)| part),
            Self::Undeclared => self,
            _ => &Self::Plain,
        }
    }
}

#[derive(Debug, Clone, Default)]
pub(super) enum Value<'a> {
    #[default]
    Null,
    /// A boolean, an integer, a date, a time or a timestamp, in Arrow's units.
    Integer(i64),
    Float(f64),
    Decimal(i128),
    /// Text, or a variant's JSON.
    Text(Cow<'a, str>),
    Bytes(Vec<u8>),
    /// An array's elements, a row's fields, or a map's keys and values in turn.
    Parts(Vec<Value<'a>>),
}

impl Value<'_> {
    /// Fills a NOT NULL column of a delete, which needs only the key.
    pub(super) fn filler(kind: &Kind) -> Self {
        match kind {
            Kind::Float | Kind::Double => Self::Float(0.0),
            Kind::Decimal { .. } => Self::Decimal(0),
            Kind::Char(_) | Kind::VarChar(_) => Self::Text("".into()),
            Kind::Variant => Self::Text("null".into()),
            Kind::Binary(_) | Kind::VarBinary(_) => Self::Bytes(Vec::new()),
            Kind::Geometry { .. } | Kind::Geography { .. } => {
                Self::Bytes(from_wkt("GEOMETRYCOLLECTION EMPTY").unwrap_or_default())
            }
            Kind::Array(_) | Kind::Multiset(_) | Kind::Map(..) => Self::Parts(Vec::new()),
            Kind::Row(fields) => Self::Parts(fields.iter().map(|field| Self::filler(field.kind())).collect()),
            _ => Self::Integer(0),
        }
    }

    fn into_owned(self) -> Value<'static> {
        match self {
            Self::Null => Value::Null,
            Self::Integer(value) => Value::Integer(value),
            Self::Float(value) => Value::Float(value),
            Self::Decimal(value) => Value::Decimal(value),
            Self::Text(text) => Value::Text(text.into_owned().into()),
            Self::Bytes(bytes) => Value::Bytes(bytes),
            Self::Parts(parts) => Value::Parts(parts.into_iter().map(Self::into_owned).collect()),
        }
    }
}

pub(super) fn is_unavailable(cell: &str) -> bool {
    UNAVAILABLE.iter().any(|mark| cell == *mark || (cell.starts_with(['[', '{']) && cell.contains(mark)))
}

/// How exports spell NULL. In a text column they are text.
fn is_null_word(text: &str) -> bool {
    matches!(text, "" | "NULL" | "null" | "\\N")
}

fn parse<'a, T: Deserialize<'a>>(json: &'a str, what: &str) -> Outcome<T> {
    serde_json::from_str(json).map_err(|_| format!("is not {what}"))
}

/// The text of a JSON string, or the JSON of anything else.
fn unquote(json: &str) -> Outcome<Cow<'_, str>> {
    match json.strip_prefix('"').and_then(|rest| rest.strip_suffix('"')) {
        Some(inner) if inner.contains('\\') => parse::<String>(json, "valid Unicode").map(Cow::Owned),
        inner => Ok(inner.unwrap_or(json).into()),
    }
}

fn base64(text: &str) -> Outcome<Vec<u8>> {
    BASE64_STANDARD.decode(text).map_err(|_| "is not Base64".to_owned())
}

#[derive(Clone, Copy)]
pub(super) struct Converter<'o> {
    pub options: &'o IngestOptions,
    pub notation: Notation,
}

impl Converter<'_> {
    pub(super) fn convert<'a>(&self, cell: &'a str, encoding: &Encoding, kind: &Kind) -> Outcome<Value<'a>> {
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

    fn json<'a>(&self, json: &'a str, encoding: &Encoding, kind: &Kind) -> Outcome<Value<'a>> {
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
                    .collect::<Outcome<_>>()
                    .map(Value::Parts)
            }
            (Kind::Map(key, value), _) => self.map(json, encoding, key, value),
            (Kind::Multiset(element), _) => self.map(json, encoding, element, &Kind::Int.required()),
            (Kind::Row(fields), _) => self.row(json, encoding, fields),
            (Kind::Geometry { .. } | Kind::Geography { .. }, _) if json.starts_with('{') => {
                let shape: serde_json::Value = parse(json, "a shape")?;
                shape_value(base64(shape["wkb"].as_str().ok_or("is neither WKT nor Debezium's geometry")?)?)
            }
            (Kind::Binary(_) | Kind::VarBinary(_), _) if !json.starts_with('"') => Err("is not Base64".to_owned()),
            _ => self.text(unquote(json)?, kind),
        }
    }

    fn part<'a>(&self, json: &'a str, encoding: &Encoding, data_type: &Type) -> Outcome<Value<'a>> {
        match self.json(json, encoding, &data_type.kind).map_err(|cause| format!("has a part that {cause}"))? {
            Value::Null if !data_type.nullable => Err("has NULL in a part that is NOT NULL".to_owned()),
            value => Ok(value),
        }
    }

    /// An object, or an array of pairs, as Kafka Connect writes a map whose keys are not text.
    fn map<'a>(&self, json: &'a str, encoding: &Encoding, key: &Type, value: &Type) -> Outcome<Value<'a>> {
        let (key, mut parts) = (key.kind.clone().required(), Vec::new());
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

    fn row<'a>(&self, json: &'a str, encoding: &Encoding, fields: &[Field]) -> Outcome<Value<'a>> {
        let mut given = vec![None; fields.len()];
        for (name, item) in parse::<Members>(json, "an object")?.0 {
            let exact = fields.iter().position(|field| field.name == name.0);
            let index = exact
                .or_else(|| Columns::of(fields, self.options).position(&name.0))
                .ok_or_else(|| format!("has a field {:?}, which the column lacks; add it with ALTER TABLE", name.0))?;
            if given[index].replace((item.get(), encoding.of_part(&name.0))).is_some() {
                return Err(format!("has the field {:?} twice", name.0));
            }
        }
        let parts = given.into_iter().zip(fields).map(|(given, field)| {
            let (json, encoding) = given.unwrap_or(("null", &Encoding::Plain));
            self.part(json, encoding, &field.data_type)
        });
        parts.collect::<Outcome<_>>().map(Value::Parts)
    }

    fn text<'a>(&self, text: Cow<'a, str>, kind: &Kind) -> Outcome<Value<'a>> {
        let trimmed = text.trim();
        let fits = |length: usize, most: &u32| {
            if length <= *most as usize { Ok(()) } else { Err(format!("has length {length}")) }
        };
        match kind {
            Kind::Char(most) | Kind::VarChar(most) => {
                fits(text.len(), most).or_else(|_| fits(text.chars().count(), most))?;
                Ok(Value::Text(text))
            }
            Kind::Binary(most) | Kind::VarBinary(most) => {
                let bytes = if self.notation == Notation::Json { base64(trimmed)? } else { hexadecimal(trimmed)? };
                fits(bytes.len(), most).map(|()| Value::Bytes(bytes))
            }
            Kind::Boolean => match trimmed.to_ascii_lowercase().as_str() {
                "true" | "t" | "yes" | "y" | "1" => Ok(Value::Integer(1)),
                "false" | "f" | "no" | "n" | "0" => Ok(Value::Integer(0)),
                _ => Err("is neither true nor false".to_owned()),
            },
            Kind::Date | Kind::Timestamp(_) | Kind::TimestampLtz(_) => {
                times::parse_instant(trimmed, self.options.date_order)?.to_value(kind)
            }
            Kind::Time(_) => times::time_value(times::parse_time_of_day(trimmed)?, kind),
            Kind::Geometry { .. } | Kind::Geography { .. } => match hexadecimal(trimmed) {
                Ok(wkb) => shape_value(wkb),
                Err(_) => shape_value(from_wkt(trimmed).map_err(|_| "is neither WKT nor hexadecimal WKB")?),
            },
            _ => numbers::to_value(&numbers::ungrouped(trimmed, self.notation, self.options.decimal_mark)?, kind),
        }
    }
}

/// The variant's own parser would round a long number, and could not name the line of a failure.
fn check_variant(json: &str) -> Outcome<()> {
    fn numbers(json: &RawValue) -> Outcome<()> {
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

fn shape_value(wkb: Vec<u8>) -> Outcome<Value<'static>> {
    check_wkb(&wkb).map_err(|cause| format!("is not valid WKB: {cause}"))?;
    Ok(Value::Bytes(wkb))
}

fn hexadecimal(text: &str) -> Outcome<Vec<u8>> {
    let digits = text.strip_prefix("\\x").or(text.strip_prefix("0x")).unwrap_or(text).as_bytes();
    let digit = |byte: Option<&u8>| char::from(*byte?).to_digit(16);
    let bytes = digits.chunks(2).map(|pair| Some((digit(pair.first())? * 16 + digit(pair.get(1))?) as u8));
    bytes.collect::<Option<_>>().ok_or_else(|| "is not hexadecimal".to_owned())
}
