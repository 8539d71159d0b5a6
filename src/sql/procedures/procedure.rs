//! Defines what a procedure is: its name and parameters, what it is called with, and what it returns. The files beside
//! this one each list the procedures of a topic.

use futures::future::BoxFuture;

use crate::catalog::{Cell, PaimonTable};
use crate::error::Result;
use crate::paimon::types::Kind;
use crate::sql::arguments::{Arguments, Parameter};
use crate::sql::statement::StatementContext;
use crate::write::WriteContext;

pub(super) struct Procedure {
    pub name: &'static str,
    /// The parameters after `table`, in Flink's order, with Spark's names where they differ.
    pub parameters: &'static [Parameter],
    pub run: for<'a> fn(&'a Call<'a>) -> BoxFuture<'a, Result<ProcedureOutput>>,
}

/// One call of a procedure on one table.
pub(super) struct Call<'a> {
    pub statement: &'a StatementContext<'a>,
    pub table: &'a PaimonTable,
    pub arguments: &'a Arguments,
    pub context: WriteContext,
}

/// What a procedure returns. One without a result has no columns.
#[derive(Default)]
pub(super) struct ProcedureOutput {
    pub columns: Vec<(&'static str, Kind)>,
    pub rows: Vec<Vec<Cell>>,
}

/// Returns one row of named `BIGINT` values.
pub(super) fn counts(values: &[(&'static str, i64)]) -> ProcedureOutput {
    let columns = values.iter().map(|(name, _)| (*name, Kind::BigInt)).collect();
    let row: Vec<Cell> = values.iter().map(|(_, value)| (*value).into()).collect();
    ProcedureOutput { columns, rows: vec![row] }
}

/// Returns a row for each of the names.
pub(super) fn names(column: &'static str, names: Vec<String>) -> ProcedureOutput {
    ProcedureOutput {
        columns: vec![(column, Kind::STRING)],
        rows: names.into_iter().map(|name| vec![name.into()]).collect(),
    }
}
