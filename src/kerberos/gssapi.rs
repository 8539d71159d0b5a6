//! Calls the few functions of GSSAPI (RFC 2744) that a client needs. The crates for this link the library, which every
//! user of the binary would then need.

#![cfg_attr(not(feature = "catalogs"), expect(dead_code))]

use std::ffi::c_void;
use std::io;
use std::ptr::{null, null_mut};
use std::sync::LazyLock;

use libloading::Library;

const LIBRARY: &str = if cfg!(target_os = "macos") { "libgssapi_krb5.dylib" } else { "libgssapi_krb5.so.2" };
/// 1.2.840.113554.1.2.2, and below it the type of a name that is a Kerberos principal.
const KERBEROS: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02";
const PRINCIPAL_NAME: &[u8] = b"\x2a\x86\x48\x86\xf7\x12\x01\x02\x02\x01";
const CONTINUE_NEEDED: u32 = 1;
const ERROR_BITS: u32 = 0xffff_0000;
const INITIATE: i32 = 1;
/// Mutual authentication, sequence numbers, confidentiality and integrity.
const FLAGS: u32 = 2 | 8 | 16 | 32;

type Handle = *mut c_void;

#[repr(C)]
struct Buffer {
    length: usize,
    bytes: *const u8,
}

#[repr(C)]
struct Oid {
    length: u32,
    bytes: *const u8,
}

impl Buffer {
    const EMPTY: Self = Self { length: 0, bytes: null() };

    fn of(bytes: &[u8]) -> Self {
        Self { length: bytes.len(), bytes: bytes.as_ptr() }
    }

    /// Copies and frees a buffer that the library has filled.
    fn take(mut self) -> io::Result<Vec<u8>> {
        if self.bytes.is_null() {
            return Ok(Vec::new());
        }
        // SAFETY: the library has allocated this many bytes.
        let bytes = unsafe { std::slice::from_raw_parts(self.bytes, self.length) }.to_vec();
        gss_release_buffer(&mut self)?;
        Ok(bytes)
    }
}

impl Oid {
    fn of(bytes: &'static [u8]) -> Self {
        Self { length: bytes.len() as u32, bytes: bytes.as_ptr() }
    }
}

fn library() -> io::Result<&'static Library> {
    // SAFETY: loading the system's Kerberos library runs only its own initialisation.
    static LOADED: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new(LIBRARY) }.ok());
    LOADED
        .as_ref()
        .ok_or_else(|| io::Error::other(format!("{LIBRARY} is not installed (libgssapi-krb5-2 or krb5-libs)")))
}

/// Declares functions by their C parameters after the first, which is the minor status. Each returns its major status.
macro_rules! functions {
    ($($name:ident($($parameter:ident: $kind:ty),*);)+) => {$(
        #[allow(clippy::too_many_arguments)]
        fn $name($($parameter: $kind),*) -> io::Result<u32> {
            type Function = unsafe extern "C" fn(&mut u32, $($kind),*) -> u32;
            let mut minor = 0;
            // SAFETY: the signature is the RFC's, and callers in this file pass only null or live handles.
            let major = unsafe {
                let function = library()?.get::<Function>(stringify!($name)).map_err(io::Error::other)?;
                function(&mut minor, $($parameter),*)
            };
            match major & ERROR_BITS {
                0 => Ok(major),
                _ if stringify!($name) == "gss_display_status" => Err(io::Error::other("an unknown GSSAPI error")),
                _ => Err(explain(major, minor)),
            }
        }
    )+};
}

