//! Opens a connection to a Hive metastore: TCP, then TLS and SASL where its settings ask for them.

use std::io::{self, Read, Write};
use std::net::{TcpStream, ToSocketAddrs};
use std::sync::Arc;

use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, ServerName};
use rustls::{ClientConfig, ClientConnection, RootCertStore, StreamOwned};
use url::Url;

use super::sasl::SaslStream;
use crate::error::{Result, bail, error};
use crate::paimon::options::Options;
use crate::services::timeouts::{CONNECT_TIMEOUT, REQUEST_TIMEOUT};

const DEFAULT_PORT: u16 = 9083;

pub(super) trait Stream: Read + Write {}

impl<T: Read + Write> Stream for T {}

pub(super) struct Transport {
    /// Each host with its port.
    addresses: Vec<(String, u16)>,
    tls: Option<Arc<ClientConfig>>,
    /// The metastore's principal, with `_HOST` for its host's name, if it wants Kerberos.
    service_principal: Option<String>,
}

/// Returns a setting by its name in Hive 2, or in the standalone metastore.
fn setting<'a>(options: &'a Options, name: &str) -> Option<&'a str> {
    options.get(&format!("hive.metastore.{name}")).or(options.get(&format!("metastore.{name}"))).map(str::trim)
}

impl Transport {
    /// Checks the settings. `uri_option` is the option that names the metastore, before `hive.metastore.uris`.
    pub(super) fn new(options: &Options, uri_option: &str) -> Result<Self> {
        let is_on = |name: &&str| setting(options, name).is_some_and(|value| value.eq_ignore_ascii_case("true"));
        if let Some(name) =
            ["thrift.framed.transport.enabled", "thrift.compact.protocol.enabled"].into_iter().find(is_on)
        {
            bail!(
                Unsupported,
                "'hive.metastore.{name}' is on, and only Thrift's unframed binary protocol is supported"
            );
        }
        let Some(uris) = options.get(uri_option).or(setting(options, "uris")).or(setting(options, "thrift.uris"))
        else {
            bail!(
                Invalid,
                "a Hive metastore needs '{uri_option}' = 'thrift://host:9083', or a hive-site.xml with hive.metastore.uris in '{}hive-conf-dir'",
                uri_option.trim_end_matches("uri")
            )
        };
        let address = |uri: &str| {
            let url = Url::parse(uri.trim()).ok().filter(|url| url.scheme() == "thrift" && !uri.contains('@'))?;
            Some((url.host_str()?.trim_matches(['[', ']']).to_owned(), url.port().unwrap_or(DEFAULT_PORT)))
        };
        let Some(addresses) = uris.split(',').map(address).collect() else {
            bail!(
                Invalid,
                "the metastore's address ('{uri_option}') must be thrift://host:port, or several with commas between"
            )
        };
        let service_principal = match setting(options, "kerberos.principal") {
            _ if !is_on(&"sasl.enabled") => None,
            Some(principal) => Some(principal.to_owned()),
            None => bail!(
                Invalid,
                "'hive.metastore.sasl.enabled' needs 'hive.metastore.kerberos.principal', such as hive/_HOST@EXAMPLE.COM"
            ),
        };
        let tls = is_on(&"use.SSL").then(|| tls_config(setting(options, "truststore.path"))).transpose()?;
        Ok(Self { addresses, tls, service_principal })
    }

    pub(super) fn uses_kerberos(&self) -> bool {
        self.service_principal.is_some()
    }

    /// Connects to the first address that answers. They share the time limit.
    pub(super) fn open(&self) -> io::Result<Box<dyn Stream>> {
        let mut failure = io::Error::other("its name has no address");
        let mut resolved = Vec::new();
        for (host, port) in &self.addresses {
            match (host.as_str(), *port).to_socket_addrs() {
                Ok(found) => resolved.extend(found.map(|address| (host, address))),
                Err(cause) => failure = cause,
            }
        }
        for (host, address) in &resolved {
            match TcpStream::connect_timeout(address, CONNECT_TIMEOUT / resolved.len() as u32) {
                Ok(socket) => return self.secure(socket, host),
                Err(cause) => failure = cause,
            }
        }
        Err(failure)
    }

    fn secure(&self, mut socket: TcpStream, host: &str) -> io::Result<Box<dyn Stream>> {
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(REQUEST_TIMEOUT))?;
        socket.set_write_timeout(Some(REQUEST_TIMEOUT))?;
        let stream: Box<dyn Stream> = match &self.tls {
            Some(config) => {
                let name = ServerName::try_from(host.to_owned()).map_err(io::Error::other)?;
                let mut session = ClientConnection::new(Arc::clone(config), name).map_err(io::Error::other)?;
                session.complete_io(&mut socket).map_err(|cause| match cause.kind() {
                    io::ErrorKind::InvalidData => io::Error::new(
                        io::ErrorKind::PermissionDenied,
                        format!("TLS failed: {cause}; check 'hive.metastore.truststore.path' and the host's name"),
                    ),
                    _ => cause,
                })?;
                Box::new(StreamOwned::new(session, socket))
            }
            None => Box::new(socket),
        };
        Ok(match &self.service_principal {
            Some(principal) => {
                Box::new(SaslStream::negotiate(stream, &principal.replace("_HOST", &host.to_lowercase()))?)
            }
            None => stream,
        })
    }
}

/// Trusts the certificates in a PEM file, or else those of the system.
fn tls_config(truststore: Option<&str>) -> Result<Arc<ClientConfig>> {
    let mut roots = RootCertStore::empty();
    match truststore.filter(|path| !path.is_empty()) {
        Some(path) => {
            let certificates = CertificateDer::pem_file_iter(path).map_err(|cause| {
                error!(Invalid, source: cause, "cannot read {path}: {cause}; check 'hive.metastore.truststore.path'")
            })?;
            if roots.add_parsable_certificates(certificates.flatten()).0 == 0 {
                bail!(
                    Unsupported,
                    "{path} holds no certificate in PEM form; convert a Java truststore with `keytool -list -rfc -keystore FILE > trusted.pem`, and name that in 'hive.metastore.truststore.path'"
                );
            }
        }
        None => drop(roots.add_parsable_certificates(rustls_native_certs::load_native_certs().certs)),
    }
    // It is the provider that the HTTP clients are built with.
    #[allow(deprecated)]
    let builder = ClientConfig::builder_with_provider(Arc::new(rustls::crypto::ring::default_provider()))
        .with_safe_default_protocol_versions()
        .map_err(|cause| error!(Engine, source: cause, "cannot set up TLS: {cause}"))?;
    Ok(Arc::new(builder.with_root_certificates(roots).with_no_client_auth()))
}

impl std::fmt::Display for Transport {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let addresses: Vec<_> = self.addresses.iter().map(|(host, port)| format!("{host}:{port}")).collect();
        write!(f, "the Hive metastore at {}", addresses.join(","))
    }
}
