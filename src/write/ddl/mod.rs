//! Creates and alters tables for `sql`, `ingest` and `sync`. Each statement is validated, and then hands one new schema
//! to the catalog.

mod alter;
mod definition;
mod validate;

pub(crate) use alter::{Alteration, Position, alter_table, altered, check_alterations};
pub(crate) use definition::{Definition, check_definition, check_name, create_table};
pub(crate) use validate::{check_fields, check_option_values};
