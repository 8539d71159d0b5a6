//! Parses what follows a table's name in `CREATE TABLE` and `ALTER TABLE`, into the definitions and alterations that
//! `write::ddl` applies. `command` calls it.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::bail;
use crate::sql::parser::PaimonParser;
use crate::write::ddl::{Alteration, Definition, Position};

pub(crate) struct NewTable {
    pub definition: Definition,
    pub query: Option<Box<Query>>,
}

pub(crate) enum AlterAction {
    RenameTo(ObjectName),
    DropPartition(Vec<(String, Option<Expr>)>),
    Alter(Vec<Alteration>),
}

impl PaimonParser<'_> {
    pub(in crate::sql) fn new_table(&mut self) -> Result<NewTable> {
        let mut definition = Definition::default();
        if *self.peek() == Token::LParen {
            self.in_parentheses(|parser| parser.table_element(&mut definition))?;
        }
        loop {
            if self.consume("COMMENT") {
                definition.comment = Some(self.text()?);
            } else if self.consume_any(&["PARTITIONED BY", "PARTITION BY"]) {
                definition.partition_keys = self.in_parentheses(|parser| {
                    let name = parser.name()?;
                    match parser.peek() {
                        Token::LParen => bail!(
                            Unsupported,
                            "Paimon partitions by plain columns, not by {name}(...); add a column that holds that value"
                        ),
                        Token::Word(_) => definition.fields.push(parser.column(name.clone())?),
                        _ => {}
                    }
                    Ok(name)
                })?;
            } else if self.consume_any(&["WITH", "TBLPROPERTIES", "OPTIONS"]) {
                definition.options.extend(self.options()?);
            } else if self.consume("USING") {
                self.expect("PAIMON")?;
            } else {
                break;
            }
        }
        let query = if self.consume("AS") { Some(self.inner.parse_query()?) } else { None };
        self.expect_end()?;
        Ok(NewTable { definition, query })
    }

    /// Parses a column or a primary key, and adds it to the definition.
    fn table_element(&mut self, definition: &mut Definition) -> Result<()> {
        if self.consume("CONSTRAINT") {
            self.name()?;
        }
        let key = if self.consume("PRIMARY KEY") {
            self.in_parentheses(Self::name)?
        } else {
            let name = self.name()?;
            definition.fields.push(self.column(name.clone())?);
            if !self.consume("PRIMARY KEY") {
                return Ok(());
            }
            vec![name]
        };
        self.consume("NOT ENFORCED");
        if !definition.primary_keys.is_empty() {
            bail!(Invalid, "a table has one primary key; for several columns write PRIMARY KEY (a, b)");
        }
        definition.primary_keys = key;
        Ok(())
    }

    pub(in crate::sql) fn alter_action(&mut self) -> Result<AlterAction> {
        let action = if self.consume("RENAME TO") {
            AlterAction::RenameTo(self.table_name()?)
        } else if self.consume_any(&["DROP PARTITION", "DROP IF EXISTS PARTITION"]) {
            AlterAction::DropPartition(self.partition_values()?)
        } else {
            let mut alterations = self.alterations()?;
            while self.consume_token(&Token::Comma) {
                alterations.extend(self.alterations()?);
            }
            AlterAction::Alter(alterations)
        };
        self.expect_end()?;
        Ok(action)
    }

    /// Parses `(a = 1, b)`.
    pub(in crate::sql) fn partition_values(&mut self) -> Result<Vec<(String, Option<Expr>)>> {
        let values = self.in_parentheses(|parser| {
            let name = parser.name()?;
            let value = if parser.consume_token(&Token::Eq) { Some(parser.inner.parse_expr()?) } else { None };
            Ok((name, value))
        })?;
        // No values would match every partition.
        if values.is_empty() {
            bail!(Invalid, "PARTITION () names no partition; give column = value, or TRUNCATE the whole table");
        }
        Ok(values)
    }

    fn alterations(&mut self) -> Result<Vec<Alteration>> {
        if self.consume_any(&["ADD COLUMNS", "ADD COLUMN", "ADD"]) {
            let if_absent = self.consume("IF NOT EXISTS");
            self.one_or_more(|parser| {
                let mut parent = parser.dotted_name()?;
                let field = parser.column(parent.pop().unwrap_or_default())?;
                Ok(Alteration::Add { parent, field, position: parser.position()?, if_absent })
            })
        } else if self.consume_any(&["DROP COLUMNS", "DROP COLUMN", "DROP"]) {
            let if_exists = self.consume("IF EXISTS");
            self.one_or_more(|parser| Ok(Alteration::Drop { column: parser.dotted_name()?, if_exists }))
        } else if self.consume_any(&["RENAME COLUMN", "RENAME"]) {
            let column = self.dotted_name()?;
            self.expect("TO")?;
            Ok(vec![Alteration::Rename(column, self.name()?)])
        } else if self.consume_any(&["MODIFY COLUMN", "MODIFY"]) {
            Ok(self.one_or_more(Self::modify_column)?.concat())
        } else if self.consume_any(&["ALTER COLUMN", "ALTER"]) {
            self.alter_column().map(|change| vec![change])
        } else if self.consume_any(&["SET TBLPROPERTIES", "SET"]) {
            Ok(vec![Alteration::SetOptions(self.options()?)])
        } else if self.consume_any(&["RESET", "UNSET TBLPROPERTIES IF EXISTS", "UNSET TBLPROPERTIES"]) {
            Ok(vec![Alteration::ResetOptions(self.in_parentheses(Self::option_key)?)])
        } else {
            self.expected("ADD, DROP, RENAME, MODIFY, ALTER COLUMN, SET or RESET")
        }
    }

    /// Parses one item, or a list of them in parentheses.
    fn one_or_more<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if *self.peek() == Token::LParen { self.in_parentheses(item) } else { Ok(vec![item(self)?]) }
    }

    fn position(&mut self) -> Result<Option<Position>> {
        if self.consume("FIRST") {
            Ok(Some(Position::First))
        } else if self.consume("AFTER") {
            Ok(Some(Position::After(self.name()?)))
        } else {
            Ok(None)
        }
    }

    /// Parses what follows Flink's `MODIFY`, which restates a whole column.
    fn modify_column(&mut self) -> Result<Vec<Alteration>> {
        let column = self.dotted_name()?;
        let field = self.column(column.join("."))?;
        if field.default_value.is_some() {
            bail!(Unsupported, "a column's default value cannot be changed");
        }
        let mut changes = vec![Alteration::UpdateType(column.clone(), field.data_type)];
        changes.extend(field.description.map(|comment| Alteration::UpdateComment(column.clone(), comment)));
        changes.extend(self.position()?.map(|position| Alteration::Move(column, position)));
        Ok(changes)
    }

    /// Parses what follows Spark's `ALTER COLUMN`, which changes one property.
    fn alter_column(&mut self) -> Result<Alteration> {
        let column = self.dotted_name()?;
        if self.consume_any(&["TYPE", "SET DATA TYPE"]) {
            Ok(Alteration::UpdateType(column, self.data_type()?))
        } else if self.consume("COMMENT") {
            Ok(Alteration::UpdateComment(column, self.text()?))
        } else if self.consume("DROP NOT NULL") {
            Ok(Alteration::AllowNull(column))
        } else if let Some(position) = self.position()? {
            Ok(Alteration::Move(column, position))
        } else {
            self.expected("TYPE, COMMENT, DROP NOT NULL, FIRST or AFTER")
        }
    }
}
