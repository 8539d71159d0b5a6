//! The type for a new column whose input declares none: the narrowest of a few that holds every value seen.

use serde_json::value::RawValue;

use super::numbers::{self, Decimal};
use super::{Converter, Notation, is_null_word, times, unquote};
use crate::ingest::formats::Members;
use crate::paimon::types::{Field, Kind};

const MOST_DEPTH: usize = 20;

#[derive(Debug, Clone, Default)]
pub(in crate::ingest) enum Guess {
    #[default]
    Nothing,
    Boolean,
    Number {
        whole_digits: i32,
        scale: i32,
        is_bigint: bool,
        is_double: bool,
    },
    Moment {
        has_time: bool,
        has_offset: bool,
        has_nanos: bool,
    },
    Text,
    /// Text that would be a number elsewhere, such as 007, so that numbers beside it are no surprise.
    Code,
    /// Text, because its values have different types.
    Mixed,
    Array(Box<Guess>),
    Row(Vec<(String, Guess)>),
}

impl Guess {
    pub(in crate::ingest) fn is_number_or_date(text: &str) -> bool {
        Decimal::parse(text).is_ok() || times::parse_instant(text, None).is_ok()
    }

    /// A JSON string is text, unless `may_be_moment` says that a date is expected there.
    pub(in crate::ingest) fn see(&mut self, cell: &str, converter: Converter, may_be_moment: bool) {
        let seen = match converter.notation {
            _ if matches!(self, Self::Mixed) => return,
            Notation::Json if may_be_moment && cell.starts_with('"') => {
                Self::of_moment(&unquote(cell).unwrap_or_default(), converter)
            }
            Notation::Json => Self::of_json(cell, converter, 0),
            Notation::Text { .. } => Self::of_text(cell.trim(), converter),
        };
        self.merge(seen);
    }

    fn of_json(json: &str, converter: Converter, depth: usize) -> Self {
        match json.as_bytes().first() {
            Some(b'n') => Self::Nothing,
            Some(b't' | b'f') => Self::Boolean,
            Some(b'[') if depth < MOST_DEPTH => {
                let (items, mut element) =
                    (serde_json::from_str::<Vec<&RawValue>>(json).unwrap_or_default(), Self::Nothing);
                items.iter().for_each(|item| element.merge(Self::of_json(item.get(), converter, depth + 1)));
                Self::Array(Box::new(element))
            }
            Some(b'{') if depth < MOST_DEPTH => {
                let mut row = Self::Row(Vec::new());
                for (name, item) in serde_json::from_str::<Members>(json).map(|members| members.0).unwrap_or_default() {
                    row.merge(Self::Row(vec![(
                        converter.options.spelled(&name.0),
                        Self::of_json(item.get(), converter, depth + 1),
                    )]));
                }
                row
            }
            _ => Self::of_number(json, json.contains(['.', 'e', 'E'])).unwrap_or(Self::Text),
        }
    }

    fn of_text(text: &str, converter: Converter) -> Self {
        let unsigned = text.strip_prefix('-').unwrap_or(text).as_bytes();
        // Codes, telephone numbers and addresses look like numbers, and would not survive as one.
        let is_code = matches!(unsigned, [b'0', b'0'..=b'9', ..] | [b'+', ..])
            || (converter.options.decimal_mark.is_none()
                && (text.contains(' ') || (text.matches('.').count() > 1 && !text.contains(','))));
        let number = match numbers::ungrouped(text, converter.notation, converter.options.decimal_mark) {
            _ if is_code => None,
            Ok(plain) if plain == text => Self::of_number(text, text.contains(['.', 'e', 'E'])),
            Ok(plain) => Self::of_number(
                &plain,
                text.rsplit(['.', ',']).next().is_some_and(|last| last != text && plain.ends_with(&format!(".{last}"))),
            ),
            // As a number it gets a message, where as text it would pass unnoticed.
            Err(cause) => Self::of_number("0", true).filter(|_| cause == numbers::AMBIGUOUS),
        };
        match text {
            _ if is_null_word(text) => Self::Nothing,
            _ if text.eq_ignore_ascii_case("true") || text.eq_ignore_ascii_case("false") => Self::Boolean,
            _ if is_code && unsigned.iter().all(u8::is_ascii_digit) => Self::Code,
            "NaN" | "inf" | "-inf" | "Infinity" | "-Infinity" => {
                Self::Number { whole_digits: i32::MAX, scale: 0, is_bigint: false, is_double: true }
            }
            _ => number.unwrap_or_else(|| Self::of_moment(text, converter)),
        }
    }

