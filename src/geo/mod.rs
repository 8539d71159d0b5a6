//! Geometry and geography values, which are OGC well-known binary (WKB).

mod walk;

pub(crate) use walk::check_wkb;
