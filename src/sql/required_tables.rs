//! Lists the tables that must exist for a statement to be planned, so that `query` can say why one is missing.
//!
//! DataFusion's own list of a statement's tables also has table functions, the table that is being created, and all of
//! `information_schema` for a `SHOW`. None of those is an error when the catalog lacks it.

use datafusion::sql::parser::{CopyToSource, Statement as DFStatement};
use datafusion::sql::sqlparser::ast::{Insert, ObjectName, Statement as SqlStatement, TableFactor, TableObject};

use super::ast_clone::clone_name;
use super::ast_visitor::for_each_table_factor;

/// Returns the names in the statement's order, with those of common table expressions among them. The statement is not
/// changed.
pub(super) fn required_tables(statement: &mut DFStatement) -> Vec<ObjectName> {
    let mut names = Vec::new();
    names.extend(subject_table(statement).map(clone_name));
    for_each_table_factor(statement, &mut |factor: &mut TableFactor| {
        if let TableFactor::Table { name, args: None, .. } = factor {
            names.push(clone_name(name));
        }
    });
    names
}

/// Returns the existing table that a statement names outside any `FROM` clause, as `COPY t TO ...` does.
fn subject_table(statement: &DFStatement) -> Option<&ObjectName> {
    match statement {
        DFStatement::Statement(statement) => sql_subject_table(statement),
        DFStatement::Explain(explain) => subject_table(&explain.statement),
        DFStatement::CopyTo(copy) => match &copy.source {
            CopyToSource::Relation(name) => Some(name),
            CopyToSource::Query(_) => None,
        },
        DFStatement::CreateExternalTable(_) | DFStatement::Reset(_) => None,
    }
}

fn sql_subject_table(statement: &SqlStatement) -> Option<&ObjectName> {
    match statement {
        SqlStatement::Explain { statement, .. } | SqlStatement::Prepare { statement, .. } => {
            sql_subject_table(statement)
        }
        SqlStatement::Insert(Insert { table: TableObject::TableName(name), .. }) => Some(name),
        SqlStatement::ExplainTable { table_name, .. } => Some(table_name),
        SqlStatement::ShowCreate { obj_name, .. } => Some(obj_name),
        SqlStatement::ShowColumns { show_options, .. } => show_options.show_in.as_ref()?.parent_name.as_ref(),
        SqlStatement::CreateIndex(index) => Some(&index.table_name),
        SqlStatement::Truncate(truncate) => Some(&truncate.table_names.first()?.name),
        _ => None,
    }
}
