//! Geometry and geography values, which are OGC well-known binary (WKB).

mod curve;
mod extent;
#[cfg(feature = "spatial")]
pub(crate) mod functions;
mod geoparquet;
#[cfg(feature = "spatial")]
mod planar;
#[cfg(feature = "spatial")]
mod sphere;
mod system;
mod text;
mod values;
mod walk;

pub(crate) use curve::Curve;
pub(crate) use extent::Extent;
pub(crate) use geoparquet::spatial_columns;
pub(crate) use system::{System, check_assignable};
pub(crate) use text::from_wkt;
pub use text::to_wkt;
pub(crate) use values::decode;
pub use values::{field, from_geometries, to_geometries};
pub(crate) use walk::check_wkb;
