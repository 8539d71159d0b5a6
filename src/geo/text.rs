//! Converts between WKB and well-known text (WKT) with the `wkt` crate, for the `ST_*` functions, `ingest` and the
//! public API.

use std::fmt::Write;

use geo_traits::{
    Dimensions, GeometryCollectionTrait, GeometryTrait, GeometryType, MultiLineStringTrait, MultiPointTrait,
    MultiPolygonTrait,
};
use wkt::to_wkt::{write_geometry, write_linestring, write_point, write_polygon};

use super::values::parse;
use crate::error::{Result, error};

type WriteResult = std::result::Result<(), wkt::error::Error>;

/// One WKB value as well-known text, such as `POINT Z(1 2 3)`.
pub fn to_wkt(wkb: &[u8]) -> Result<String> {
    let mut text = String::new();
    write(&mut text, &parse(wkb)?).map_err(|cause| error!(Invalid, source: cause, "cannot print a shape: {cause}"))?;
    Ok(text)
}

/// Writes the shape as WKT. The `wkt` crate panics on an empty part of a multi-shape, so parts are joined here.
fn write(out: &mut String, shape: &impl GeometryTrait<T = f64>) -> WriteResult {
    let (name, parts) = match shape.as_type() {
        GeometryType::MultiPoint(all) => ("MULTIPOINT", part_bodies(all.points(), write_point)?),
        GeometryType::MultiLineString(all) => ("MULTILINESTRING", part_bodies(all.line_strings(), write_linestring)?),
        GeometryType::MultiPolygon(all) => ("MULTIPOLYGON", part_bodies(all.polygons(), write_polygon)?),
        GeometryType::GeometryCollection(all) => ("GEOMETRYCOLLECTION", part_texts(all.geometries(), write)?),
        _ => return write_geometry(out, shape),
    };
    let dimensions = match shape.dim() {
        Dimensions::Xyz => " Z",
        Dimensions::Xym => " M",
        Dimensions::Xyzm => " ZM",
        _ => "",
    };
    if parts.is_empty() {
        write!(out, "{name}{dimensions} EMPTY")?;
    } else {
        write!(out, "{name}{dimensions}({})", parts.join(","))?;
    }
    Ok(())
}

fn part_texts<T>(
    parts: impl Iterator<Item = T>,
    write: impl Fn(&mut String, &T) -> WriteResult,
) -> std::result::Result<Vec<String>, wkt::error::Error> {
    let text = |part| {
        let mut text = String::new();
        write(&mut text, &part).map(|()| text)
    };
    parts.map(text).collect()
}

/// Returns the parts' texts without their type names.
fn part_bodies<T>(
    parts: impl Iterator<Item = T>,
    write: impl Fn(&mut String, &T) -> WriteResult,
) -> std::result::Result<Vec<String>, wkt::error::Error> {
    let body = |text: String| text.find('(').map_or("EMPTY", |start| &text[start..]).to_owned();
    Ok(part_texts(parts, write)?.into_iter().map(body).collect())
}

/// Parses well-known text, and returns it as WKB.
pub(crate) fn from_wkt(text: &str) -> Result<Vec<u8>> {
    const MAX_BRACKET_DEPTH: i32 = 35;
    let invalid = |cause: &dyn std::fmt::Display| {
        error!(Invalid, "'{}' is not valid WKT: {cause}", text.chars().take(60).collect::<String>())
    };
    // The parser recurses without a limit, and ignores what follows the shape.
    let mut depth = 0;
    for (at, byte) in text.trim_end().bytes().enumerate() {
        depth += i32::from(byte == b'(') - i32::from(byte == b')');
        if depth > MAX_BRACKET_DEPTH {
            return Err(invalid(&"it nests too deep"));
        } else if byte == b')' && depth <= 0 && at + 1 < text.trim_end().len() {
            return Err(invalid(&"text follows the end of the shape"));
        }
    }
    let bytes = super::values::encode(&text.parse::<wkt::Wkt<f64>>().map_err(|cause| invalid(&cause))?)?;
    super::check_wkb(&bytes).map_err(|cause| invalid(&cause))?;
    Ok(bytes)
}
