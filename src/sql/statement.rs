//! One statement's tokens, and the session state that its names are resolved in.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, RecordBatch, UInt64Array};
use datafusion::catalog::{CatalogProvider, TableProvider};
use datafusion::common::{ResolvedTableReference, TableReference};
use datafusion::error::Result;
use datafusion::execution::SessionState;
use datafusion::logical_expr::LogicalPlanBuilder;
use datafusion::prelude::DataFrame;
use datafusion::sql::planner::object_name_to_table_reference;
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::dialect::{Dialect, GenericDialect, dialect_from_str};
use datafusion::sql::sqlparser::parser::ParserError;
use datafusion::sql::sqlparser::tokenizer::{TokenWithSpan, Tokenizer};

use super::PaimonSession;
use super::syntax::Syntax;
use super::time_travel;
use super::tokens::respell;
use crate::catalog::{Cell, IcebergCatalog, PaimonCatalog, PaimonTable, batch, behind};
use crate::error::{Suggestion, bail, error};
use crate::paimon::types::Kind;
use crate::write::WriteContext;

pub(super) struct Statement<'a> {
    pub session: &'a PaimonSession,
    pub state: SessionState,
    pub tokens: Vec<TokenWithSpan>,
}

/// `None` leaves the statement to DataFusion, because it is not about Paimon after all.
pub(super) type Answer = Result<Option<DataFrame>>;

impl<'a> Statement<'a> {
    pub(super) fn new(session: &'a PaimonSession, sql: &str) -> Result<Self> {
        let mut statement = Self { session, state: session.context().state(), tokens: Vec::new() };
        let dialect = statement.dialect();
        let tokens = Tokenizer::new(&*dialect, sql).tokenize_with_location().map_err(ParserError::from)?;
        statement.tokens = time_travel::as_table_arguments(&*dialect, respell(tokens)?)?;
        Ok(statement)
    }

    pub(super) fn dialect(&self) -> Box<dyn Dialect> {
        dialect_from_str(self.state.config_options().sql_parser.dialect).unwrap_or_else(|| Box::new(GenericDialect))
    }

    pub(super) fn normalizes_names(&self) -> bool {
        self.state.config_options().sql_parser.enable_ident_normalization
    }

    pub(super) fn parse<T>(&self, parse: impl FnOnce(&mut Syntax) -> Result<T>) -> Result<T> {
        parse(&mut Syntax::new(&*self.dialect(), self.tokens.clone(), self.normalizes_names()))
    }

    pub(super) fn resolve(&self, name: &ObjectName) -> Result<ResolvedTableReference> {
        Ok(self.resolve_reference(object_name_to_table_reference(name.clone(), self.normalizes_names())?))
    }

    pub(super) fn resolve_reference(&self, reference: TableReference) -> ResolvedTableReference {
        let defaults = &self.state.config_options().catalog;
        reference.resolve(&defaults.default_catalog, &defaults.default_schema)
    }

    /// Completes `database` or `catalog.database`.
    pub(super) fn resolve_database(&self, name: &[String]) -> Result<(String, String)> {
        match name {
            [database] => Ok((self.state.config_options().catalog.default_catalog.clone(), database.clone())),
            [catalog, database] => Ok((catalog.clone(), database.clone())),
            _ => bail!(Invalid, "{} is not a database's name; write database or catalog.database", name.join(".")),
        }
    }

    pub(super) fn catalog(&self, name: &str) -> Result<Arc<dyn CatalogProvider>> {
        let catalogs = self.state.catalog_list();
        let missing = || {
            error!(
                NotFound,
                "catalog \"{name}\" not found (SHOW CATALOGS lists them){}",
                Suggestion::among(name, catalogs.catalog_names())
            )
        };
        Ok(catalogs.catalog(name).ok_or_else(missing)?)
    }

