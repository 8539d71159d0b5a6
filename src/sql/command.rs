//! Recognizes our statements, and sends each to its handler.

use std::collections::BTreeMap;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::ObjectName;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::statement::{Answer, Statement};
use super::syntax::Syntax;

pub(super) enum Command {
    CreateCatalog {
        name: String,
        if_not_exists: bool,
        options: BTreeMap<String, String>,
    },
    UseCatalog(String),
    Use(Vec<String>),
    /// Flink's `SET 'key' = 'value'`.
    SetQuoted(String, String),
    ShowCatalogs,
    ShowDatabases(Option<String>),
    ShowTables(Option<Vec<String>>),
    ShowCreateTable(ObjectName),
    Describe(ObjectName),
}

impl Command {
    /// `None` for a statement that is DataFusion's.
    pub(super) fn parse(syntax: &mut Syntax) -> Result<Option<Self>> {
        let command = if syntax.take("CREATE CATALOG") {
            let (if_not_exists, name) = (syntax.take("IF NOT EXISTS"), syntax.name()?);
            syntax.expect("WITH")?;
            Self::CreateCatalog { name, if_not_exists, options: syntax.options()? }
        } else if syntax.take("USE CATALOG") {
            Self::UseCatalog(syntax.name()?)
        } else if syntax.take_any(&["USE DATABASE", "USE SCHEMA", "USE"]) {
            Self::Use(syntax.dotted_name()?)
        } else if syntax.take("SET") {
            if !matches!(syntax.peek(), Token::SingleQuotedString(_)) {
                return Ok(None);
            }
            let key = syntax.text()?;
            syntax.expect_token(&Token::Eq)?;
            Self::SetQuoted(key, syntax.text()?)
        } else if syntax.take("SHOW CATALOGS") {
            Self::ShowCatalogs
        } else if syntax.take_any(&["SHOW DATABASES", "SHOW SCHEMAS"]) {
            Self::ShowDatabases(syntax.take_any(&["FROM", "IN"]).then(|| syntax.name()).transpose()?)
        } else if syntax.take("SHOW TABLES") {
            Self::ShowTables(syntax.take_any(&["FROM", "IN"]).then(|| syntax.dotted_name()).transpose()?)
        } else if syntax.take("SHOW CREATE TABLE") {
            Self::ShowCreateTable(syntax.table_name()?)
        } else if syntax.take_any(&["DESCRIBE TABLE", "DESC TABLE", "DESCRIBE", "DESC"]) {
            // DataFusion describes queries too.
            return Ok(syntax.table_name().ok().filter(|_| syntax.is_at_end()).map(Self::Describe));
        } else {
            return Ok(None);
        };
        syntax.end()?;
        Ok(Some(command))
    }
}

impl Statement<'_> {
    pub(super) async fn run(&self, command: Command) -> Answer {
        match command {
            Command::CreateCatalog { name, if_not_exists, options } => {
                self.create_catalog(name, if_not_exists, options).await
            }
            Command::UseCatalog(name) => self.use_catalog(&name),
            Command::Use(name) => self.use_database(&name).await,
            Command::SetQuoted(key, value) => self.set_quoted(&key, &value),
            Command::ShowCatalogs => self.show_catalogs(),
            Command::ShowDatabases(catalog) => self.show_databases(catalog).await,
            Command::ShowTables(database) => self.show_tables(database).await,
            Command::ShowCreateTable(name) => self.show_create_table(&name).await,
            Command::Describe(name) => self.describe(&name).await,
        }
    }
}
