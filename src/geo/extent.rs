//! Defines bounding boxes in the plane, taken from shapes or from Parquet's statistics. Scans prune row groups by
//! them, and `publish` records them as bounds.

use geo_types::{Coord, Geometry};
use parquet::file::metadata::ColumnChunkMetaData;

use crate::error::{Result, bail};

/// A closed box. It never wraps around the antimeridian.
#[derive(Debug, Clone, Copy, PartialEq)]
pub(crate) struct Extent {
    pub min: Coord,
    pub max: Coord,
}

impl Extent {
    /// The box that meets nothing, and adds nothing to a union.
    pub(crate) const EMPTY: Self = Self {
        min: Coord { x: f64::INFINITY, y: f64::INFINITY },
        max: Coord { x: f64::NEG_INFINITY, y: f64::NEG_INFINITY },
    };

    pub(crate) fn at(point: Coord) -> Self {
        Self { min: point, max: point }
    }

    pub(crate) fn of(shape: &Geometry) -> Self {
        let around = |points: &[Coord]| points.iter().copied().map(Self::at).collect();
        match shape {
            Geometry::Point(point) => Self::at(point.0),
            Geometry::Line(line) => around(&[line.start, line.end]),
            Geometry::LineString(line) => around(&line.0),
            Geometry::Polygon(polygon) => around(&polygon.exterior().0),
            Geometry::MultiPoint(points) => points.iter().map(|point| Self::at(point.0)).collect(),
            Geometry::MultiLineString(lines) => lines.iter().map(|line| around(&line.0)).collect(),
            Geometry::MultiPolygon(polygons) => polygons.iter().map(|polygon| around(&polygon.exterior().0)).collect(),
            Geometry::GeometryCollection(parts) => parts.iter().map(Self::of).collect(),
            Geometry::Rect(rect) => around(&[rect.min(), rect.max()]),
            Geometry::Triangle(triangle) => around(&triangle.to_array()),
        }
    }

    /// Returns the box in the Parquet statistics of a geometry column, or `None` if they are missing, hold NaN or
    /// wrap around.
    pub(crate) fn of_chunk(chunk: &ColumnChunkMetaData) -> Option<Self> {
        let Some(stored) = chunk.geo_statistics().and_then(|statistics| statistics.bounding_box()) else {
            let nulls = chunk.statistics()?.null_count_opt()?;
            return (i64::try_from(nulls) == Ok(chunk.num_values())).then_some(Self::EMPTY);
        };
        let min = Coord { x: stored.get_xmin(), y: stored.get_ymin() };
        let max = Coord { x: stored.get_xmax(), y: stored.get_ymax() };
        Some(Self { min, max }).filter(Self::is_finite)
    }

    /// Returns whether all sides are finite and in order, which is false for the empty box too.
    pub(crate) fn is_finite(&self) -> bool {
        let is_range = |low: f64, high: f64| low.is_finite() && high.is_finite() && low <= high;
        is_range(self.min.x, self.max.x) && is_range(self.min.y, self.max.y)
    }

    /// Refuses the box of a geography that leaves the globe.
    pub(crate) fn check_latitudes(&self) -> Result<()> {
        if self.min.y < -90.0 || self.max.y > 90.0 {
            bail!(Invalid, "a latitude is beyond 90 degrees; a geography has longitude first");
        }
        Ok(())
    }

    pub(crate) fn center(&self) -> Coord {
        self.min / 2.0 + self.max / 2.0
    }

    /// Returns whether no axis shows the boxes to be more than `max_distance` apart. Rounding errs towards yes.
    pub(crate) fn is_near(&self, other: &Self, max_distance: f64) -> bool {
        let gaps = [self.min - other.max, other.min - self.max];
        gaps.iter().all(|gap| gap.x.max(gap.y) <= max_distance * (1.0 + 1e-9))
    }
}

impl FromIterator<Self> for Extent {
    fn from_iter<T: IntoIterator<Item = Self>>(boxes: T) -> Self {
        boxes.into_iter().fold(Self::EMPTY, |all, one| Self {
            min: Coord { x: all.min.x.min(one.min.x), y: all.min.y.min(one.min.y) },
            max: Coord { x: all.max.x.max(one.max.x), y: all.max.y.max(one.max.y) },
        })
    }
}
