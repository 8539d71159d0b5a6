//! Turns a `jdbc:` URL and the `jdbc.*` options into the settings of a driver. No message quotes the URL, which can hold a
//! password.

use std::collections::BTreeMap;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use sqlx::mysql::{MySqlConnectOptions, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use sqlx::sqlite::SqliteConnectOptions;
use url::Url;

use crate::error::{Error, Result, bail, error};
use crate::paimon::options::Options;

pub(super) enum Target {
    Postgres(PgConnectOptions),
    MySql(MySqlConnectOptions),
    Sqlite(SqliteConnectOptions),
}

/// A driver's properties by their name in lower case.
struct Properties(BTreeMap<String, String>);

impl Properties {
    fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(String::as_str)
    }

    fn is(&self, name: &str, value: &str) -> bool {
        self.get(name).is_some_and(|given| given.eq_ignore_ascii_case(value))
    }
}

fn malformed() -> Error {
    error!(
        Invalid,
        "a JDBC catalog needs a 'uri' such as jdbc:postgresql://host:5432/db, jdbc:mysql://host:3306/db or jdbc:sqlite:/path/file.db"
    )
}

/// Returns each server that the URL names, with its description for messages. Properties that only tune Java's drivers are
/// passed over.
pub(super) fn targets(options: &Options) -> Result<Vec<(String, Target)>> {
    let uri = options.get("uri").and_then(|uri| uri.trim().strip_prefix("jdbc:")).ok_or_else(malformed)?;
    let (driver, rest) = uri.split_once(':').ok_or_else(malformed)?;
    let (address, query) = rest.split_once('?').unwrap_or((rest, ""));
    let of_options =
        options.0.iter().filter_map(|(key, value)| Some((key.strip_prefix("jdbc.")?.into(), value.into())));
    let properties = of_options.chain(url::form_urlencoded::parse(query.as_bytes()));
    let properties = Properties(properties.map(|(name, value)| (name.to_lowercase(), value.into_owned())).collect());
    let server = match driver.to_lowercase().as_str() {
        "sqlite" => return sqlite(address).map(|target| vec![target]),
        "postgresql" => postgres,
        "mysql" | "mariadb" => mysql,
        _ if driver.chars().all(char::is_alphanumeric) => {
            bail!(Unsupported, "a JDBC catalog on '{driver}' is not supported; use Postgres, MySQL or SQLite")
        }
        _ => return Err(malformed()),
    };
    let (hosts, database) = match address.strip_prefix("//") {
        Some(rest) => rest.split_once('/').unwrap_or((rest, "")),
        None => ("", address),
    };
    if database.contains(['@', ';']) {
        return Err(malformed());
    }
    let database = percent_decode_str(database).decode_utf8_lossy();
    let target = |host: &str| {
        let url = Url::parse(&format!("db://{}", if host.is_empty() { "localhost" } else { host }))
            .map_err(|_| malformed())?;
        let decoded = |text: &str| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let mut properties = Properties(properties.0.clone());
        properties.0.extend((!url.username().is_empty()).then(|| ("user".to_owned(), decoded(url.username()))));
        properties.0.extend(url.password().map(|password| ("password".to_owned(), decoded(password))));
        let host = url.host_str().ok_or_else(malformed)?.trim_matches(['[', ']']);
        server(host, url.port(), &database, &properties)
    };
    hosts.split(',').map(target).collect()
}

fn sqlite(address: &str) -> Result<(String, Target)> {
    let file = address.strip_prefix("file:").unwrap_or(address);
    if file.is_empty() || file.starts_with(':') {
        bail!(Invalid, "a catalog in memory would be lost; name a file, as in jdbc:sqlite:/path/file.db");
    }
    let settings =
        SqliteConnectOptions::new().filename(file).create_if_missing(true).busy_timeout(Duration::from_secs(10));
    Ok((format!("SQLite at {file}"), Target::Sqlite(settings)))
}

fn postgres(host: &str, port: Option<u16>, database: &str, properties: &Properties) -> Result<(String, Target)> {
    let port = port.unwrap_or(5432);
    let mut settings =
        PgConnectOptions::new_without_pgpass().host(host).port(port).application_name(env!("CARGO_PKG_NAME"));
    let default_mode = if properties.is("ssl", "true") || properties.is("ssl", "") { "verify-full" } else { "prefer" };
    let mode = properties.get("sslmode").unwrap_or(default_mode).parse::<PgSslMode>();
    settings =
        settings.ssl_mode(mode.map_err(|_| error!(Invalid, "the JDBC property sslmode is not one of Postgres's"))?);
    if !database.is_empty() {
        settings = settings.database(database);
    }
    for (name, value) in &properties.0 {
        settings = match name.as_str() {
            "user" => settings.username(value),
            "password" => settings.password(value),
            "sslrootcert" => settings.ssl_root_cert(value),
            "sslcert" => settings.ssl_client_cert(value),
            "sslkey" => settings.ssl_client_key(value),
            "currentschema" => settings.options([("search_path", value)]),
            // It could lead to other tables than Java's.
            "options" => {
                bail!(Unsupported, "the JDBC property options is not supported; choose a schema with currentSchema")
            }
            _ => settings,
        };
    }
    Ok((format!("Postgres at {host}:{port}/{database}"), Target::Postgres(settings)))
}

fn mysql(host: &str, port: Option<u16>, database: &str, properties: &Properties) -> Result<(String, Target)> {
    let port = port.unwrap_or(3306);
    let default_mode = match () {
        () if properties.is("usessl", "false") => "disabled",
        () if properties.is("verifyservercertificate", "true") => "verify_ca",
        () if properties.is("requiressl", "true") => "required",
        () => "preferred",
    };
    let mode = properties.get("sslmode").unwrap_or(default_mode).parse::<MySqlSslMode>();
    let mode = mode.map_err(|_| error!(Invalid, "the JDBC property sslMode is not one of MySQL's"))?;
    let mut settings = MySqlConnectOptions::new().host(host).port(port).database(database).ssl_mode(mode);
    if let Some(user) = properties.get("user") {
        settings = settings.username(user);
    }
    if let Some(password) = properties.get("password").filter(|password| !password.is_empty()) {
        settings = settings.password(password);
    }
    Ok((format!("MySQL at {host}:{port}/{database}"), Target::MySql(settings)))
}
