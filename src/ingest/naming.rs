//! Which table a record goes to.

use super::chunk::Source;
use crate::catalog::DEFAULT_DATABASE;
use crate::error::{Result, bail};
use crate::write::ddl::check_name;

const VARIABLES: [&str; 3] = ["${database_name}", "${schema_name}", "${table_name}"];

/// It is split before it is filled in, so a dot in a source's name stays part of that name.
pub(super) struct Template {
    database: String,
    table: String,
}

impl Template {
    pub(super) fn new(text: Option<&str>) -> Result<Self> {
        let text = text.unwrap_or(VARIABLES[2]);
        let plain = VARIABLES.iter().fold(text.to_owned(), |text, variable| text.replace(variable, "x"));
        if plain.contains('$') || plain.matches('.').count() > 1 {
            bail!(
                Invalid,
                "--table is database.table, in which only {} are filled in; a branch goes in --branch",
                VARIABLES.join(", ")
            );
        }
        let (database, table) = text.split_once('.').unwrap_or((DEFAULT_DATABASE, text));
        Ok(Self { database: database.to_owned(), table: table.to_owned() })
    }

    pub(super) fn is_fixed(&self) -> bool {
        !self.database.contains('$') && !self.table.contains('$')
    }

    pub(super) fn fill(&self, source: &Source) -> Result<(String, String)> {
        let fill = |what: &str, template: &str| {
            let mut name = String::new();
            for part in template.split_inclusive('}') {
                let mut known = VARIABLES.iter().zip([&source.database, &source.schema, &source.table]);
                match known.find_map(|(variable, value)| Some((part.strip_suffix(variable)?, variable, value))) {
                    Some((before, _, Some(value))) => name.extend([before, value]),
                    Some((_, variable, None)) => {
                        bail!(Invalid, "the input gives no {variable}; name the table with --table")
                    }
                    None => name.push_str(part),
                }
            }
            check_name(what, &name).map(|()| name)
        };
        Ok((fill("database", &self.database)?, fill("table", &self.table)?))
    }
}