functions! {
    gss_import_name(text: &Buffer, kind: &Oid, name: &mut Handle);
    gss_acquire_cred(name: Handle, seconds: u32, mechanisms: Handle, usage: i32, credentials: &mut Handle,
        actual_mechanisms: Handle, actual_seconds: &mut u32);
    gss_init_sec_context(credentials: Handle, context: &mut Handle, target: Handle, mechanism: &Oid, flags: u32,
        seconds: u32, bindings: Handle, input: &Buffer, actual_mechanism: Handle, output: &mut Buffer,
        actual_flags: Handle, actual_seconds: Handle);
    gss_wrap(context: Handle, encrypts: i32, quality: u32, input: &Buffer, is_encrypted: Handle, output: &mut Buffer);
    gss_unwrap(context: Handle, input: &Buffer, output: &mut Buffer, is_encrypted: Handle, quality: Handle);
    gss_display_status(status: u32, kind: i32, mechanism: Handle, more: &mut u32, text: &mut Buffer);
    gss_release_buffer(buffer: &mut Buffer);
    gss_release_name(name: &mut Handle);
    gss_release_cred(credentials: &mut Handle);
    gss_delete_sec_context(context: &mut Handle, output: Handle);
}

/// The minor status is Kerberos's own, and says more.
fn explain(major: u32, minor: u32) -> io::Error {
    let (status, kind) = if minor == 0 { (major, 1) } else { (minor, 2) };
    let mut text = Buffer::EMPTY;
    match gss_display_status(status, kind, null_mut(), &mut 0, &mut text).and_then(|_| text.take()) {
        Ok(text) => io::Error::other(String::from_utf8_lossy(&text).trim_end_matches('\0')),
        Err(unknown) => unknown,
    }
}

struct Name(Handle);

impl Name {
    fn of(principal: &str) -> io::Result<Self> {
        let mut name = Self(null_mut());
        gss_import_name(&Buffer::of(principal.as_bytes()), &Oid::of(PRINCIPAL_NAME), &mut name.0)?;
        Ok(name)
    }
}

impl Drop for Name {
    fn drop(&mut self) {
        let _ = gss_release_name(&mut self.0);
    }
}

/// Finds a ticket for the principal, or for anyone, in the default cache. Failing that, it gets one from the client keytab.
pub(super) fn acquire_credentials(principal: Option<&str>) -> io::Result<()> {
    let name = principal.map(Name::of).transpose()?;
    let name = name.as_ref().map_or(null_mut(), |name| name.0);
    let mut credentials = null_mut();
    // Asking how long they last keeps the library from putting the work off.
    gss_acquire_cred(name, 0, null_mut(), INITIATE, &mut credentials, null_mut(), &mut 0)?;
    gss_release_cred(&mut credentials).map(drop)
}

/// A client's side of an authenticated session with one service.
pub(crate) struct Context {
    handle: Handle,
    service: Name,
}

impl Context {
    pub(crate) fn new(service_principal: &str) -> io::Result<Self> {
        Ok(Self { handle: null_mut(), service: Name::of(service_principal)? })
    }

    /// Takes the server's token, which is empty at first. Returns the next one to send, and whether it is the last.
    pub(crate) fn step(&mut self, token: &[u8]) -> io::Result<(Vec<u8>, bool)> {
        let mut output = Buffer::EMPTY;
        let none = null_mut();
        let (service, kerberos, input) = (self.service.0, Oid::of(KERBEROS), Buffer::of(token));
        let status = gss_init_sec_context(
            none,
            &mut self.handle,
            service,
            &kerberos,
            FLAGS,
            0,
            none,
            &input,
            none,
            &mut output,
            none,
            none,
        )?;
        Ok((output.take()?, status & CONTINUE_NEEDED == 0))
    }

    pub(crate) fn wrap(&self, message: &[u8], encrypts: bool) -> io::Result<Vec<u8>> {
        let mut output = Buffer::EMPTY;
        gss_wrap(self.handle, encrypts.into(), 0, &Buffer::of(message), null_mut(), &mut output)?;
        output.take()
    }

    pub(crate) fn unwrap(&self, token: &[u8]) -> io::Result<Vec<u8>> {
        let mut output = Buffer::EMPTY;
        gss_unwrap(self.handle, &Buffer::of(token), &mut output, null_mut(), null_mut())?;
        output.take()
    }
}

impl Drop for Context {
    fn drop(&mut self) {
        if !self.handle.is_null() {
            let _ = gss_delete_sec_context(&mut self.handle, null_mut());
        }
    }
}
