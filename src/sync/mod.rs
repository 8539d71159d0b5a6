//! Keeps tables in line with `CREATE TABLE` statements. [`sync`] plans the differences for each declared table, and
//! applies the safe ones as one schema change.
//!
//! ```
//! # use std::sync::Arc;
//! # use datafusion::prelude::{SessionConfig, SessionContext};
//! # use datafusion_paimon::{PaimonCatalog, PaimonSession};
//! use datafusion_paimon::sync::{Status, SyncOptions, sync};
//!
//! # #[tokio::main]
//! # async fn main() -> datafusion::error::Result<()> {
//! # let folder = tempfile::tempdir()?;
//! # let context = SessionContext::new_with_config(SessionConfig::new().with_default_catalog_and_schema("lake", "default"));
//! # context.register_catalog("lake", Arc::new(PaimonCatalog::open(&folder.path().to_string_lossy()).await?));
//! # let session = PaimonSession::new(context);
//! let schema = "CREATE TABLE shop.stock (item INT, amount BIGINT)";
//! assert_eq!(sync(&session, schema, &SyncOptions::default()).await?[0].status, Status::Applied);
//! assert_eq!(sync(&session, schema, &SyncOptions::default()).await?[0].status, Status::InSync);
//! # Ok(())
//! # }
//! ```

mod options;
mod plan;
mod report;

use std::collections::HashMap;

use futures::future::BoxFuture;
pub use options::SyncOptions;
pub use report::{Change, Disposition, Status, TableOutcome};

use self::plan::Plan;
use crate::catalog::PaimonCatalog;
use crate::error::{Result, bail};
use crate::paimon::types::Kind;
use crate::sql::{Declaration, PaimonSession};
use crate::view::TableState;
use crate::write::ddl;

/// Compares each table that the script declares with the one in the session's default catalog, and changes that to match.
///
/// A table gets one schema change, and succeeds or fails alone. An error means that the script
/// or the warehouse cannot be used, and that nothing was changed.
pub async fn sync(session: &PaimonSession, script: &str, options: &SyncOptions) -> Result<Vec<TableOutcome>> {
    let catalog = session.default_warehouse().await?;
    let declarations = session.declarations(script)?;
    let names: Vec<_> =
        declarations.iter().map(|declared| format!("{}.{}", declared.database, declared.table)).collect();
    if names.is_empty() {
        bail!(Invalid, "the script declares no table");
    }
    let mut counts: HashMap<String, usize> = HashMap::new();
    for name in &names {
        *counts.entry(name.to_lowercase()).or_default() += 1;
    }
    catalog.refresh().await?;
    let mut outcomes = Vec::new();
    for (declaration, name) in declarations.into_iter().zip(&names) {
        let count = counts[&name.to_lowercase()];
        let mut table = TableSync { session, options, outcome: TableOutcome::new(name) };
        let result = match count {
            1 => table.boxed(&catalog, declaration).await,
            _ => Err(crate::error::error!(Invalid, "it is declared more than once")),
        };
        outcomes.push(TableOutcome { error: result.err().map(|error| error.to_string()), ..table.outcome });
    }
    Ok(outcomes)
}

/// Before each step, the outcome gets the status that the step's failure would mean.
struct TableSync<'a> {
    session: &'a PaimonSession,
    options: &'a SyncOptions,
    outcome: TableOutcome,
}

impl TableSync<'_> {
    /// Keeps callers' crates from compiling all that it calls again.
    fn boxed<'a>(&'a mut self, catalog: &'a PaimonCatalog, declaration: Declaration) -> BoxFuture<'a, Result<()>> {
        Box::pin(self.run(catalog, declaration))
    }

    /// Sets the outcome of a table for which no step has failed.
    fn finish(&mut self) {
        if !self.options.dry_run {
            self.outcome.mark_applied();
        }
        self.outcome.set_status_from_changes();
    }

    async fn run(&mut self, catalog: &PaimonCatalog, declaration: Declaration) -> Result<()> {
        let context = self.session.write_context();
        let definition = declaration.definition?;
        ddl::check_name("database", &declaration.database).and(ddl::check_name("table", &declaration.table))?;
        let (database, name) = catalog.in_any_case(&declaration.database, &declaration.table);
        let table = catalog.handle(&database, &name).await?;
        let definition = plan::normalize(definition);
        let wanted = definition.clone().into_schema()?;
        ddl::check_fields(&wanted.fields)?;

        self.outcome.status = Status::ReadFailed;
        if !table.exists().await? {
            self.outcome.status = Status::ExecutionFailed;
            self.outcome.changes = vec![Change::new("create the table".to_owned(), Disposition::Planned)];
            let definition = plan::with_needed_format(definition, &wanted);
            ddl::check_definition(&table, definition.clone(), &context)?;
            if !self.options.dry_run && !ddl::create_table(&table, definition, &context).await? {
                bail!(Conflict, "another process created it meanwhile; run again");
            }
            if !self.options.dry_run {
                catalog.add_to_listing(&database, &name);
            }
            self.finish();
            return Ok(());
        }
        let state = TableState::latest(&table).await?;
        if let Some((column, kind)) =
            state.schema.fields.iter().find_map(|field| field.find(&|kind| matches!(kind, Kind::Unknown(_))))
        {
            bail!(
                Unsupported,
                "column \"{column}\" has type {kind}, which is not supported, so nothing is planned; change the table with Java Paimon"
            );
        }

        self.outcome.status = Status::ExecutionFailed;
        let plan = Plan::new(&state.schema, &wanted, self.options);
        self.outcome.changes = plan.changes;
        if self.outcome.changes.iter().any(|change| change.disposition == Disposition::Blocked) {
            self.outcome.status = Status::Blocked;
            return Ok(());
        }
        if self.options.dry_run || plan.alterations.is_empty() {
            ddl::check_alterations(&state, &plan.alterations, &context).await?;
        } else {
            let altered = ddl::alter_table(&table, &plan.alterations, &context).await;
            if altered.as_ref().is_err_and(|error| error.kind() == crate::ErrorKind::Committed) {
                self.outcome.mark_applied();
                self.outcome.status = Status::ExecutionFailed;
            }
            altered?;
        }
        self.finish();
        Ok(())
    }
}
