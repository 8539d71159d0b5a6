//! The small pieces that our statements are made of, on top of `sqlparser`.

use std::collections::BTreeMap;

use datafusion::error::Result;
use datafusion::sql::sqlparser::ast::{Ident, ObjectName};
use datafusion::sql::sqlparser::dialect::Dialect;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::bail;

pub(super) struct Syntax<'a> {
    pub parser: Parser<'a>,
    normalizes: bool,
    /// In a declared schema, where a default that differs between engines would be taken for drift.
    pub needs_full_decimals: bool,
}

pub(super) fn is_word(token: &Token, word: &str) -> bool {
    matches!(token, Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
}

pub(super) fn normalize(name: &Ident, normalizes: bool) -> String {
    if normalizes && name.quote_style.is_none() { name.value.to_ascii_lowercase() } else { name.value.clone() }
}

impl<'a> Syntax<'a> {
    pub(super) fn new(dialect: &'a dyn Dialect, tokens: Vec<TokenWithSpan>, normalizes: bool) -> Self {
        Self { parser: Parser::new(dialect).with_tokens_with_locations(tokens), normalizes, needs_full_decimals: false }
    }

    pub(super) fn peek(&self) -> &Token {
        &self.parser.peek_token_ref().token
    }

    pub(super) fn sees(&self, words: &str) -> bool {
        words.split(' ').enumerate().all(|(ahead, word)| is_word(&self.parser.peek_nth_token_ref(ahead).token, word))
    }

    /// Consumes these space-separated words, if all of them come next.
    pub(super) fn take(&mut self, words: &str) -> bool {
        let found = self.sees(words);
        words.split(' ').filter(|_| found).for_each(|_| self.parser.advance_token());
        found
    }

    pub(super) fn take_any(&mut self, alternatives: &[&str]) -> bool {
        alternatives.iter().any(|words| self.take(words))
    }

    pub(super) fn take_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub(super) fn expect(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { self.expected(words) }
    }

    pub(super) fn expect_token(&mut self, token: &Token) -> Result<()> {
        if self.take_token(token) { Ok(()) } else { self.expected(&token.to_string()) }
    }

    pub(super) fn expected<T>(&self, what: &str) -> Result<T> {
        Ok(self.parser.expected(what, self.parser.peek_token())?)
    }

    pub(super) fn is_at_end(&self) -> bool {
        matches!(self.peek(), Token::EOF | Token::SemiColon)
    }

    pub(super) fn end(&mut self) -> Result<()> {
        while self.take_token(&Token::SemiColon) {}
        if self.is_at_end() { Ok(()) } else { self.expected("end of statement") }
    }

    pub(super) fn name(&mut self) -> Result<String> {
        Ok(normalize(&self.parser.parse_identifier()?, self.normalizes))
    }

    pub(super) fn dotted_name(&mut self) -> Result<Vec<String>> {
        self.separated(&Token::Period, Self::name)
    }

    pub(super) fn table_name(&mut self) -> Result<ObjectName> {
        Ok(self.parser.parse_object_name(false)?)
    }

    /// A string, a number or a word, as text.
    pub(super) fn text(&mut self) -> Result<String> {
        let sign = if self.take_token(&Token::Minus) { "-" } else { "" };
        let text = match self.peek() {
            Token::SingleQuotedString(text) | Token::DoubleQuotedString(text) | Token::Number(text, _) => {
                format!("{sign}{text}")
            }
            Token::Word(word) => format!("{sign}{}", word.value),
            _ => return self.expected("a string"),
        };
        self.parser.advance_token();
        Ok(text)
    }

    pub(super) fn separated<T>(
        &mut self,
        separator: &Token,
        mut item: impl FnMut(&mut Self) -> Result<T>,
    ) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_token(separator) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    pub(super) fn in_parentheses<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.expect_token(&Token::LParen)?;
        let items = if *self.peek() == Token::RParen { Vec::new() } else { self.separated(&Token::Comma, item)? };
        self.expect_token(&Token::RParen)?;
        Ok(items)
    }

    pub(super) fn option_key(&mut self) -> Result<String> {
        Ok(self.separated(&Token::Period, Self::text)?.join("."))
    }

    /// `('key' = 'value', ...)`
    pub(super) fn options(&mut self) -> Result<BTreeMap<String, String>> {
        let mut options = BTreeMap::new();
        self.in_parentheses(|syntax| {
            let key = syntax.option_key()?;
            syntax.take_token(&Token::Eq);
            if options.insert(key.clone(), syntax.text()?).is_some() {
                bail!(Invalid, "option '{key}' is given twice");
            }
            Ok(())
        })?;
        Ok(options)
    }
}
