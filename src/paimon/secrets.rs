//! Tells which options hold credentials, so that they are neither shown nor published.

/// Returns whether an option must not be shown or published: by its name, or because its URL has a password.
pub(crate) fn is_secret(key: &str, value: &str) -> bool {
    const WORDS: [&str; 11] = [
        "secret",
        "password",
        "token",
        "credential",
        "accesskey",
        "apikey",
        "authorization",
        "accountkey",
        "privatekey",
        "encryptionkey",
        "azuresas",
    ];
    let has_password = value.split_once("://").is_some_and(|(_, rest)| {
        rest.split('/').next().is_some_and(|host| host.contains('@') && host.contains(':'))
            || (key.ends_with("uri") && rest.contains(['@', '?']))
    });
    let plain = key.to_ascii_lowercase().replace(['-', '_', '.'], "");
    match key.strip_prefix("metadata.iceberg.rest.") {
        // A header can carry any credential.
        _ if has_password || key.starts_with("header.") => true,
        Some(name) => is_secret_of_rest_client(name),
        None => !plain.starts_with("fields") && WORDS.iter().any(|word| plain.contains(word)),
    }
}

/// Any header or unknown option can carry a credential, so only known ones are taken to be harmless.
pub(crate) fn is_secret_of_rest_client(name: &str) -> bool {
    const HARMLESS: [&str; 17] = [
        "uri",
        "warehouse",
        "prefix",
        "type",
        "catalog-type",
        "clients",
        "io-impl",
        "auth.type",
        "auth.basic.username",
        "oauth2-server-uri",
        "scope",
        "audience",
        "resource",
        "token-refresh-enabled",
        "sigv4-enabled",
        "signing-name",
        "signing-region",
    ];
    !HARMLESS.contains(&name.strip_prefix("rest.").unwrap_or(name))
}
