//! The words with which the files beside this one declare their options.

pub(super) use crate::paimon::options::spec::AppliesTo::*;
pub(super) use crate::paimon::options::spec::OnChange::*;
pub(super) use crate::paimon::options::spec::OptionSpec;
use crate::paimon::options::spec::Support;

pub(super) const fn honoured(key: &'static str) -> OptionSpec {
    OptionSpec::new(key, Support::Honoured)
}

pub(super) const fn publication(key: &'static str) -> OptionSpec {
    OptionSpec::new(key, Support::Publication)
}

pub(super) const fn ignored(key: &'static str) -> OptionSpec {
    OptionSpec::new(key, Support::Ignored)
}

pub(super) const fn unwritable(key: &'static str, unless: &'static [&'static str]) -> OptionSpec {
    OptionSpec::new(key, Support::RefusedForWriting { unless })
}

pub(super) const fn unreadable(key: &'static str, unless: &'static [&'static str]) -> OptionSpec {
    OptionSpec::new(key, Support::RefusedForReading { unless })
}

/// Defines a static for each option, and `TOPIC`, which lists them.
macro_rules! options {
    ($($name:ident = $spec:expr;)+) => {
        $(pub(crate) static $name: OptionSpec = $spec;)+
        pub(super) static TOPIC: &[&OptionSpec] = &[$(&$name),+];
    };
}
pub(super) use options;
