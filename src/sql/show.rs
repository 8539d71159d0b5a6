//! `SHOW` and `DESCRIBE`.

use std::fmt::Write;
use std::sync::atomic::Ordering;

use datafusion::logical_expr::TableType;
use datafusion::sql::sqlparser::ast::ObjectName;

use super::statement::{Answer, Statement};
use crate::catalog::{Cell, PaimonTable};
use crate::paimon::schema::TableSchema;
use crate::paimon::types::{Field, Kind, quote};

fn text_columns<const N: usize>(names: [&str; N]) -> [(&str, Kind); N] {
    names.map(|name| (name, Kind::STRING))
}

fn sorted(mut names: Vec<String>) -> Vec<String> {
    names.sort();
    names
}

impl Statement<'_> {
    fn names(&self, column: &str, names: Vec<String>) -> Answer {
        self.answer(
            &text_columns([column]),
            &sorted(names).into_iter().map(|name| vec![name.into()]).collect::<Vec<_>>(),
        )
    }

    pub(super) fn show_catalogs(&self) -> Answer {
        self.names("catalog_name", self.state.catalog_list().catalog_names())
    }

    pub(super) async fn show_databases(&self, catalog: Option<String>) -> Answer {
        self.refresh_catalogs().await?;
        self.names(
            "database_name",
            self.catalog(catalog.as_ref().unwrap_or(&self.state.config_options().catalog.default_catalog))?
                .schema_names(),
        )
    }

    pub(super) async fn show_tables(&self, database: Option<Vec<String>>) -> Answer {
        let current = self
            .session
            .has_chosen_database
            .load(Ordering::Relaxed)
            .then(|| vec![self.state.config_options().catalog.default_schema.clone()]);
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
        self.answer(&text_columns(["table_catalog", "table_schema", "table_name", "table_type"]), &rows)
    }

    pub(super) async fn show_create_table(&self, name: &ObjectName) -> Answer {
        let name = self.resolve(name)?;
        let provider = self.table(&name).await?;
        let Some(table) = provider.downcast_ref::<PaimonTable>() else { return Ok(None) };
        let definition =
            definition(&format!("{}.{}", quote('`', &name.schema), quote('`', &name.table)), &table.schema);
        let row = [&*name.catalog, &name.schema, &name.table, &definition].map(Cell::from);
        self.answer(&text_columns(["table_catalog", "table_schema", "table_name", "definition"]), &[row.into()])
    }

    pub(super) async fn describe(&self, name: &ObjectName) -> Answer {
        let provider = self.find_table(&self.resolve(name)?).await?;
        let Some(PaimonTable { schema, .. }) = provider.as_ref().and_then(|provider| provider.downcast_ref()) else {
            return Ok(None);
        };
        let row = |field: &Field| {
            let roles = [("PRIMARY", &schema.primary_keys), ("PARTITION", &schema.partition_keys)];
            let roles: Vec<_> =
                roles.iter().filter(|(_, keys)| keys.contains(&field.name)).map(|(role, _)| *role).collect();
            let (nullable, key) =
                (if field.data_type.nullable { "YES" } else { "NO" }, (!roles.is_empty()).then(|| roles.join(", ")));
            vec![
                field.name.as_str().into(),
                field.kind().to_string().into(),
                nullable.into(),
                key.into(),
                field.description.as_deref().into(),
            ]
        };
        self.answer(
            &text_columns(["column_name", "data_type", "is_nullable", "key", "comment"]),
            &schema.fields.iter().map(row).collect::<Vec<_>>(),
        )
    }
}

/// The statement that would create the table, in Flink's spelling.
fn definition(name: &str, schema: &TableSchema) -> String {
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