    fn of_number(text: &str, has_fraction: bool) -> Option<Self> {
        let (whole_digits, scale) = Decimal::parse(text).ok()?.size();
        let fits = |kind| numbers::to_value(text, &kind).is_ok();
        Some(Self::Number {
            whole_digits,
            scale,
            is_bigint: !has_fraction && fits(Kind::BigInt),
            is_double: fits(Kind::Double),
        })
    }

    fn of_moment(text: &str, converter: Converter) -> Self {
        match times::parse_instant(text, converter.options.date_order) {
            Ok(instant) => Self::Moment {
                has_time: instant.has_time,
                has_offset: instant.offset.is_some(),
                has_nanos: instant.local % 1000 != 0,
            },
            Err(cause) if cause == times::NO_DATE => Self::Text,
            Err(_) => Self::Moment { has_time: text.contains(':'), has_offset: false, has_nanos: false },
        }
    }

    pub(in crate::ingest) fn merge(&mut self, other: Self) {
        match (&mut *self, other) {
            (_, Self::Nothing) | (Self::Boolean, Self::Boolean) | (Self::Text, Self::Text | Self::Code) => {}
            (Self::Code, Self::Code | Self::Text | Self::Number { .. }) | (Self::Number { .. }, Self::Code) => {
                *self = Self::Code
            }
            (Self::Nothing, other) => *self = other,
            (
                Self::Number { whole_digits, scale, is_bigint, is_double },
                Self::Number { whole_digits: whole, scale: fraction, is_bigint: bigint, is_double: double },
            ) => {
                (*whole_digits, *scale, *is_bigint, *is_double) =
                    (whole.max(*whole_digits), fraction.max(*scale), *is_bigint && bigint, *is_double && double)
            }
            (
                Self::Moment { has_time, has_offset, has_nanos },
                Self::Moment { has_time: time, has_offset: offset, has_nanos: nanos },
            ) => (*has_time, *has_offset, *has_nanos) = (*has_time || time, *has_offset || offset, *has_nanos || nanos),
            (Self::Array(element), Self::Array(other)) => element.merge(*other),
            (Self::Row(fields), Self::Row(others)) => {
                for (name, other) in others {
                    match fields.iter_mut().find(|(known, _)| *known == name) {
                        Some((_, field)) => field.merge(other),
                        None => fields.push((name, other)),
                    }
                }
            }
            _ => *self = Self::Mixed,
        }
    }

    pub(in crate::ingest) fn kind(&self) -> Kind {
        match self {
            Self::Boolean => Kind::Boolean,
            Self::Number { is_bigint: true, .. } => Kind::BigInt,
            Self::Number { is_double: true, .. } => Kind::Double,
            Self::Number { whole_digits, scale, .. } if whole_digits.saturating_add(*scale) <= 38 => {
                Kind::Decimal { precision: 38, scale: *scale as u8 }
            }
            Self::Moment { has_time: false, .. } => Kind::Date,
            Self::Moment { has_offset: false, has_nanos, .. } => Kind::Timestamp(if *has_nanos { 9 } else { 6 }),
            Self::Moment { has_nanos, .. } => Kind::TimestampLtz(if *has_nanos { 9 } else { 6 }),
            Self::Array(element) => Kind::Array(Box::new(element.kind().nullable())),
            Self::Row(fields) if !fields.is_empty() => {
                Kind::Row(fields.iter().map(|(name, field)| Field::new(0, name, field.kind().nullable())).collect())
            }
            _ => Kind::STRING,
        }
    }
}
