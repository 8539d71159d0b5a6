//! Reads ORC data files. `orc-rust` decodes the streams of a stripe. The file's tail and the stripes' footers are read
//! here, because that crate aborts on some damaged ones and knows only some of Java's time zones.

mod lengths;
mod statistics;
mod stripe;
mod tail;
mod values;
mod zone;

pub(crate) use statistics::trusted_manifest_bounds;
pub(super) use stripe::read_stripes;
pub(crate) use tail::OrcTail;
pub(super) use values::interpret;
