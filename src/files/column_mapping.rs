//! Renames a file's Parquet schema to the table's current names, matching columns by field id. `footer` calls it.
//!
//! After that, everything downstream can match columns by name. Leaves keep their order, so the
//! row groups still fit.

use std::collections::HashMap;
use std::sync::Arc;

use parquet::basic::{ConvertedType, LogicalType, Type as Physical};
use parquet::schema::types::{Type as Node, TypePtr};
use serde::{Deserialize, Serialize};

use crate::error::{Result, bail, error};
use crate::paimon::schema::{SEQUENCE_NUMBER, TableSchema, VALUE_KIND};
use crate::paimon::types::{Field, Kind};

/// How the field id of a file's column is found.
#[derive(Debug, Clone)]
pub(crate) enum Naming {
    /// By name in the schema that the file was written with, as Paimon does: old files have no ids.
    Schema(Arc<TableSchema>),
    /// By the id in the file, or else through a name mapping, as Iceberg does.
    Ids(Arc<[MappedField]>),
}

/// An entry of Iceberg's name mapping.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(crate) struct MappedField {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field_id: Option<i32>,
    pub names: Vec<String>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub fields: Vec<MappedField>,
}

/// What is known of the type or field ids that a file's column was written with.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    Kind(&'a Kind),
    Fields(&'a [Field]),
    Mapping(&'a [MappedField]),
}

impl<'a> Origin<'a> {
    /// Returns the origin of a whole file.
    pub(super) fn of(naming: &'a Naming) -> Self {
        match naming {
            Naming::Schema(schema) => Self::Fields(&schema.fields),
            Naming::Ids(mapping) => Self::Mapping(mapping),
        }
    }

    /// Returns the same for the node's `element`, `key` or `value`.
    pub(super) fn part(self, name: &str) -> Self {
        match self {
            Self::Kind(Kind::Multiset(_)) if name == "value" => Self::Kind(&Kind::Int),
            Self::Kind(Kind::Map(_, value)) if name == "value" => Self::Kind(&value.kind),
            Self::Kind(Kind::Array(part) | Kind::Multiset(part) | Kind::Map(part, _)) => Self::Kind(&part.kind),
            Self::Mapping(parts) => Self::Mapping(
                parts.iter().find(|part| part.names.iter().any(|known| known == name)).map_or(&[], |part| &part.fields),
            ),
            other => other,
        }
    }

    /// Returns the field id and the origin of each child, by its stored name.
    pub(super) fn children(self) -> HashMap<&'a str, (Option<i32>, Self)> {
        let by_name = |fields: &'a [Field]| {
            fields.iter().map(|field| (field.name.as_str(), (Some(field.id), Self::Kind(field.kind())))).collect()
        };
        match self {
            Self::Fields(fields) => by_name(fields),
            Self::Kind(Kind::Row(fields)) => by_name(fields),
            Self::Kind(_) => HashMap::new(),
            Self::Mapping(fields) => fields
                .iter()
                .flat_map(|field| {
                    field.names.iter().map(|name| (name.as_str(), (field.field_id, Self::Mapping(&field.fields))))
                })
                .collect(),
        }
    }
}

/// Returns the file's schema with the names of `fields`. It fails if a column cannot be read as its current type.
pub(super) fn map_schema(root: &Node, naming: &Naming, fields: &[Field]) -> Result<TypePtr> {
    let stored = Origin::of(naming);
    Ok(Arc::new(Node::group_type_builder(root.name()).with_fields(map_fields(root, stored, fields)?).build()?))
}

fn map_fields(group: &Node, stored: Origin, fields: &[Field]) -> Result<Vec<TypePtr>> {
    let mut known = stored.children();
    let by_id: HashMap<_, _> = fields.iter().map(|field| (field.id, field)).collect();
    let mut mapped = Vec::new();
    for (position, node) in children(group).iter().enumerate() {
        let info = node.get_basic_info();
        let (mut id, origin) = known.remove(node.name()).unwrap_or((None, Origin::Mapping(&[])));
        if matches!(stored, Origin::Mapping(_)) && info.has_id() {
            id = Some(info.id());
        }
        mapped.push(match id.and_then(|id| by_id.get(&id)) {
            Some(field) => map_node(node, &field.name, origin, field.kind())
                .map_err(|error| error.context(format_args!("column \"{}\"", field.name)))?,
            None if matches!(stored, Origin::Fields(_)) && [SEQUENCE_NUMBER, VALUE_KIND].contains(&node.name()) => {
                copy_node(node, node.name())?
            }
            // A dropped column, whose name may have a new owner.
            None => copy_node(node, &format!("\0{position}"))?,
        });
    }
    let is_wanted = |(id, _): &(Option<i32>, Origin)| id.is_some_and(|id| by_id.contains_key(&id));
    match known.iter().find(|(_, origin)| is_wanted(origin)) {
        Some((name, _)) if !matches!(stored, Origin::Mapping(_)) => {
            bail!(Damaged, "the file lacks column \"{name}\", which its schema has")
        }
        _ => Ok(mapped),
    }
}

