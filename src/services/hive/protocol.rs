//! Makes the Hive client's Thrift calls. The values are untyped, so that fields of any Hive version survive a round
//! trip.

use std::collections::BTreeMap;
use std::io::{BufReader, BufWriter};

use thrift::protocol::{
    TBinaryInputProtocol, TBinaryOutputProtocol, TFieldIdentifier, TInputProtocol, TListIdentifier, TMapIdentifier,
    TMessageIdentifier, TMessageType, TOutputProtocol, TSetIdentifier, TStructIdentifier, TType,
};
use thrift::{ProtocolErrorKind, new_protocol_error};

use super::transport::Stream;

const MAX_DEPTH: usize = 32;
/// Messages start with the protocol's version, as the metastore expects.
const STRICT: bool = true;

/// A struct's values by field id.
pub(crate) type Struct = BTreeMap<i16, Value>;

#[derive(Debug, Clone, PartialEq)]
pub(crate) enum Value {
    Bool(bool),
    I8(i8),
    I16(i16),
    I32(i32),
    I64(i64),
    Double(f64),
    Bytes(Vec<u8>),
    Struct(Struct),
    List(TType, Vec<Value>),
    Set(TType, Vec<Value>),
    Map(TType, TType, Vec<(Value, Value)>),
}

impl From<&str> for Value {
    fn from(text: &str) -> Self {
        Self::Bytes(text.into())
    }
}

impl Value {
    pub(crate) fn record<const N: usize>(fields: [(i16, Self); N]) -> Self {
        Self::Struct(fields.into())
    }

    pub(crate) fn text_map<K: AsRef<str>, V: AsRef<str>>(pairs: impl IntoIterator<Item = (K, V)>) -> Self {
        let pairs = pairs.into_iter().map(|(key, value)| (key.as_ref().into(), value.as_ref().into()));
        Self::Map(TType::String, TType::String, pairs.collect())
    }

    pub(crate) fn text(&self) -> Option<&str> {
        if let Self::Bytes(bytes) = self { std::str::from_utf8(bytes).ok() } else { None }
    }

    pub(crate) fn fields(&self) -> Option<&Struct> {
        if let Self::Struct(fields) = self { Some(fields) } else { None }
    }

    pub(crate) fn text_pairs(&self) -> impl Iterator<Item = (&str, &str)> {
        let pairs = if let Self::Map(_, _, pairs) = self { &pairs[..] } else { &[] };
        pairs.iter().filter_map(|(key, value)| Some((key.text()?, value.text()?)))
    }

    pub(crate) fn records(items: impl IntoIterator<Item = Self>) -> Self {
        Self::List(TType::Struct, items.into_iter().collect())
    }

    pub(crate) fn text_list(items: impl IntoIterator<Item: AsRef<str>>) -> Self {
        Self::List(TType::String, items.into_iter().map(|item| item.as_ref().into()).collect())
    }

    /// Returns an empty map of texts.
    pub(crate) fn no_texts() -> Self {
        Self::text_map::<&str, &str>([])
    }

    pub(crate) fn field(&self, id: i16) -> Option<&Self> {
        self.fields()?.get(&id)
    }

    pub(crate) fn items(&self) -> &[Self] {
        if let Self::List(_, items) = self { items } else { &[] }
    }

    pub(crate) fn texts(&self) -> impl Iterator<Item = String> {
        self.items().iter().filter_map(Self::text).map(str::to_owned)
    }

    /// Looks a key up in a map of texts.
    pub(crate) fn text_at(&self, key: &str) -> Option<&str> {
        self.text_pairs().find(|(known, _)| *known == key).map(|(_, value)| value)
    }

    fn kind(&self) -> TType {
        match self {
            Self::Bool(_) => TType::Bool,
            Self::I8(_) => TType::I08,
            Self::I16(_) => TType::I16,
            Self::I32(_) => TType::I32,
            Self::I64(_) => TType::I64,
            Self::Double(_) => TType::Double,
            Self::Bytes(_) => TType::String,
            Self::Struct(_) => TType::Struct,
            Self::List(..) => TType::List,
            Self::Set(..) => TType::Set,
            Self::Map(..) => TType::Map,
        }
    }

