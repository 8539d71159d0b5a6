//! Plans statements with DataFusion, after resolving time travel, and explains the failures that DataFusion cannot.
//! `session` sends it every statement that is not ours, and `ddl` and `dml` send it the queries that they build.

use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::common::{ResolvedTableReference, TableReference};
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::{DFParserBuilder, Statement as DFStatement};
use datafusion::sql::sqlparser::ast::{self, ObjectName, Query};
use futures::future::BoxFuture;

use super::required_tables::required_tables;
use super::statement::StatementContext;
use super::time_travel::FixedTableFunction;
use crate::catalog::{PaimonCatalog, PaimonTable};
use crate::error::bail;
use crate::paimon::support::check_readable;

impl StatementContext<'_> {
    /// Parses the tokens with DataFusion's parser, and fails unless they are exactly one statement.
    pub(super) fn parse_with_datafusion(&self) -> Result<DFStatement> {
        let dialect = self.dialect();
        let limit = self.state.config_options().sql_parser.recursion_limit.get();
        let mut statements = DFParserBuilder::new(self.tokens.clone())
            .with_dialect(&*dialect)
            .with_recursion_limit(limit)
            .build()?
            .parse_statements()?;
        match (statements.pop_front(), statements.len()) {
            (Some(statement), 0) => Ok(statement),
            (None, _) => bail!(Invalid, "there is no SQL statement in the text"),
            (Some(_), _) => bail!(Invalid, "the text holds several SQL statements; run them one at a time"),
        }
    }

    pub(super) async fn run_in_datafusion(&self) -> Result<DataFrame> {
        let plan = self.plan(self.parse_with_datafusion()?, &[]).await?;
        self.context.execute_logical_plan(plan).await
    }

    /// Plans a query in which each of `tables` is a table function without arguments.
    pub(super) async fn plan_query(
        &self,
        query: Query,
        tables: &[(&str, Arc<dyn TableProvider>)],
    ) -> Result<LogicalPlan> {
        self.plan(DFStatement::Statement(Box::new(ast::Statement::Query(Box::new(query)))), tables).await
    }

    /// Refreshes the catalogs, and leaves damaged tables out of their listings, because `information_schema` fails as
    /// a whole on one table that it cannot open. It opens tables to list their columns, and also to list their names
    /// through a catalog that wraps ours.
    async fn prepare_information_schema(&self, listings: &[&TableReference]) -> Result<()> {
        let opens_tables = listings.iter().any(|listing| ["columns", "views"].contains(&listing.table()));
        self.refresh_catalogs().await?;
        for name in self.state.catalog_list().catalog_names() {
            let is_wrapped = !self.catalog(&name)?.is::<PaimonCatalog>();
            if let Some(warehouse) = self.warehouse(&name).await?
                && (opens_tables || is_wrapped)
            {
                warehouse.unlist_damaged().await?;
            }
        }
        Ok(())
    }

    fn plan<'f>(
        &'f self,
        mut parsed: DFStatement,
        tables: &'f [(&'f str, Arc<dyn TableProvider>)],
    ) -> BoxFuture<'f, Result<LogicalPlan>> {
        Box::pin(async move {
            let mut state = self.resolve_time_travel(&mut parsed).await?;
            for (name, table) in tables {
                state.register_udtf(name, Arc::new(FixedTableFunction(Arc::clone(table))));
            }
            let references = state.resolve_table_references(&parsed)?;
            let listings: Vec<_> =
                references.iter().filter(|reference| reference.schema() == Some("information_schema")).collect();
            if !listings.is_empty() {
                self.prepare_information_schema(&listings).await?;
            }
            let required = required_tables(&mut parsed);
            let error = match state.statement_to_plan(parsed).await {
                #[cfg(feature = "spatial")]
                Ok(plan) => return super::spatial::restore_types(plan, &state).await,
                #[cfg(not(feature = "spatial"))]
                Ok(plan) => return Ok(plan),
                Err(error) => error,
            };
            self.check_tables(references, required).await?;
            Err(error)
        })
    }

    /// Fails with the reason if a table of a statement that could not be planned is missing or unreadable. DataFusion
    /// cannot tell why a table is missing, or why a column has no usable type.
    ///
    /// `references` has all names but those of common table expressions, and `required` has those that must exist.
    async fn check_tables(&self, references: Vec<TableReference>, required: Vec<ObjectName>) -> Result<()> {
        let references: Vec<ResolvedTableReference> =
            references.into_iter().map(|reference| self.resolve_reference(reference)).collect();
        for name in required {
            let Ok(name) = self.resolve(&name) else { continue };
            if references.contains(&name) && self.find_table(&name).await?.is_none() {
                self.table(&name).await?;
            }
        }
        for name in &references {
            if let Some(provider) = self.find_table(name).await?
                && let Some(table) = provider.downcast_ref::<PaimonTable>()
            {
                check_readable(&table.schema).map_err(|error| table.name_in(error))?;
            }
        }
        Ok(())
    }
}
