//! Describes what a shape's coordinates mean, as kept in the metadata of its Arrow field. The `ST_*` functions and
//! `write` ask it which shapes may be used together.

use std::collections::HashMap;
use std::fmt;

use datafusion::arrow::datatypes::{DataType, Field};
use serde_json::{Map, Value};

use crate::error::{Result, bail};
use crate::paimon::arrow_types::{EXTENSION_METADATA, EXTENSION_NAME, WKB_EXTENSION, crs_of, match_struct_fields};
use crate::paimon::types::DEFAULT_CRS;

/// A coordinate reference system and, for a geography, its edge algorithm.
#[derive(Debug, Clone, Default, PartialEq, Eq, Hash)]
pub(crate) struct CoordinateSystem {
    /// This is `None` for a value such as a literal, which adopts the system of what it meets.
    pub crs: Option<String>,
    pub edges: Option<String>,
}

impl CoordinateSystem {
    /// Returns the field's coordinate system, or `None` if the field is not spatial.
    pub(crate) fn of(field: &Field) -> Option<Self> {
        field.extension_type_name().filter(|name| name.starts_with("geoarrow."))?;
        Some(Self::from_json(
            &serde_json::from_str(field.extension_type_metadata().unwrap_or_default()).unwrap_or_default(),
        ))
    }

    /// Reads GeoArrow's or GeoParquet's description of a column.
    pub(crate) fn from_json(column: &Value) -> Self {
        let crs = crs_of(column);
        Self { crs, edges: column["edges"].as_str().filter(|edges| *edges != "planar").map(str::to_owned) }
    }

    /// Returns a nullable WKB field in this coordinate system.
    pub(crate) fn field(&self, name: &str) -> Field {
        let parts = [("crs", &self.crs), ("edges", &self.edges)];
        let parts: Map<_, _> =
            parts.into_iter().filter_map(|(key, value)| Some((key.to_owned(), value.clone()?.into()))).collect();
        Field::new(name, DataType::Binary, true).with_metadata(HashMap::from([
            (EXTENSION_NAME.to_owned(), WKB_EXTENSION.to_owned()),
            (EXTENSION_METADATA.to_owned(), Value::Object(parts).to_string()),
        ]))
    }

    pub(crate) fn is_geography(&self) -> bool {
        self.edges.is_some()
    }

    /// Returns the EPSG code. WKB always has longitude first, so OGC:CRS84 and EPSG:4326 are one system.
    pub(crate) fn srid(&self) -> Option<i32> {
        let crs = self.crs.as_ref()?.to_ascii_uppercase();
        if crs == DEFAULT_CRS {
            return Some(4326);
        }
        crs.strip_prefix("EPSG:").or(crs.strip_prefix("SRID:"))?.parse().ok()
    }

    /// Returns the system in which both can be used together, or fails if there is none.
    pub(crate) fn common(&self, other: &Self) -> Result<Self> {
        let adopts = |one: &Self, from: &Self| one.crs.is_none() && (from.is_geography() || !one.is_geography());
        let has_same_crs = self.crs == other.crs || (self.srid().is_some() && self.srid() == other.srid());
        if adopts(other, self) || (has_same_crs && self.edges == other.edges) {
            Ok(self.clone())
        } else if adopts(self, other) {
            Ok(other.clone())
        } else {
            bail!(
                Invalid,
                "{self} and {other} cannot be mixed; nothing here reprojects, so convert the coordinates first"
            )
        }
    }
}

impl fmt::Display for CoordinateSystem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match (&self.crs, &self.edges) {
            (None, None) => write!(f, "GEOMETRY"),
            (None, Some(_)) => write!(f, "GEOGRAPHY"),
            (Some(crs), None) => write!(f, "GEOMETRY({crs})"),
            (Some(crs), Some(edges)) => write!(f, "GEOGRAPHY({crs}, {edges})"),
        }
    }
}

/// Refuses shapes of one system in a column of another, at any depth.
pub(crate) fn check_assignable(source: &Field, target: &Field) -> Result<()> {
    if let Some(given) = CoordinateSystem::of(source) {
        return match CoordinateSystem::of(target) {
            Some(wanted) => wanted.common(&given).map(drop),
            None => bail!(Invalid, "it is a {given}; convert it with ST_AsBinary or ST_AsText"),
        };
    }
    match (source.data_type(), target.data_type()) {
        (
            DataType::List(given) | DataType::LargeList(given) | DataType::FixedSizeList(given, _),
            DataType::List(wanted),
        )
        | (DataType::Map(given, _), DataType::Map(wanted, _)) => check_assignable(given, wanted),
        (DataType::Struct(given), DataType::Struct(wanted)) if given.len() == wanted.len() => {
            let sources = match_struct_fields(given, wanted)?;
            wanted.iter().zip(sources).try_for_each(|(part, source)| check_assignable(&given[source], part))
        }
        _ => Ok(()),
    }
}
