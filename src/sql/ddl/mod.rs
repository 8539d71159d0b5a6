//! Statements that create, alter and drop databases and tables.

mod grammar;
mod types;

use datafusion::common::ResolvedTableReference;
use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::ObjectName;
pub(super) use grammar::{AlterAction, NewTable};

use super::statement::{Answer, Statement};
use crate::catalog::{DEFAULT_DATABASE, PaimonCatalog, PaimonTable};
use crate::error::{ErrorKind, bail};
use crate::paimon::arrow_types::field_from_arrow;
use crate::paimon::table::Table;
use crate::write::ddl::{self, check_name};

impl Statement<'_> {
    pub(super) async fn create_database(&self, name: &[String], if_absent: bool) -> Answer {
        let (catalog, database) = self.resolve_database(name)?;
        let Some(warehouse) = self.warehouse_to_change(&catalog).await? else { return Ok(None) };
        check_name("database", &database)?;
        if !if_absent && warehouse.has_database(&database).await? {
            bail!(AlreadyExists, "database \"{database}\" exists already; add IF NOT EXISTS to accept that");
        }
        warehouse.database_folder(&database)?.create_folder().await?;
        warehouse.refresh().await?;
        self.done()
    }

    pub(super) async fn drop_database(&self, name: &[String], if_exists: bool, cascades: bool) -> Answer {
        let (catalog, database) = self.resolve_database(name)?;
        let Some(warehouse) = self.warehouse_to_change(&catalog).await? else { return Ok(None) };
        if database == DEFAULT_DATABASE {
            bail!(Invalid, "database \"{DEFAULT_DATABASE}\" cannot be dropped; drop its tables instead");
        }
        if !warehouse.has_database(&database).await? {
            return if if_exists { self.done() } else { Err(warehouse.no_such_database(&database).await.into()) };
        }
        let folder = warehouse.database_folder(&database)?;
        let mut tables = folder.list().await?.folders;
        tables.retain(|name| !name.starts_with('.'));
        if let Some(table) = tables.first().filter(|_| !cascades) {
            bail!(Invalid, "database \"{database}\" still holds \"{table}\"; add CASCADE to drop its tables too");
        }
        for table in &tables {
            ddl::drop_table(&warehouse.handle(&database, table)?).await?;
        }
        folder.delete_folder().await?;
        warehouse.refresh().await?;
        self.done()
    }

    /// Where a table of this name would be created.
    async fn place_for(&self, warehouse: &PaimonCatalog, name: &ResolvedTableReference) -> Result<Table> {
        check_name("table", &name.table)?;
        if !warehouse.has_database(&name.schema).await? {
            bail!(NotFound, "database \"{}\" not found; create it first with CREATE DATABASE", name.schema);
        }
        if warehouse.is_temporary(&name.schema, &name.table) {
            bail!(AlreadyExists, "a view or an external table is named {}.{} already", name.schema, name.table);
        }
        Ok(warehouse.handle(&name.schema, &name.table)?)
    }

    /// `table` is an error if the statement is not in our grammar, which matters only in a Paimon catalog.
    pub(super) async fn create_table(&self, name: &ObjectName, if_absent: bool, table: Result<NewTable>) -> Answer {
        let name = self.resolve(name)?;
        let Some(warehouse) = self.warehouse_to_change(&name.catalog).await? else {
            // DataFusion's own tables take neither.
            if table
                .is_ok_and(|table| !table.definition.options.is_empty() || !table.definition.partition_keys.is_empty())
            {
                bail!(
                    Invalid,
                    "catalog \"{}\" is not a Paimon warehouse; open one with the shell's --warehouse, or with CREATE CATALOG and USE CATALOG",
                    name.catalog
                );
            }
            return Ok(None);
        };
        let (NewTable { mut definition, query }, handle) = (table?, self.place_for(&warehouse, &name).await?);
        let source = match &query {
            Some(query) => Some(self.plan_query((**query).clone(), &[]).await?),
            None => None,
        };
        if let Some(source) = source.as_ref().filter(|_| definition.fields.is_empty()) {
            definition.fields =
                source.schema().fields().iter().map(|field| field_from_arrow(field)).collect::<crate::Result<_>>()?;
        }
        let created = ddl::create_table(&handle, definition, &self.write_context()).await;
        if !created.map_err(|error| error.context(format_args!("cannot create table {}", handle.name)))? {
            if if_absent {
                return self.done();
            }
            bail!(AlreadyExists, "table {} exists already; drop it first, or add IF NOT EXISTS", handle.name);
        }
        warehouse.note_table(&name.schema, &name.table, true);
        let Some(query) = query else { return self.done() };
        let table = PaimonTable::load(handle.clone()).await?;
        let filled = self.fill(&table, *query).await;
        let is_uncommitted =
            |error| crate::Error::find_in(error).is_none_or(|ours| ours.kind() != ErrorKind::Committed);
        if filled.as_ref().is_err_and(is_uncommitted) && handle.latest_snapshot().await?.is_none() {
            ddl::drop_table(&handle).await?;
            warehouse.note_table(&name.schema, &name.table, false);
        }
        self.count(filled?)
    }

    pub(super) async fn drop_table(&self, name: &ObjectName, if_exists: bool) -> Answer {
        let name = self.resolve(name)?;
        let warehouse = self.warehouse_to_change(&name.catalog).await?;
        let Some(warehouse) = warehouse.filter(|warehouse| !warehouse.is_temporary(&name.schema, &name.table)) else {
            return Ok(None);
        };
        if name.table.contains('$') {
            bail!(
                Invalid,
                "{} is a system table or a branch, and cannot be dropped; for a branch use CALL sys.delete_branch",
                name.table
            );
        }
        let handle = warehouse.handle(&name.schema, &name.table)?;
        if handle.exists().await? || handle.is_being_dropped().await? {
            ddl::drop_table(&handle).await?;
        } else if !if_exists {
            return Err(warehouse.no_such_table(&name.schema, &name.table).await.into());
        }
        warehouse.note_table(&name.schema, &name.table, false);
        self.done()
    }

    pub(super) async fn alter_table(&self, name: &ObjectName, if_exists: bool, action: AlterAction) -> Answer {
        let name = self.resolve(name)?;
        if if_exists && self.find_table(&name).await?.is_none() {
            return self.done();
        }
        let table = self.paimon_table(&name).await?;
        match action {
            AlterAction::Alter(alterations) => ddl::alter_table(&table.handle, &alterations, &self.write_context())
                .await
                .map_err(|error| table.name_in(error))?,
            AlterAction::DropPartition(values) => return self.truncate(&table, values).await,
            AlterAction::RenameTo(target) => self.rename(&table, &name, target).await?,
        }
        self.done()
    }

    async fn rename(&self, table: &PaimonTable, name: &ResolvedTableReference, target: ObjectName) -> Result<()> {
        // A bare new name stays in the table's own database.
        let parts = target.0.len();
        let mut target = self.resolve(&target)?;
        if parts < 3 {
            target.catalog = name.catalog.clone();
        }
        if parts < 2 {
            target.schema = name.schema.clone();
        }
        let warehouse =
            self.warehouse(&name.catalog).await?.filter(|warehouse| !warehouse.is_temporary(&name.schema, &name.table));
        let Some(warehouse) = warehouse.filter(|_| table.handle.is_main() && target.catalog == name.catalog) else {
            bail!(Invalid, "only a table of a warehouse can be renamed, and only within that warehouse");
        };
        ddl::rename_table(&table.handle, &self.place_for(&warehouse, &target).await?, &self.write_context()).await?;
        Ok(warehouse.refresh().await?)
    }
}
