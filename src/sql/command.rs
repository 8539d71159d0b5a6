//! Recognizes our statements, and sends each to its handler.

use std::collections::BTreeMap;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Statement as Tree};
use datafusion::sql::sqlparser::tokenizer::Token;

use super::ddl::{AlterAction, NewTable};
use super::statement::{Answer, Statement};
use super::syntax::Syntax;
use crate::error::error;
use crate::tasks::on_heap;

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
    CreateDatabase {
        name: Vec<String>,
        if_absent: bool,
    },
    DropDatabase {
        name: Vec<String>,
        if_exists: bool,
        cascades: bool,
    },
    CreateTable {
        name: ObjectName,
        if_absent: bool,
        table: Box<Result<NewTable>>,
    },
    DropTable {
        name: ObjectName,
        if_exists: bool,
    },
    AlterTable {
        name: ObjectName,
        if_exists: bool,
        action: AlterAction,
    },
    Truncate {
        name: ObjectName,
        partition: Vec<(String, Option<Expr>)>,
    },
    ChangeRows(Box<Tree>),
    Call {
        name: Vec<String>,
        arguments: Vec<(Option<String>, Expr)>,
    },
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
        } else if syntax.take("EXPLAIN") {
            // DataFusion's refusal would quote the statement, with any secret in it.
            while syntax.take_any(&["ANALYZE", "VERBOSE"]) || (syntax.take("FORMAT") && syntax.text().is_ok()) {}
            let has_options = syntax.take("CREATE TABLE")
                && syntax.table_name().is_ok()
                && syntax.new_table().is_ok_and(|table| !table.definition.options.is_empty());
            if has_options || syntax.take_any(&["ALTER", "CALL", "CREATE CATALOG"]) {
                return Err(error!(
                    Unsupported,
                    "this statement has no plan to explain; run it, or explain its query alone"
                )
                .into());
            }
            return Ok(None);
        } else {
            return Self::parse_change(syntax);
        };
        syntax.end().map(|()| Some(command))
    }

    fn parse_change(syntax: &mut Syntax) -> Result<Option<Self>> {
        let replaces = syntax.sees("CREATE OR REPLACE TABLE");
        let command = if syntax.take_any(&["CREATE DATABASE", "CREATE SCHEMA"]) {
            Self::CreateDatabase { if_absent: syntax.take("IF NOT EXISTS"), name: syntax.dotted_name()? }
        } else if syntax.take_any(&["DROP DATABASE", "DROP SCHEMA"]) {
            Self::DropDatabase {
                if_exists: syntax.take("IF EXISTS"),
                name: syntax.dotted_name()?,
                cascades: !syntax.take("RESTRICT") && syntax.take("CASCADE"),
            }
        } else if syntax.take_any(&["CREATE TABLE", "CREATE OR REPLACE TABLE"]) {
            let (if_absent, name) = (syntax.take("IF NOT EXISTS"), syntax.table_name()?);
            let refusal = || {
                error!(
                    Unsupported,
                    "CREATE OR REPLACE TABLE is not supported, because it cannot be atomic; use INSERT OVERWRITE, or DROP TABLE first"
                )
            };
            return Ok(Some(Self::CreateTable {
                name,
                if_absent,
                table: Box::new(if replaces { Err(refusal().into()) } else { syntax.new_table() }),
            }));
        } else if syntax.take("DROP TABLE") {
            let command = Self::DropTable { if_exists: syntax.take("IF EXISTS"), name: syntax.table_name()? };
            syntax.take("PURGE");
            command
        } else if syntax.take("ALTER TABLE") {
            Self::AlterTable {
                if_exists: syntax.take("IF EXISTS"),
                name: syntax.table_name()?,
                action: syntax.alter_action()?,
            }
        } else if syntax.take_any(&["TRUNCATE TABLE", "TRUNCATE"]) {
            Self::Truncate {
                name: syntax.table_name()?,
                partition: if syntax.take("PARTITION") { syntax.partition_values()? } else { Vec::new() },
            }
        } else if ["INSERT", "UPDATE", "DELETE", "MERGE"].iter().any(|verb| syntax.sees(verb)) {
            Self::ChangeRows(Box::new(syntax.parser.parse_statement()?))
        } else if syntax.take("CALL") {
            Self::Call { name: syntax.dotted_name()?, arguments: syntax.in_parentheses(argument)? }
        } else {
            return Ok(None);
        };
        syntax.end().map(|()| Some(command))
    }
}

/// `value` or `name => value`.
fn argument(syntax: &mut Syntax) -> Result<(Option<String>, Expr)> {
    let is_named = syntax.parser.peek_nth_token_ref(1).token == Token::RArrow;
    let name = is_named.then(|| syntax.name()).transpose()?;
    syntax.take_token(&Token::RArrow);
    Ok((name.map(|name| name.to_ascii_lowercase()), syntax.parser.parse_expr()?))
}

impl Statement<'_> {
    pub(super) async fn run(&self, command: Command) -> Answer {
        match command {
            Command::CreateCatalog { name, if_not_exists, options } => {
                on_heap(|| self.create_catalog(name, if_not_exists, options)).await
            }
            Command::UseCatalog(name) => self.use_catalog(&name),
            Command::Use(name) => on_heap(|| self.use_database(&name)).await,
            Command::SetQuoted(key, value) => self.set_quoted(&key, &value),
            Command::ShowCatalogs => self.show_catalogs(),
            Command::ShowDatabases(catalog) => on_heap(|| self.show_databases(catalog)).await,
            Command::ShowTables(database) => on_heap(|| self.show_tables(database)).await,
            Command::ShowCreateTable(name) => on_heap(|| self.show_create_table(&name)).await,
            Command::Describe(name) => on_heap(|| self.describe(&name)).await,
            Command::CreateDatabase { name, if_absent } => on_heap(|| self.create_database(&name, if_absent)).await,
            Command::DropDatabase { name, if_exists, cascades } => {
                on_heap(|| self.drop_database(&name, if_exists, cascades)).await
            }
            Command::CreateTable { name, if_absent, table } => {
                on_heap(|| self.create_table(&name, if_absent, *table)).await
            }
            Command::DropTable { name, if_exists } => on_heap(|| self.drop_table(&name, if_exists)).await,
            Command::AlterTable { name, if_exists, action } => {
                on_heap(|| self.alter_table(&name, if_exists, action)).await
            }
            Command::Truncate { name, partition } => match self.table_to_change(&self.resolve(&name)?).await? {
                Some(table) => on_heap(|| self.truncate(&table, partition)).await,
                None => Ok(None),
            },
            Command::ChangeRows(tree) => on_heap(|| self.change_rows(&tree)).await,
            Command::Call { name, arguments } => on_heap(|| self.call(&name, arguments)).await,
        }
    }
}
