//! Parses an option's text into a boolean, a number, a duration or a size, for `Options`.

use std::time::Duration;

pub(crate) trait OptionValue: Sized {
    /// Ends the sentence "the option must be".
    const EXPECTED: &str;

    /// The text is trimmed and in lower case.
    fn parse(text: &str) -> Option<Self>;
}

impl OptionValue for bool {
    const EXPECTED: &str = "true or false";

    fn parse(text: &str) -> Option<Self> {
        text.parse().ok()
    }
}

macro_rules! numbers {
    ($($number:ty),+) => {$(
        impl OptionValue for $number {
            const EXPECTED: &str = "a number in range";

            fn parse(text: &str) -> Option<Self> {
                text.parse().ok()
            }
        }
    )+};
}

numbers!(u16, u32, u64, usize, i32, i64, f64);

impl OptionValue for Duration {
    const EXPECTED: &str = "a duration such as '30 min'";

    fn parse(text: &str) -> Option<Self> {
        parse_duration(text)
    }
}

/// A number of bytes, written with a unit.
pub(crate) struct ByteSize(pub usize);

impl OptionValue for ByteSize {
    const EXPECTED: &str = "a size such as '128 mb'";

    fn parse(text: &str) -> Option<Self> {
        parse_bytes(text).map(Self)
    }
}

fn split_unit(text: &str) -> Option<(u64, &str)> {
    let (number, unit) = text.split_at(text.find(|c: char| !c.is_ascii_digit()).unwrap_or(text.len()));
    Some((number.parse().ok()?, unit.trim()))
}

fn parse_bytes(text: &str) -> Option<usize> {
    let (number, unit) = split_unit(text)?;
    let shift = match unit {
        "" | "b" | "bytes" => 0,
        "k" | "kb" | "kibibytes" => 10,
        "m" | "mb" | "mebibytes" => 20,
        "g" | "gb" | "gibibytes" => 30,
        "t" | "tb" | "tebibytes" => 40,
        _ => return None,
    };
    number.checked_mul(1 << shift)?.try_into().ok()
}

/// A bare number is milliseconds, as in Java.
pub(crate) fn parse_duration(text: &str) -> Option<Duration> {
    match split_unit(text)? {
        (millis, "" | "milli" | "millisecond" | "milliseconds") => Some(Duration::from_millis(millis)),
        _ => humantime::parse_duration(text).ok(),
    }
}
