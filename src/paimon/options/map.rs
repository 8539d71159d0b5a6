//! Holds a table's options as its schema file stores them, and looks them up by the entries of `keys`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::spec::OptionSpec;
use super::value::OptionValue;
use crate::error::{Error, Result, error};
use crate::paimon::secrets::is_secret;

#[derive(Clone, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(transparent)]
pub(crate) struct Options(pub BTreeMap<String, String>);

impl Options {
    /// Returns the text under exactly this key.
    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    /// Returns the name under which the option is set, or else its own.
    fn key_in_use(&self, spec: &OptionSpec) -> &'static str {
        let mut keys = [spec.key].into_iter().chain(spec.fallback_keys.iter().copied());
        keys.find(|key| self.0.contains_key(*key)).unwrap_or(spec.key)
    }

    /// Returns the option's text, if it is set.
    pub(crate) fn text(&self, spec: &OptionSpec) -> Option<&str> {
        self.get(self.key_in_use(spec))
    }

    pub(crate) fn is_set(&self, spec: &OptionSpec) -> bool {
        self.text(spec).is_some()
    }

    pub(crate) fn text_or_default(&self, spec: &OptionSpec) -> &str {
        self.text(spec).or(spec.default).unwrap_or_default()
    }

    /// Returns the items of a list with commas between them.
    pub(crate) fn list(&self, spec: &OptionSpec) -> Vec<String> {
        split_list(self.text_or_default(spec))
    }

    /// Returns each key that fits an option with a `*`, with what that stands for.
    pub(crate) fn matching<'a>(&'a self, spec: &'a OptionSpec) -> impl Iterator<Item = (&'a str, &'a str)> {
        self.0.keys().filter_map(|key| Some((key.as_str(), spec.wildcard_in(key)?)))
    }

    /// Parses an option that has a default.
    pub(crate) fn value<T: OptionValue>(&self, spec: &OptionSpec) -> Result<T> {
        let text = normalized(self.text_or_default(spec));
        T::parse(&text).ok_or_else(|| self.invalid(self.key_in_use(spec), T::EXPECTED))
    }

    /// Parses an option, if it is set.
    pub(crate) fn optional<T: OptionValue>(&self, spec: &OptionSpec) -> Result<Option<T>> {
        self.value_at(self.key_in_use(spec))
    }

    /// Parses the text under exactly this key, if there is one.
    pub(crate) fn value_at<T: OptionValue>(&self, key: &str) -> Result<Option<T>> {
        let parse = |text| T::parse(&normalized(text)).ok_or_else(|| self.invalid(key, T::EXPECTED));
        self.get(key).map(parse).transpose()
    }

    /// Returns the choice that the option or its default names.
    pub(crate) fn choice<T: Copy>(&self, spec: &OptionSpec, choices: &[(&str, T)]) -> Result<T> {
        self.choose(self.key_in_use(spec), self.text_or_default(spec), choices)
    }

    /// Returns the choice that the text under exactly this key names. The first one is the default.
    pub(crate) fn choice_at<T: Copy>(&self, key: &str, choices: &[(&str, T)]) -> Result<T> {
        self.choose(key, self.get(key).unwrap_or(choices[0].0), choices)
    }

    fn choose<T: Copy>(&self, key: &str, text: &str, choices: &[(&str, T)]) -> Result<T> {
        let text = normalized(text);
        match choices.iter().find(|(name, _)| *name == text) {
            Some((_, choice)) => Ok(*choice),
            None => {
                let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
                Err(self.invalid(key, &format!("one of {}", names.join(", "))))
            }
        }
    }

    pub(crate) fn invalid(&self, key: &str, expected: &str) -> Error {
        error!(Invalid, "option '{key}' is '{}', but must be {expected}", self.get(key).unwrap_or_default())
    }

    /// Returns the options as they may be shown, with credentials masked.
    pub(crate) fn redacted(&self) -> BTreeMap<&str, &str> {
        self.0.iter().map(|(key, value)| (key.as_str(), if is_secret(key, value) { "******" } else { value })).collect()
    }
}

impl std::fmt::Debug for Options {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.redacted().fmt(f)
    }
}

fn normalized(text: &str) -> String {
    text.trim().to_ascii_lowercase()
}

pub(crate) fn split_list(text: &str) -> Vec<String> {
    text.split(',').map(str::trim).filter(|item| !item.is_empty()).map(str::to_owned).collect()
}
