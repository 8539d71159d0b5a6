//! Respells what Flink and Spark accept, and `sqlparser` does not, before a statement is parsed.

use datafusion::error::Result;
use datafusion::sql::sqlparser::tokenizer::{Token, TokenWithSpan, Whitespace};

use super::syntax::is_word;
use crate::error::bail;

/// Stands for the `*` of `UPDATE SET *`.
pub(super) const EVERY_COLUMN: &str = "__paimon_every_column";

/// Also drops white space and comments.
pub(super) fn respell(tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    let is_options_hint = |text: &str| {
        text.strip_prefix('+').is_some_and(|hint| hint.trim_start().to_ascii_uppercase().starts_with("OPTIONS"))
    };
    if tokens.iter().any(
        |token| matches!(&token.token, Token::Whitespace(Whitespace::MultiLineComment(text)) if is_options_hint(text)),
    ) {
        bail!(
            Unsupported,
            "Flink's /*+ OPTIONS(...) */ hint is not supported; for a past version write VERSION AS OF, and for anything else use ALTER TABLE ... SET"
        );
    }
    let mut output: Vec<TokenWithSpan> = Vec::with_capacity(tokens.len());
    let word = |text| Token::make_word(text, None);
    let (mut open_types, mut is_merge) = (0_usize, false);
    for token in tokens.into_iter().filter(|token| !matches!(token.token, Token::Whitespace(_))) {
        let follows =
            |words: &[&str]| output.last().is_some_and(|last| words.iter().any(|word| is_word(&last.token, word)));
        is_merge |= output.is_empty() && is_word(&token.token, "MERGE");
        let respelled = match &token.token {
            Token::Mul if is_merge && follows(&["SET"]) => vec![word(EVERY_COLUMN), Token::Eq, word("NULL")],
            Token::Mul if is_merge && follows(&["INSERT"]) => vec![word("ROW")],
            // A bare TIMESTAMP has six digits, but a literal keeps all that it is written with.
            Token::SingleQuotedString(text)
                if follows(&["TIMESTAMP", "TIMESTAMP_NTZ", "TIMESTAMP_LTZ"])
                    && (fraction_digits(text) > 6 || !follows(&["TIMESTAMP"])) =>
            {
                let (kind, precision) = (
                    output.pop().map_or(Token::EOF, |last| last.token),
                    if fraction_digits(text) > 6 { "9" } else { "6" },
                );
                let kind = if is_word(&kind, "TIMESTAMP_NTZ") { word("TIMESTAMP") } else { kind };
                vec![
                    word("CAST"),
                    Token::LParen,
                    token.token,
                    word("AS"),
                    kind,
                    Token::LParen,
                    Token::Number(precision.to_owned(), false),
                    Token::RParen,
                    Token::RParen,
                ]
            }
            // The two brackets that end `ARRAY<ARRAY<INT>>` are one token.
            Token::ShiftRight if open_types >= 2 => {
                open_types -= 2;
                vec![Token::Gt, Token::Gt]
            }
            other => {
                match other {
                    Token::Lt if follows(&["ARRAY", "MAP", "MULTISET", "ROW", "STRUCT"]) => open_types += 1,
                    Token::Gt => open_types = open_types.saturating_sub(1),
                    _ => {}
                }
                output.push(token);
                continue;
            }
        };
        output.extend(respelled.into_iter().map(|respelled| TokenWithSpan::new(respelled, token.span)));
    }
    columns_before_partition(&mut output);
    Ok(output)
}

/// Flink and Spark write `INSERT INTO t PARTITION (p = 1) (a, b)`, and the parser takes the columns first.
fn columns_before_partition(tokens: &mut [TokenWithSpan]) -> Option<()> {
    let first_bracket = tokens.iter().position(|token| token.token == Token::LParen)?;
    let start = first_bracket.checked_sub(1).filter(|start| is_word(&tokens[*start].token, "PARTITION"))?;
    let mut depth = 0;
    let mut closes = |token: &TokenWithSpan| {
        depth += i32::from(token.token == Token::LParen) - i32::from(token.token == Token::RParen);
        depth == 0
    };
    let middle = first_bracket + tokens[first_bracket..].iter().position(&mut closes)? + 1;
    let end = middle + tokens[middle..].iter().position(&mut closes)? + 1;
    // Names with commas between them, as no query has.
    let is_list = tokens[middle..end].chunks(2).all(|pair| {
        matches!(
            pair,
            [TokenWithSpan { token: Token::LParen | Token::Comma, .. }, TokenWithSpan { token: Token::Word(_), .. }]
        ) || matches!(pair, [TokenWithSpan { token: Token::RParen, .. }])
    });
    (is_list && is_word(&tokens[0].token, "INSERT")).then(|| tokens[start..end].rotate_left(middle - start))
}

fn fraction_digits(timestamp: &str) -> usize {
    timestamp.split_once('.').map_or(0, |(_, fraction)| fraction.chars().take_while(char::is_ascii_digit).count())
}