    /// `None` when the catalog is of another kind.
    pub(super) async fn warehouse(&self, catalog: &str) -> Result<Option<PaimonCatalog>> {
        Ok(behind(&self.catalog(catalog)?).await)
    }

    /// The same, after refusing a read-only catalog.
    pub(super) async fn warehouse_to_change(&self, catalog: &str) -> Result<Option<PaimonCatalog>> {
        match behind::<IcebergCatalog>(&self.catalog(catalog)?).await {
            Some(_) => Err(IcebergCatalog::read_only().into()),
            None => self.warehouse(catalog).await,
        }
    }

    pub(super) async fn paimon_table(&self, name: &ResolvedTableReference) -> Result<PaimonTable> {
        self.table_to_change(name).await?.ok_or_else(|| error!(Invalid, "{name} is not a Paimon table").into())
    }

    pub(super) fn write_context(&self) -> WriteContext {
        WriteContext::new(self.state.runtime_env(), self.state.config())
    }

    pub(super) async fn find_table(&self, name: &ResolvedTableReference) -> Result<Option<Arc<dyn TableProvider>>> {
        match self.state.schema_for_ref(name.clone()) {
            Ok(database) => database.table(&name.table).await,
            Err(_) => Ok(None),
        }
    }

    /// Like [`Self::find_table`], but a name that a warehouse lacks is not tried as a pattern of local files.
    pub(super) async fn find_stored_table(
        &self,
        name: &ResolvedTableReference,
    ) -> Result<Option<Arc<dyn TableProvider>>> {
        let warehouse = match self.state.catalog_list().catalog(&name.catalog) {
            Some(catalog) => behind::<PaimonCatalog>(&catalog).await,
            None => None,
        };
        match warehouse.and_then(|warehouse| warehouse.schema(&name.schema)) {
            Some(database) => database.table(&name.table).await,
            None => self.find_table(name).await,
        }
    }

    pub(super) async fn table(&self, name: &ResolvedTableReference) -> Result<Arc<dyn TableProvider>> {
        match (self.find_table(name).await?, self.warehouse(&name.catalog).await?) {
            (Some(table), _) => Ok(table),
            (None, Some(warehouse)) => Err(warehouse.no_such_table(&name.schema, &name.table).await.into()),
            (None, None) if &*name.catalog == "datafusion" => {
                bail!(
                    NotFound,
                    "table {name} not found; Paimon tables are in the catalog of their warehouse, which the shell's --warehouse or CREATE CATALOG opens"
                )
            }
            (None, None) => bail!(NotFound, "table {name} not found"),
        }
    }

    /// Brings the lists of databases and tables up to date.
    pub(super) async fn refresh_catalogs(&self) -> Result<()> {
        for name in self.state.catalog_list().catalog_names() {
            if let Some(warehouse) = self.warehouse(&name).await? {
                warehouse.refresh().await?;
            } else if let Some(published) = behind::<IcebergCatalog>(&self.catalog(&name)?).await {
                // A service that is down should not stop statements about other catalogs.
                match published.refresh().await {
                    Err(cause) if name != self.state.config().options().catalog.default_catalog => {
                        log::warn!("the listing of catalog {name} may be stale: {cause}")
                    }
                    other => other?,
                }
            }
        }
        Ok(())
    }

    pub(super) fn answer(&self, columns: &[(&str, Kind)], rows: &[Vec<Cell>]) -> Answer {
        self.session.context().read_batch(batch(columns, rows)?).map(Some)
    }

    /// In the form of DataFusion's own `INSERT`.
    pub(super) fn count(&self, rows: u64) -> Answer {
        let count: ArrayRef = Arc::new(UInt64Array::from(vec![rows]));
        self.session
            .context()
            .read_batch(RecordBatch::try_from_iter_with_nullable([("count", count, false)])?)
            .map(Some)
    }

    pub(super) fn done(&self) -> Answer {
        Ok(Some(DataFrame::new(self.state.clone(), LogicalPlanBuilder::empty(false).build()?)))
    }
}
