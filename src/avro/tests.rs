//! Checks our decoder against `apache-avro`, on any schema and with every codec.

use apache_avro::types::Value as Theirs;
use apache_avro::{Reader, Schema, Writer};
use proptest::collection::vec;
use proptest::prelude::*;
use serde_json::{Value as Json, json};

use super::{Codec, Container, Decoded, Value, WriterSchema, write_container};

/// An Avro type. Our decoder can only skip maps, so a map is read as null.
#[derive(Debug, Clone)]
enum Shape {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
    Fixed(usize),
    Array(Box<Shape>),
    Map(Box<Shape>),
    Optional(Box<Shape>),
    /// Each field is read or, if its flag is set, skipped.
    Record(Vec<(Shape, bool)>),
}

fn shapes() -> impl Strategy<Value = Shape> {
    let plain = [Shape::Boolean, Shape::Int, Shape::Long, Shape::Float, Shape::Double, Shape::Bytes, Shape::String];
    let leaf = prop_oneof![7 => proptest::sample::select(plain.to_vec()), 1 => (1..20_usize).prop_map(Shape::Fixed)];
    leaf.prop_recursive(4, 24, 5, |inner| {
        let optional = |shape| if let Shape::Optional(_) = shape { shape } else { Shape::Optional(Box::new(shape)) };
        prop_oneof![
            inner.clone().prop_map(|item| Shape::Array(Box::new(item))),
            inner.clone().prop_map(|item| Shape::Map(Box::new(item))),
            inner.clone().prop_map(optional),
            vec((inner, any::<bool>()), 1..5).prop_map(Shape::Record),
        ]
    })
}

impl Shape {
    fn schema(&self, name: &str) -> Json {
        match self {
            Self::Fixed(size) => json!({"type": "fixed", "name": name, "size": size}),
            Self::Array(item) => json!({"type": "array", "items": item.schema(name)}),
            Self::Map(item) => json!({"type": "map", "values": item.schema(name)}),
            Self::Optional(item) => json!(["null", item.schema(name)]),
            Self::Record(fields) => {
                let field = |(index, (shape, _)): (usize, &(Self, bool))| json!({"name": format!("f{index}"), "type": shape.schema(&format!("{name}_{index}"))});
                json!({"type": "record", "name": name, "fields": fields.iter().enumerate().map(field).collect::<Json>()})
            }
            plain => format!("{plain:?}").to_lowercase().into(),
        }
    }

    fn values(&self) -> BoxedStrategy<Theirs> {
        match self {
            Self::Boolean => any::<bool>().prop_map(Theirs::Boolean).boxed(),
            Self::Int => any::<i32>().prop_map(Theirs::Int).boxed(),
            Self::Long => (any::<i64>(), 0..64).prop_map(|(bits, shift)| Theirs::Long(bits >> shift)).boxed(),
            Self::Float => any::<f32>().prop_map(Theirs::Float).boxed(),
            Self::Double => any::<f64>().prop_map(Theirs::Double).boxed(),
            Self::Bytes => vec(any::<u8>(), 0..200).prop_map(Theirs::Bytes).boxed(),
            Self::String => any::<String>().prop_map(Theirs::String).boxed(),
            &Self::Fixed(size) => vec(any::<u8>(), size).prop_map(move |bytes| Theirs::Fixed(size, bytes)).boxed(),
            Self::Array(item) => vec(item.values(), 0..4).prop_map(Theirs::Array).boxed(),
            Self::Map(item) => {
                proptest::collection::hash_map(".{0,4}", item.values(), 0..4).prop_map(Theirs::Map).boxed()
            }
            Self::Optional(item) => {
                let branch =
                    |value: Option<_>| Theirs::Union(value.is_some().into(), Box::new(value.unwrap_or(Theirs::Null)));
                proptest::option::of(item.values()).prop_map(branch).boxed()
            }
            Self::Record(fields) => {
                let named = |(index, value)| (format!("f{index}"), value);
                let values: Vec<_> = fields.iter().map(|(shape, _)| shape.values()).collect();
                values
                    .prop_map(move |values| Theirs::Record(values.into_iter().enumerate().map(named).collect()))
                    .boxed()
            }
        }
    }

