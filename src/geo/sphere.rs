//! Computes distances between geographies, in metres, for `ST_Distance` and `ST_DWithin`.

use geo::{CoordsIter, Distance, Geodesic, Intersects, MapCoords};
use geo_types::{Coord, Geometry, LineString, Polygon};

use super::CoordinateSystem;
use super::planar::Shape;
use crate::error::{Result, bail};

/// The mean radius of WGS 84.
const RADIUS_METRES: f64 = 6_371_008.8;
/// WGS 84, NAD83 and ETRS89 are in degrees, on ellipsoids that differ by a tenth of a millimetre.
const KNOWN_SRIDS: [i32; 3] = [4326, 4269, 4258];

/// The surface that a geography's edges run on.
#[derive(Debug, Clone, Copy)]
pub(super) enum Surface {
    Sphere,
    Ellipsoid,
}

impl Surface {
    /// Returns the surface of a geography's coordinate system, or `None` for a geometry.
    pub(super) fn of(system: &CoordinateSystem) -> Result<Option<Self>> {
        let Some(edges) = &system.edges else { return Ok(None) };
        if system.crs.is_some() && !system.srid().is_some_and(|srid| KNOWN_SRIDS.contains(&srid)) {
            bail!(Unsupported, "the ellipsoid of {system} is not known, so distances on it cannot be measured");
        }
        Ok(Some(if edges == "spherical" { Self::Sphere } else { Self::Ellipsoid }))
    }

    /// Returns the shortest distance between the shapes, or `None` if either is empty.
    pub(super) fn distance(self, left: &Shape, right: &Shape) -> Result<Option<f64>> {
        left.extent.check_latitudes()?;
        right.extent.check_latitudes()?;
        left.pairs(right).try_fold(None, |nearest: Option<f64>, pair| {
            let metres = match (self, pair) {
                (Self::Sphere, (left, right)) => RADIUS_METRES * angle_between(left, right)?,
                (Self::Ellipsoid, (Geometry::Point(left), Geometry::Point(right))) => Geodesic.distance(*left, *right),
                (Self::Ellipsoid, _) => bail!(Unsupported, "lines and polygons are measured only with spherical edges"),
            };
            Ok(Some(nearest.map_or(metres, |nearest| nearest.min(metres))))
        })
    }
}

/// A direction from the centre of the sphere.
type Vector = [f64; 3];

fn vector(at: Coord) -> Vector {
    let longitude = at.x.to_radians();
    let latitude = at.y.to_radians();
    [latitude.cos() * longitude.cos(), latitude.cos() * longitude.sin(), latitude.sin()]
}

fn dot(a: Vector, b: Vector) -> f64 {
    a[0] * b[0] + a[1] * b[1] + a[2] * b[2]
}

fn cross(a: Vector, b: Vector) -> Vector {
    [a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]]
}

fn add(a: Vector, b: Vector) -> Vector {
    [a[0] + b[0], a[1] + b[1], a[2] + b[2]]
}

fn length(a: Vector) -> f64 {
    dot(a, a).sqrt()
}

fn angle(a: Vector, b: Vector) -> f64 {
    length(cross(a, b)).atan2(dot(a, b))
}

/// The shorter way along a great circle. A point is an arc of no length.
struct Arc {
    start: Vector,
    end: Vector,
    normal: Vector,
}

impl Arc {
    fn new(start: Coord, end: Coord) -> Result<Self> {
        let start = vector(start);
        let end = vector(end);
        if length(add(start, end)) < 1e-12 {
            bail!(Invalid, "an edge joins opposite points of the globe, so its course is not defined");
        }
        // The direction of start × end, without its loss of digits for short edges.
        Ok(Self { start, end, normal: cross(start, add(end, start.map(|part| -part))) })
    }

    fn angle_to(&self, point: Vector) -> f64 {
        if dot(cross(self.normal, self.start), point) > 0.0 && dot(cross(self.end, self.normal), point) > 0.0 {
            dot(self.normal, point).abs().atan2(length(cross(self.normal, point)))
        } else {
            angle(self.start, point).min(angle(self.end, point))
        }
    }

    fn angle_to_arc(&self, other: &Self) -> f64 {
        let to_ends = [(self, other.start), (self, other.end), (other, self.start), (other, self.end)];
        let nearest = to_ends.into_iter().map(|(arc, end)| arc.angle_to(end)).fold(f64::INFINITY, f64::min);
        let before = dot(self.normal, other.start);
        let after = dot(self.normal, other.end);
        if before * after >= 0.0 {
            return nearest;
        }
        // Where the other arc passes this one's great circle. If they cross, it is there.
        let passing = add(other.start.map(|part| part * after.abs()), other.end.map(|part| part * before.abs()));
        match self.angle_to(passing) {
            gap if gap < 1e-14 => 0.0,
            gap => nearest.min(gap),
        }
    }
}

fn arcs(part: &Geometry) -> Result<Vec<Arc>> {
    let edges = |line: &LineString| line.lines().map(|edge| Arc::new(edge.start, edge.end)).collect::<Vec<_>>();
    match part {
        Geometry::LineString(line) => edges(line).into_iter().collect(),
        Geometry::Polygon(area) => area.interiors().iter().chain([area.exterior()]).flat_map(edges).collect(),
        _ => part.coords_iter().map(|at| Arc::new(at, at)).collect(),
    }
}

/// Returns the smallest angle between two shapes, seen from the sphere's centre, in radians.
fn angle_between(left: &Geometry, right: &Geometry) -> Result<f64> {
    if let (Geometry::Point(left), Geometry::Point(right)) = (left, right) {
        return Ok(angle(vector(left.0), vector(right.0)));
    }
    for (outer, inner) in [(left, right), (right, left)] {
        if let (Geometry::Polygon(area), Some(at)) = (outer, inner.coords_iter().next())
            && encloses(area, vector(at))?
        {
            return Ok(0.0);
        }
    }
    let left = arcs(left)?;
    let right = arcs(right)?;
    Ok(left.iter().flat_map(|one| right.iter().map(|other| one.angle_to_arc(other))).fold(f64::INFINITY, f64::min))
}

/// Returns whether the point is in the polygon, which is the smaller side of its ring. Seen from the sphere's centre,
/// its edges are straight.
fn encloses(area: &Polygon, point: Vector) -> Result<bool> {
    let middle = area.exterior().coords_iter().skip(1).map(vector).fold([0.0; 3], add);
    if area.coords_iter().any(|at| dot(vector(at), middle) <= 1e-9) {
        bail!(Unsupported, "a polygon spans about a hemisphere or more, so its inside is ambiguous; split it");
    }
    let across = cross(middle, if middle[2].abs() < length(middle) / 2.0 { [0.0, 0.0, 1.0] } else { [1.0, 0.0, 0.0] });
    let up = cross(middle, across);
    let project = |at: Vector| Coord { x: dot(at, across), y: dot(at, up) } / dot(at, middle);
    Ok(dot(point, middle) > 0.0 && area.map_coords(|at| project(vector(at))).intersects(&project(point)))
}
