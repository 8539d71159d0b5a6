//! What follows a table's name in `CREATE TABLE` and `ALTER TABLE`.

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Expr, ObjectName, Query};
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::bail;
use crate::sql::syntax::Syntax;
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

impl Syntax<'_> {
    pub(in crate::sql) fn new_table(&mut self) -> Result<NewTable> {
        let mut definition = Definition::default();
        if *self.peek() == Token::LParen {
            self.in_parentheses(|syntax| syntax.table_element(&mut definition))?;
        }
        loop {
            if self.take("COMMENT") {
                definition.comment = Some(self.text()?);
            } else if self.take_any(&["PARTITIONED BY", "PARTITION BY"]) {
                definition.partition_keys = self.in_parentheses(|syntax| {
                    let name = syntax.name()?;
                    match syntax.peek() {
                        Token::LParen => bail!(
                            Unsupported,
                            "Paimon partitions by plain columns, not by {name}(...); add a column that holds that value"
                        ),
                        Token::Word(_) => definition.fields.push(syntax.column(name.clone())?),
                        _ => {}
                    }
                    Ok(name)
                })?;
            } else if self.take_any(&["WITH", "TBLPROPERTIES", "OPTIONS"]) {
                definition.options.extend(self.options()?);
            } else if self.take("USING") {
                self.expect("PAIMON")?;
            } else {
                break;
            }
        }
        let query = self.take("AS").then(|| self.parser.parse_query()).transpose()?;
        self.end().map(|()| NewTable { definition, query })
    }

    fn table_element(&mut self, definition: &mut Definition) -> Result<()> {
        if self.take("CONSTRAINT") {
            self.name()?;
        }
        let key = if self.take("PRIMARY KEY") {
            self.in_parentheses(Self::name)?
        } else {
            let name = self.name()?;
            definition.fields.push(self.column(name.clone())?);
            if !self.take("PRIMARY KEY") {
                return Ok(());
            }
            vec![name]
        };
        self.take("NOT ENFORCED");
        if !std::mem::replace(&mut definition.primary_keys, key).is_empty() {
            bail!(Invalid, "a table has one primary key; for several columns write PRIMARY KEY (a, b)");
        }
        Ok(())
    }

    pub(in crate::sql) fn alter_action(&mut self) -> Result<AlterAction> {
        let action = if self.take("RENAME TO") {
            AlterAction::RenameTo(self.table_name()?)
        } else if self.take_any(&["DROP PARTITION", "DROP IF EXISTS PARTITION"]) {
            AlterAction::DropPartition(self.partition_values()?)
        } else {
            let mut alterations = self.alterations()?;
            while self.take_token(&Token::Comma) {
                alterations.extend(self.alterations()?);
            }
            AlterAction::Alter(alterations)
        };
        self.end().map(|()| action)
    }

    /// `(a = 1, b)`
    pub(in crate::sql) fn partition_values(&mut self) -> Result<Vec<(String, Option<Expr>)>> {
        let values = self.in_parentheses(|syntax| {
            Ok((syntax.name()?, syntax.take_token(&Token::Eq).then(|| syntax.parser.parse_expr()).transpose()?))
        })?;
        // No values would match every partition.
        if values.is_empty() {
            bail!(Invalid, "PARTITION () names no partition; give column = value, or TRUNCATE the whole table");
        }
        Ok(values)
    }

    fn alterations(&mut self) -> Result<Vec<Alteration>> {
        if self.take_any(&["ADD COLUMNS", "ADD COLUMN", "ADD"]) {
            let if_absent = self.take("IF NOT EXISTS");
            self.one_or_more(|syntax| {
                let mut parent = syntax.dotted_name()?;
                let field = syntax.column(parent.pop().unwrap_or_default())?;
                Ok(Alteration::Add { parent, field, position: syntax.position()?, if_absent })
            })
        } else if self.take_any(&["DROP COLUMNS", "DROP COLUMN", "DROP"]) {
            let if_exists = self.take("IF EXISTS");
            self.one_or_more(|syntax| Ok(Alteration::Drop { column: syntax.dotted_name()?, if_exists }))
        } else if self.take_any(&["RENAME COLUMN", "RENAME"]) {
            let column = self.dotted_name()?;
            self.expect("TO")?;
            Ok(vec![Alteration::Rename(column, self.name()?)])
        } else if self.take_any(&["MODIFY COLUMN", "MODIFY"]) {
            Ok(self.one_or_more(Self::modification)?.concat())
        } else if self.take_any(&["ALTER COLUMN", "ALTER"]) {
            self.column_change().map(|change| vec![change])
        } else if self.take_any(&["SET TBLPROPERTIES", "SET"]) {
            Ok(vec![Alteration::SetOptions(self.options()?)])
        } else if self.take_any(&["RESET", "UNSET TBLPROPERTIES IF EXISTS", "UNSET TBLPROPERTIES"]) {
            Ok(vec![Alteration::ResetOptions(self.in_parentheses(Self::option_key)?)])
        } else {
            self.expected("ADD, DROP, RENAME, MODIFY, ALTER COLUMN, SET or RESET")
        }
    }

    fn one_or_more<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        if *self.peek() == Token::LParen { self.in_parentheses(item) } else { Ok(vec![item(self)?]) }
    }

    fn position(&mut self) -> Result<Option<Position>> {
        if self.take("FIRST") {
            Ok(Some(Position::First))
        } else {
            self.take("AFTER").then(|| self.name().map(Position::After)).transpose()
        }
    }

    fn modification(&mut self) -> Result<Vec<Alteration>> {
        let column = self.dotted_name()?;
        let field = self.column(column.join("."))?;
        if field.default_value.is_some() {
            bail!(Unsupported, "a column's default value cannot be changed");
        }
        let mut changes = vec![Alteration::Retype(column.clone(), field.data_type)];
        changes.extend(field.description.map(|comment| Alteration::Describe(column.clone(), comment)));
        changes.extend(self.position()?.map(|position| Alteration::Move(column, position)));
        Ok(changes)
    }

    fn column_change(&mut self) -> Result<Alteration> {
        let column = self.dotted_name()?;
        if self.take_any(&["TYPE", "SET DATA TYPE"]) {
            Ok(Alteration::Retype(column, self.data_type()?))
        } else if self.take("COMMENT") {
            Ok(Alteration::Describe(column, self.text()?))
        } else if self.take("DROP NOT NULL") {
            Ok(Alteration::AllowNull(column))
        } else {
            self.position()?.map_or_else(
                || self.expected("TYPE, COMMENT, DROP NOT NULL, FIRST or AFTER"),
                |position| Ok(Alteration::Move(column, position)),
            )
        }
    }
}