    /// Writes the value. Only a struct is ended, because the binary protocol has no other end marks.
    fn write(&self, out: &mut dyn TOutputProtocol) -> thrift::Result<()> {
        match self {
            Self::Bool(value) => out.write_bool(*value),
            Self::I8(value) => out.write_i8(*value),
            Self::I16(value) => out.write_i16(*value),
            Self::I32(value) => out.write_i32(*value),
            Self::I64(value) => out.write_i64(*value),
            Self::Double(value) => out.write_double(*value),
            Self::Bytes(bytes) => out.write_bytes(bytes),
            Self::Struct(fields) => {
                out.write_struct_begin(&TStructIdentifier::new(""))?;
                for (id, value) in fields {
                    out.write_field_begin(&TFieldIdentifier::new::<_, String, _>(None, value.kind(), *id))?;
                    value.write(out)?;
                }
                out.write_field_stop()?;
                out.write_struct_end()
            }
            Self::List(kind, items) => {
                out.write_list_begin(&TListIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(out))
            }
            Self::Set(kind, items) => {
                out.write_set_begin(&TSetIdentifier::new(*kind, items.len() as i32))?;
                items.iter().try_for_each(|item| item.write(out))
            }
            Self::Map(key, value, pairs) => {
                out.write_map_begin(&TMapIdentifier::new(*key, *value, pairs.len() as i32))?;
                pairs.iter().try_for_each(|(key, value)| key.write(out).and_then(|()| value.write(out)))
            }
        }
    }

    fn read(input: &mut dyn TInputProtocol, kind: TType, depth: usize) -> thrift::Result<Self> {
        let items = |input: &mut dyn TInputProtocol, kind, count: i32| {
            (0..count).map(|_| Self::read(input, kind, depth + 1)).collect::<thrift::Result<Vec<_>>>()
        };
        if depth > MAX_DEPTH {
            return Err(new_protocol_error(ProtocolErrorKind::DepthLimit, "nested too deeply"));
        }
        Ok(match kind {
            TType::Bool => Self::Bool(input.read_bool()?),
            TType::I08 => Self::I8(input.read_i8()?),
            TType::I16 => Self::I16(input.read_i16()?),
            TType::I32 => Self::I32(input.read_i32()?),
            TType::I64 => Self::I64(input.read_i64()?),
            TType::Double => Self::Double(input.read_double()?),
            TType::String => Self::Bytes(input.read_bytes()?),
            TType::Struct => Self::Struct(read_struct(input, depth)?),
            TType::List => {
                let list = input.read_list_begin()?;
                Self::List(list.element_type, items(input, list.element_type, list.size)?)
            }
            TType::Set => {
                let set = input.read_set_begin()?;
                Self::Set(set.element_type, items(input, set.element_type, set.size)?)
            }
            TType::Map => {
                let map = input.read_map_begin()?;
                let key = map.key_type.unwrap_or(TType::String);
                let value = map.value_type.unwrap_or(TType::String);
                let pairs = (0..map.size)
                    .map(|_| Ok((Self::read(input, key, depth + 1)?, Self::read(input, value, depth + 1)?)));
                Self::Map(key, value, pairs.collect::<thrift::Result<_>>()?)
            }
            other => {
                return Err(new_protocol_error(ProtocolErrorKind::InvalidData, format!("unexpected type {other}")));
            }
        })
    }
}

fn read_struct(input: &mut dyn TInputProtocol, depth: usize) -> thrift::Result<Struct> {
    let mut fields = Struct::new();
    input.read_struct_begin()?;
    loop {
        let field = input.read_field_begin()?;
        if field.field_type == TType::Stop {
            return input.read_struct_end().map(|()| fields);
        }
        fields.insert(field.id.unwrap_or_default(), Value::read(input, field.field_type, depth + 1)?);
    }
}

pub(super) struct Connection(Box<dyn Stream>);

impl Connection {
    pub(super) fn new(stream: Box<dyn Stream>) -> Self {
        Self(stream)
    }

    /// Calls a method. In the result, field 0 is the return value, and any other is a declared exception.
    pub(super) fn call(&mut self, method: &str, arguments: &Value) -> thrift::Result<Struct> {
        let mut out = TBinaryOutputProtocol::new(BufWriter::new(&mut self.0), STRICT);
        out.write_message_begin(&TMessageIdentifier::new(method, TMessageType::Call, 0))?;
        arguments.write(&mut out)?;
        out.flush()?;
        drop(out);
        let mut input = TBinaryInputProtocol::new(BufReader::new(&mut self.0), STRICT);
        match input.read_message_begin()?.message_type {
            TMessageType::Exception => Err(thrift::Error::read_application_error_from_in_protocol(&mut input)?.into()),
            _ => read_struct(&mut input, 0),
        }
    }
}
