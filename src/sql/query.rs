//! Statements that DataFusion plans.

use std::ops::ControlFlow;
use std::sync::Arc;

use datafusion::catalog::TableProvider;
use datafusion::error::Result;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::DataFrame;
use datafusion::sql::parser::{CopyToSource, DFParserBuilder, Statement as Parsed};
use datafusion::sql::sqlparser::ast::{self, Query, VisitMut, VisitorMut};

use super::statement::Statement;
use super::time_travel::Constant;
use crate::catalog::{PaimonCatalog, PaimonTable};
use crate::error::bail;
use crate::paimon::support::check_readable;

/// Lets `sqlparser`'s visitors into DataFusion's statements.
struct Tree<'a>(&'a mut Parsed);

impl VisitMut for Tree<'_> {
    fn visit<V: VisitorMut>(&mut self, visitor: &mut V) -> ControlFlow<V::Break> {
        match self.0 {
            Parsed::Statement(statement) => statement.visit(visitor),
            Parsed::Explain(explain) => Tree(&mut explain.statement).visit(visitor),
            Parsed::CopyTo(copy) => match &mut copy.source {
                CopyToSource::Query(query) => query.visit(visitor),
                CopyToSource::Relation(_) => ControlFlow::Continue(()),
            },
            Parsed::CreateExternalTable(_) | Parsed::Reset(_) => ControlFlow::Continue(()),
        }
    }
}

impl Statement<'_> {
    pub(super) fn parse_with_datafusion(&self) -> Result<Parsed> {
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
        self.session.context().execute_logical_plan(plan).await
    }

    /// Plans a query in which each of `tables` is a table function without arguments.
    pub(super) async fn plan_query(
        &self,
        query: Query,
        tables: &[(&str, Arc<dyn TableProvider>)],
    ) -> Result<LogicalPlan> {
        self.plan(Parsed::Statement(Box::new(ast::Statement::Query(Box::new(query)))), tables).await
    }

    /// `information_schema` fails as a whole on one table that it cannot open. It opens tables to list
    /// their columns, and also to list their names through a catalog that wraps ours.
    async fn prepare_listings(&self, opens_tables: bool) -> Result<()> {
        self.refresh_catalogs().await?;
        for name in self.state.catalog_list().catalog_names() {
            let is_wrapped = !self.catalog(&name)?.is::<PaimonCatalog>();
            if let Some(warehouse) = self.warehouse(&name).await?.filter(|_| opens_tables || is_wrapped) {
                warehouse.unlist_damaged().await?;
            }
        }
        Ok(())
    }

    async fn plan(&self, mut parsed: Parsed, tables: &[(&str, Arc<dyn TableProvider>)]) -> Result<LogicalPlan> {
        let mut state = self.resolve_time_travel(&mut Tree(&mut parsed)).await?;
        tables.iter().for_each(|(name, table)| state.register_udtf(name, Arc::new(Constant(Arc::clone(table)))));
        let references = state.resolve_table_references(&parsed)?;
        let listings: Vec<_> =
            references.iter().filter(|reference| reference.schema() == Some("information_schema")).collect();
        if !listings.is_empty() {
            self.prepare_listings(listings.iter().any(|listing| ["columns", "views"].contains(&listing.table())))
                .await?;
        }
        let error = match state.statement_to_plan(parsed).await {
            #[cfg(feature = "spatial")]
            Ok(plan) => return super::spatial::keep_types(plan, &state).await,
            #[cfg(not(feature = "spatial"))]
            Ok(plan) => return Ok(plan),
            Err(error) => error,
        };
        // DataFusion cannot tell why a table is missing, or why a column has no usable type.
        for name in references.into_iter().map(|reference| self.resolve_reference(reference)) {
            if error.to_string().contains(&format!("table '{name}' not found")) {
                self.table(&name).await?;
            } else if let Some(table) =
                self.find_table(&name).await?.as_ref().and_then(|table| table.downcast_ref::<PaimonTable>())
            {
                check_readable(&table.schema).map_err(|error| table.name_in(error))?;
            }
        }
        Err(error)
    }
}
