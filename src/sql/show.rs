//! Runs `SHOW CATALOGS`, `SHOW DATABASES`, `SHOW TABLES`, `SHOW PARTITIONS`, `SHOW CREATE TABLE` and `DESCRIBE`.
//! `command` dispatches to it.

use std::collections::HashSet;
use std::fmt::Write;
use std::sync::atomic::Ordering;

use datafusion::logical_expr::TableType;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName};

use super::statement::{StatementContext, StatementResult};
use crate::catalog::{Cell, PaimonTable};
use crate::error::bail;
use crate::paimon::schema::TableSchema;
use crate::paimon::types::{Field, Kind, quote};
use crate::view::TableState;

fn text_columns<const N: usize>(names: [&str; N]) -> [(&str, Kind); N] {
    names.map(|name| (name, Kind::STRING))
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

impl StatementContext<'_> {
    /// Returns the names, sorted, as a result of one column.
    fn name_list_result(&self, column: &str, names: Vec<String>) -> StatementResult {
        self.rows_result(
            &text_columns([column]),
            &sorted(names).into_iter().map(|name| vec![name.into()]).collect::<Vec<_>>(),
        )
    }

    pub(super) fn show_catalogs(&self) -> StatementResult {
        self.name_list_result("catalog_name", self.state.catalog_list().catalog_names())
    }

    pub(super) async fn show_databases(&self, catalog: Option<String>) -> StatementResult {
        self.refresh_catalogs().await?;
        self.name_list_result(
            "database_name",
            self.catalog(catalog.as_ref().unwrap_or(&self.state.config_options().catalog.default_catalog))?
                .schema_names(),
        )
    }

    /// Lists the tables of the given database, or of the one chosen with `USE`, or else of all catalogs.
    pub(super) async fn show_tables(&self, database: Option<Vec<String>>) -> StatementResult {
        let current = if self.has_chosen_database.load(Ordering::Relaxed) {
            Some(vec![self.state.config_options().catalog.default_schema.clone()])
        } else {
            None
        };
        let mut databases = Vec::new();
        if let Some(name) = database.or(current) {
            let (catalog, database) = self.resolve_database(&name)?;
            self.check_database(&catalog, &database).await?;
            databases.push((catalog, database));
        } else {
            self.refresh_catalogs().await?;
            for catalog in sorted(self.state.catalog_list().catalog_names()) {
                databases.extend(
                    sorted(self.catalog(&catalog)?.schema_names())
                        .into_iter()
                        .map(|database| (catalog.clone(), database)),
                );
            }
        }
        let mut rows = Vec::new();
        for (catalog, database) in &databases {
            let provider = match self.warehouse(catalog).await? {
                Some(warehouse) => datafusion::catalog::CatalogProvider::schema(&warehouse, database),
                None => self.catalog(catalog)?.schema(database),
            };
            let Some(provider) = provider else { continue };
            for name in sorted(provider.table_names()) {
                // A table that cannot be opened is still there.
                let kind = match provider.table_type(&name).await.unwrap_or(Some(TableType::Base)) {
                    Some(TableType::Base) => "BASE TABLE",
                    Some(TableType::View) => "VIEW",
                    Some(TableType::Temporary) => "LOCAL TEMPORARY",
                    None => continue,
                };
                rows.push([catalog, database, &name, kind].map(Cell::from).into());
            }
        }
        self.rows_result(&text_columns(["table_catalog", "table_schema", "table_name", "table_type"]), &rows)
    }

    pub(super) async fn show_create_table(&self, name: &ObjectName) -> StatementResult {
        let name = self.resolve(name)?;
        let provider = self.table(&name).await?;
        let Some(table) = provider.downcast_ref::<PaimonTable>() else { return Ok(None) };
        let definition =
            create_table_sql(&format!("{}.{}", quote('`', &name.schema), quote('`', &name.table)), &table.schema);
        let row = [&*name.catalog, &name.schema, &name.table, &definition].map(Cell::from);
        self.rows_result(&text_columns(["table_catalog", "table_schema", "table_name", "definition"]), &[row.into()])
    }

    /// Lists the partitions that have files, or those among them with the given values.
    pub(super) async fn show_partitions(&self, name: &ObjectName, given: &[(String, Option<Expr>)]) -> StatementResult {
        let name = self.resolve(name)?;
        let provider = self.table(&name).await?;
        let Some(table) =
            provider.downcast_ref::<PaimonTable>().filter(|table| !table.schema.partition_keys.is_empty())
        else {
            bail!(Invalid, "{name} is not a partitioned Paimon table");
        };
        let wanted = self.partition_datums(&table.schema, given).await?;
        let state = TableState::latest(&table.handle).await?;
        let paths = state.paths()?;
        let files = state.table.live_entries(&state.manifests().await?).await?;
        let mut names = Vec::new();
        for partition in files.iter().map(|file| &file.partition).collect::<HashSet<_>>() {
            let values = paths.partition_values(partition)?;
            if wanted.iter().all(|(position, value)| values[*position].total_cmp(value).is_eq()) {
                names.push(paths.describe_partition(&values));
            }
        }
        self.name_list_result("partition", names)
    }

    pub(super) async fn describe(&self, name: &ObjectName) -> StatementResult {
        let provider = self.find_table(&self.resolve(name)?).await?;
        let Some(PaimonTable { schema, .. }) = provider.as_ref().and_then(|provider| provider.downcast_ref()) else {
            return Ok(None);
        };
        let row = |field: &Field| {
            let roles = [("PRIMARY", &schema.primary_keys), ("PARTITION", &schema.partition_keys)];
            let roles: Vec<_> =
                roles.iter().filter(|(_, keys)| keys.contains(&field.name)).map(|(role, _)| *role).collect();
            let nullable = if field.data_type.nullable { "YES" } else { "NO" };
            let key = if roles.is_empty() { None } else { Some(roles.join(", ")) };
            vec![
                field.name.as_str().into(),
                field.kind().to_string().into(),
                nullable.into(),
                key.into(),
                field.description.as_deref().into(),
            ]
        };
        self.rows_result(
            &text_columns(["column_name", "data_type", "is_nullable", "key", "comment"]),
            &schema.fields.iter().map(row).collect::<Vec<_>>(),
        )
    }
}

/// Returns the statement that would create the table, in Flink's spelling.
fn create_table_sql(name: &str, schema: &TableSchema) -> String {
    let names = |names: &[String]| names.iter().map(|name| quote('`', name)).collect::<Vec<_>>().join(", ");
    let mut lines: Vec<_> = schema.fields.iter().map(Field::to_string).collect();
    if schema.is_keyed() {
        lines.push(format!("PRIMARY KEY ({}) NOT ENFORCED", names(&schema.primary_keys)));
    }
    let mut sql = format!("CREATE TABLE {name} (\n  {}\n)", lines.join(",\n  "));
    if let Some(comment) = schema.comment.as_ref().filter(|comment| !comment.is_empty()) {
        let _ = write!(sql, " COMMENT {}", quote('\'', comment));
    }
    if !schema.partition_keys.is_empty() {
        let _ = write!(sql, " PARTITIONED BY ({})", names(&schema.partition_keys));
    }
    let options: Vec<_> = schema
        .options
        .redacted()
        .iter()
        .map(|(key, value)| format!("{} = {}", quote('\'', key), quote('\'', value)))
        .collect();
    if !options.is_empty() {
        let _ = write!(sql, " WITH (\n  {}\n)", options.join(",\n  "));
    }
    sql
}
