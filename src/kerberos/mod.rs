//! Kerberos through the system's GSSAPI library, for HDFS and the Hive metastore. The library is loaded when it is first
//! needed, and holds one identity for the whole process.

mod gssapi;

use std::collections::BTreeMap;
use std::path::Path;

use parking_lot::Mutex;

#[cfg(feature = "catalogs")]
pub(crate) use self::gssapi::Context;
use crate::error::{Result, bail, error};
use crate::tasks::blocking;

const KEYTAB: &str = "security.kerberos.login.keytab";
const PRINCIPAL: &str = "security.kerberos.login.principal";
/// Flink's name, and the JVM's.
const KRB5_CONF: [&str; 2] = ["security.kerberos.krb5-conf.path", "java.security.krb5.conf"];

/// The principal that this process has logged in as from a keytab.
static LOGIN: Mutex<Option<String>> = Mutex::new(None);

/// Logs in from the keytab that the options name, if they name one. Otherwise the ticket cache is used.
///
/// The library gets new tickets from the keytab whenever the old ones near their end.
pub(crate) async fn log_in(options: &BTreeMap<String, String>) -> Result<()> {
    let get = |key: &str| options.get(key).map(|value| value.trim().to_owned());
    let config = KRB5_CONF.into_iter().find_map(|key| Some((key, get(key)?)));
    let login = match (get(PRINCIPAL), get(KEYTAB)) {
        (Some(principal), Some(keytab)) => Some((principal, keytab)),
        (None, None) => None,
        _ => bail!(Invalid, "the options have only one of '{PRINCIPAL}' and '{KEYTAB}'; give both, or neither"),
    };
    blocking(move || {
        let mut current = LOGIN.lock();
        if let Some((option, file)) = &config {
            set_variable("KRB5_CONFIG", &readable(option, file)?);
        }
        let Some((principal, keytab)) = login else { return Ok(()) };
        match &*current {
            Some(current) if *current == principal => return Ok(()),
            Some(current) => bail!(
                Unsupported,
                "this process has logged in to Kerberos as {current}, and cannot also be {principal}; use another process"
            ),
            None => {}
        }
        set_variable("KRB5_CLIENT_KTNAME", &format!("FILE:{}", readable(KEYTAB, &keytab)?));
        // The user's own ticket cache stays as it is.
        set_variable("KRB5CCNAME", "MEMORY:datafusion-paimon");
        gssapi::acquire_credentials(Some(&principal)).map_err(|cause| {
            error!(
                Storage,
                "cannot log in to Kerberos as {principal} from {keytab}: {cause}; check the principal, the keytab and '{}'",
                KRB5_CONF[0]
            )
        })?;
        *current = Some(principal);
        Ok(())
    })
    .await?
}

/// Fails, with the way out, unless this process has a ticket or can get one.
pub(crate) async fn check_credentials() -> Result<()> {
    blocking(|| gssapi::acquire_credentials(None)).await?.map_err(|cause| {
        error!(
            Storage,
            "it needs a Kerberos ticket: {cause}; run kinit, or give the options '{PRINCIPAL}' and '{KEYTAB}'"
        )
    })
}

/// Returns the absolute path of a file that can be read.
fn readable(option: &str, file: &str) -> Result<String> {
    let path = std::fs::File::open(file).and_then(|_| Path::new(file).canonicalize());
    let path = path.map_err(|cause| error!(Invalid, source: cause, "cannot read {file}: {cause}; check '{option}'"))?;
    Ok(path.to_string_lossy().into_owned())
}

fn set_variable(name: &str, value: &str) {
    if std::env::var_os(name).is_none_or(|current| current != value) {
        // SAFETY: Rust's own readers of the environment take a lock. C code on another thread does not, but the library
        // has no other way to be configured for the HDFS client. docs/warehouses.md tells programs how to avoid this.
        unsafe { std::env::set_var(name, value) };
    }
}
