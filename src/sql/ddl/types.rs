//! Types and column definitions, in Flink's and Spark's spellings.

use datafusion::error::Result;
use datafusion::sql::sqlparser::tokenizer::Token;

use crate::error::bail;
use crate::paimon::type_grammar;
use crate::paimon::types::{Field, Kind, Type, quote};
use crate::sql::syntax::Syntax;

/// Schema files are JSON, whose parsers give up not far beyond this.
const MAX_DEPTH: usize = 30;
const NAME_TAILS: [&str; 5] = ["WITH LOCAL TIME ZONE", "WITHOUT TIME ZONE", "WITH TIME ZONE", "PRECISION", "VARYING"];

impl Syntax<'_> {
    pub(super) fn data_type(&mut self) -> Result<Type> {
        self.type_at(0)
    }

    /// What follows a column's name: its type, default value and comment. The id is left at zero.
    pub(super) fn column(&mut self, name: String) -> Result<Field> {
        self.field_at(name, 0)
    }

    fn field_at(&mut self, name: String, depth: usize) -> Result<Field> {
        self.take_token(&Token::Colon);
        let data_type = self.type_at(depth).map_err(|error| match crate::Error::find_in(&error) {
            Some(ours) => ours.clone().context(format_args!("column \"{name}\"")).into(),
            None => error,
        })?;
        let mut field = Field::new(0, name, data_type);
        loop {
            if self.take("COMMENT") || matches!(self.peek(), Token::SingleQuotedString(_)) {
                field.description = Some(self.text()?);
            } else if self.take("NOT NULL") {
                field.data_type.nullable = false;
            } else if depth == 0 && self.take("DEFAULT") {
                let is_text = matches!(self.peek(), Token::SingleQuotedString(_));
                field.default_value = Some(self.text().map(|value| if is_text { quote('\'', &value) } else { value })?);
            } else {
                return Ok(field);
            }
        }
    }

    fn type_at(&mut self, depth: usize) -> Result<Type> {
        if depth > MAX_DEPTH {
            bail!(Invalid, "types nest more than {MAX_DEPTH} deep");
        }
        let part = |syntax: &mut Self| syntax.type_at(depth + 1).map(Box::new);
        let mut kind = if self.take("ARRAY") {
            self.in_brackets(|syntax| part(syntax).map(Kind::Array))?
        } else if self.take("MULTISET") {
            self.in_brackets(|syntax| part(syntax).map(Kind::Multiset))?
        } else if self.take("MAP") {
            self.in_brackets(|syntax| {
                let key = part(syntax)?;
                syntax.expect_token(&Token::Comma)?;
                Ok(Kind::Map(key, part(syntax)?))
            })?
        } else if self.take_any(&["ROW", "STRUCT"]) {
            let field = |syntax: &mut Self| syntax.name().and_then(|name| syntax.field_at(name, depth + 1));
            self.in_brackets(|syntax| syntax.separated(&Token::Comma, field).map(Kind::Row))?
        } else {
            self.atomic_type()?
        };
        if self.take("ARRAY") || (self.take_token(&Token::LBracket) && self.expect_token(&Token::RBracket).is_ok()) {
            kind = Kind::Array(Box::new(kind.nullable()));
        }
        let nullable = !self.take("NOT NULL");
        self.take("NULL");
        Ok(Type { kind, nullable })
    }

    fn in_brackets(&mut self, inside: impl FnOnce(&mut Self) -> Result<Kind>) -> Result<Kind> {
        let close = if self.take_token(&Token::LParen) {
            Token::RParen
        } else {
            self.expect_token(&Token::Lt).map(|()| Token::Gt)?
        };
        let kind = inside(self)?;
        self.expect_token(&close).map(|()| kind)
    }

    fn atomic_type(&mut self) -> Result<Kind> {
        if !matches!(self.peek(), Token::Word(_)) {
            return self.expected("a type");
        }
        let mut name = self.text()?;
        let mut take_tail = |syntax: &mut Self| {
            name.extend(NAME_TAILS.iter().find(|tail| syntax.take(tail)).map(|tail| format!(" {tail}")))
        };
        take_tail(self);
        // A coordinate system such as EPSG:3857 is several tokens.
        let parameter = |syntax: &mut Self| {
            let mut text = String::new();
            while !matches!(syntax.peek(), Token::Comma | Token::RParen | Token::EOF) {
                match syntax.parser.next_token().token {
                    Token::SingleQuotedString(quoted) => text.push_str(&quoted),
                    other => text.push_str(&other.to_string()),
                }
            }
            Ok(text)
        };
        let parameters = if *self.peek() == Token::LParen { self.in_parentheses(parameter)? } else { Vec::new() };
        take_tail(self);
        match type_grammar::atomic(&name, &parameters)? {
            Kind::Decimal { .. } if self.needs_full_decimals && parameters.len() < 2 => {
                bail!(Invalid, "a declared decimal has both its numbers, as in DECIMAL(10, 2)")
            }
            kind => Ok(kind),
        }
    }
}