    /// Reads a value with our decoder.
    fn decode(&self, value: Value) -> Decoded<Json> {
        Ok(match self {
            Self::Boolean => value.boolean()?.into(),
            Self::Int => value.int()?.into(),
            Self::Long => value.long()?.into(),
            Self::Float | Self::Double | Self::Bytes | Self::Fixed(_) => value.bytes()?.to_vec().into(),
            Self::String => value.string()?.into(),
            Self::Array(item) => value.array(|value| item.decode(value))?.into(),
            Self::Map(_) => value.skip().map(|()| Json::Null)?,
            Self::Optional(item) => value.optional(|value| item.decode(value))?.into(),
            Self::Record(fields) => {
                let mut read = Vec::new();
                value.fields(&[], |name, value| {
                    let (shape, is_skipped) = &fields[read.len()];
                    read.push(json!([
                        name,
                        if *is_skipped { value.skip().map(|()| Json::Null)? } else { shape.decode(value)? }
                    ]));
                    Ok(())
                })?;
                read.into()
            }
        })
    }

    /// Returns what [`Self::decode`] has to give for a value that `apache-avro` has read.
    fn expected(&self, value: &Theirs) -> Json {
        match (self, value) {
            (_, Theirs::Boolean(value)) => json!(value),
            (_, Theirs::Int(value)) => json!(value),
            (_, Theirs::Long(value)) => json!(value),
            (_, Theirs::Float(value)) => json!(value.to_le_bytes()),
            (_, Theirs::Double(value)) => json!(value.to_le_bytes()),
            (_, Theirs::Bytes(bytes) | Theirs::Fixed(_, bytes)) => json!(bytes),
            (_, Theirs::String(text)) => json!(text),
            (_, Theirs::Null | Theirs::Map(_)) => Json::Null,
            (Self::Array(item), Theirs::Array(values)) => values.iter().map(|value| item.expected(value)).collect(),
            (Self::Optional(item), Theirs::Union(_, value)) => item.expected(value),
            (Self::Record(fields), Theirs::Record(values)) => {
                let field = |((shape, is_skipped), (name, value)): (&(Self, bool), &(String, Theirs))| {
                    json!([name, if *is_skipped { Json::Null } else { shape.expected(value) }])
                };
                fields.iter().zip(values).map(field).collect()
            }
            other => panic!("{other:?} do not match"),
        }
    }
}

fn their_codecs() -> impl Strategy<Value = apache_avro::Codec> {
    use apache_avro::Codec::{Deflate, Null, Snappy, Zstandard};
    proptest::sample::select(vec![Null, Snappy, Deflate(Default::default()), Zstandard(Default::default())])
}

fn read_with_apache_avro(file: &[u8]) -> Vec<Theirs> {
    Reader::new(file).unwrap().map(Result::unwrap).collect()
}

proptest! {
    #[test]
    fn our_decoder_reads_what_apache_avro_reads(
        (shape, records) in shapes().prop_flat_map(|shape| (Just(shape.clone()), vec(shape.values(), 0..12))),
        codec in their_codecs(),
        block_size in 1..600_usize,
    ) {
        let schema = Schema::parse_str(&shape.schema("r").to_string()).unwrap();
        let writer = Writer::builder().schema(&schema).writer(Vec::new()).codec(codec).block_size(block_size);
        let mut writer = writer.build().unwrap();
        writer.extend_from_slice(&records).unwrap();
        let file = writer.into_inner().unwrap();

        let theirs: Vec<_> = read_with_apache_avro(&file).iter().map(|record| shape.expected(record)).collect();
        let ours = Container::open(file.into()).unwrap().records(|value| shape.decode(value)).unwrap();
        prop_assert_eq!(ours.len(), records.len());
        prop_assert_eq!(ours, theirs);
    }
}

#[test]
fn apache_avro_reads_our_containers_of_several_blocks() {
    let schema = WriterSchema::new(r#""string""#);
    let texts: Vec<_> = (0..30_000).map(|number| format!("text {number}")).collect();
    let expected: Vec<_> = texts.iter().cloned().map(Theirs::String).collect();
    for codec in [Codec::Null, Codec::Deflate, Codec::Snappy, Codec::Zstandard] {
        let file = write_container(&schema, codec, &[("note", "kept".to_owned())], &texts).unwrap();
        assert_eq!(Reader::new(&file[..]).unwrap().user_metadata()["note"], b"kept");
        assert_eq!(read_with_apache_avro(&file), expected, "{codec:?}");
        assert!(Container::open(file.into()).unwrap().blocks.len() > 1);
    }
}
