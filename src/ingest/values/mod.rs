//! Converts cells to a column's type exactly, builds Arrow columns from the values, and infers a new column's type.

mod arrays;
mod convert;
mod infer;
mod numbers;
mod times;
mod value;

pub(super) use self::arrays::build;
pub(super) use self::convert::{Converter, is_unavailable};
pub(super) use self::infer::{InferredType, TypeHint};
pub(super) use self::value::{Encoding, Notation, Value};