/// Fails if a column cannot be read as its current type.
pub(super) fn check_type_change(stored: Origin, kind: &Kind) -> Result<()> {
    if let Origin::Kind(written) = stored
        && !is_readable_as(written, kind)
    {
        bail!(
            Unsupported,
            "its type changed from {written} to {kind}, which is not a widening; rewrite the table's files with Java Paimon"
        );
    }
    Ok(())
}

fn map_node(node: &Node, name: &str, stored: Origin, kind: &Kind) -> Result<TypePtr> {
    check_type_change(stored, kind)?;
    let layout_error = || {
        error!(
            Unsupported,
            "its Parquet layout does not fit type {kind}; rewrite the table's files with Java Paimon's default options"
        )
    };
    let entry = |key: &Kind, value: &Kind| match children(node) {
        [entry] if children(entry).len() == 2 => {
            let part = |index: usize, name, kind| map_node(&children(entry)[index], name, stored.part(name), kind);
            copy_group(
                node,
                name,
                vec![copy_group(entry, "key_value", vec![part(0, "key", key)?, part(1, "value", value)?])?],
            )
        }
        _ => Err(layout_error()),
    };
    match (kind, children(node)) {
        (Kind::Row(fields), [_, ..]) => copy_group(node, name, map_fields(node, stored, fields)?),
        (Kind::Array(element), [list]) if children(list).len() == 1 => {
            let element = map_node(&children(list)[0], "element", stored.part("element"), &element.kind)?;
            copy_group(node, name, vec![copy_group(list, "list", vec![element])?])
        }
        (Kind::Map(key, value), _) => entry(&key.kind, &value.kind),
        (Kind::Multiset(element), _) => entry(&element.kind, &Kind::Int),
        (Kind::Variant, [_, ..]) => copy_node(node, name),
        _ if node.is_primitive() && (kind.is_ordered() || kind.is_spatial()) => copy_node(node, name),
        _ => Err(layout_error()),
    }
}

/// Returns whether Arrow's cast gives what Java's would. Nested types are compared part by part.
fn is_readable_as(written: &Kind, kind: &Kind) -> bool {
    match (written, kind) {
        (Kind::Row(_), Kind::Row(_))
        | (Kind::Array(_), Kind::Array(_))
        | (Kind::Map(..), Kind::Map(..))
        | (Kind::Multiset(_), Kind::Multiset(_)) => true,
        (Kind::Int | Kind::BigInt, Kind::Float | Kind::Double) => true,
        (
            Kind::Boolean
            | Kind::TinyInt
            | Kind::SmallInt
            | Kind::Int
            | Kind::BigInt
            | Kind::Decimal { .. }
            | Kind::Date,
            &Kind::STRING,
        ) => true,
        (Kind::TinyInt | Kind::SmallInt | Kind::Int | Kind::BigInt, Kind::Decimal { .. })
        | (Kind::Date, Kind::Timestamp(_)) => true,
        _ => written.widens_to(kind),
    }
}

fn children(node: &Node) -> &[TypePtr] {
    if node.is_group() { node.get_fields() } else { &[] }
}

/// Copies a group with a new name and children. Copies leave out field ids, which would make Arrow types differ from
/// the table's.
fn copy_group(node: &Node, name: &str, fields: Vec<TypePtr>) -> Result<TypePtr> {
    let info = node.get_basic_info();
    if !info.has_repetition() {
        bail!(Damaged, "a Parquet group has no repetition");
    }
    let builder =
        Node::group_type_builder(name).with_repetition(info.repetition()).with_converted_type(info.converted_type());
    Ok(Arc::new(builder.with_logical_type(logical_type(node)).with_fields(fields).build()?))
}

fn copy_node(node: &Node, name: &str) -> Result<TypePtr> {
    let Node::PrimitiveType { basic_info: info, physical_type, type_length, scale, precision } = node else {
        return copy_group(
            node,
            name,
            children(node).iter().map(|child| copy_node(child, child.name())).collect::<Result<_>>()?,
        );
    };
    let builder = match physical_type {
        // The Parquet reader lets INT96 wrap around outside the years 1677 to 2262. As 12 plain bytes,
        // which are encoded the same way, it reaches our own checked conversion.
        Physical::INT96 => Node::primitive_type_builder(name, Physical::FIXED_LEN_BYTE_ARRAY)
            .with_length(12)
            .with_converted_type(ConvertedType::NONE),
        _ => Node::primitive_type_builder(name, *physical_type)
            .with_length(*type_length)
            .with_converted_type(info.converted_type())
            .with_logical_type(logical_type(node))
            .with_precision(*precision)
            .with_scale(*scale),
    };
    Ok(Arc::new(builder.with_repetition(info.repetition()).build()?))
}

/// Returns the node's logical type, unless that is an extension type, which only the table's schema may give a column.
fn logical_type(node: &Node) -> Option<LogicalType> {
    let is_extension = |logical: &&LogicalType| {
        matches!(logical, LogicalType::Geometry(_) | LogicalType::Geography(_) | LogicalType::Variant(_))
    };
    node.get_basic_info().logical_type_ref().filter(|logical| !is_extension(logical)).cloned()
}
