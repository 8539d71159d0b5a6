//! Thrift's SASL transport with the GSSAPI mechanism (RFC 4752), as a Kerberized metastore speaks it.

use std::collections::VecDeque;
use std::io::{self, Read, Write};

use crate::kerberos::Context;

// The first byte of each message of the negotiation.
const START: u8 = 1;
const OK: u8 = 2;
const BAD: u8 = 3;
const ERROR: u8 = 4;
const COMPLETE: u8 = 5;

// The bits with which a server offers protection for the messages that follow.
const NO_PROTECTION: u8 = 1;
const INTEGRITY: u8 = 2;
const PRIVACY: u8 = 4;

/// Thrift's own limit.
const MAX_FRAME_BYTES: u32 = 100 << 20;

pub(super) struct SaslStream<S> {
    stream: S,
    context: Context,
    protection: u8,
    received: VecDeque<u8>,
    unsent: Vec<u8>,
}

/// A failure to authenticate, which another attempt will not cure.
fn refusal(cause: impl std::fmt::Display) -> io::Error {
    io::Error::new(io::ErrorKind::PermissionDenied, format!("Kerberos authentication failed: {cause}"))
}

impl<S: Read + Write> SaslStream<S> {
    pub(super) fn negotiate(mut stream: S, service_principal: &str) -> io::Result<Self> {
        let mut context = Context::new(service_principal).map_err(refusal)?;
        let (mut token, mut is_last) = context.step(&[]).map_err(refusal)?;
        send(&mut stream, &[START], b"GSSAPI")?;
        let offer = loop {
            send(&mut stream, &[OK], &token)?;
            let challenge = receive(&mut stream)?;
            if is_last {
                break context.unwrap(&challenge).map_err(refusal)?;
            }
            (token, is_last) = context.step(&challenge).map_err(refusal)?;
        };
        let is_offered = |bit: &u8| offer.first().is_some_and(|offered| offered & bit != 0);
        let protection = [PRIVACY, INTEGRITY, NO_PROTECTION].into_iter().find(is_offered);
        let protection = protection.ok_or_else(|| refusal("the server offers no known protection"))?;
        // The other three bytes are the largest message that we take.
        let size = if protection == NO_PROTECTION { 0 } else { u8::MAX };
        send(&mut stream, &[COMPLETE], &context.wrap(&[protection, size, size, size], false)?)?;
        receive(&mut stream)?;
        Ok(Self { stream, context, protection, received: VecDeque::new(), unsent: Vec::new() })
    }
}

fn send(stream: &mut impl Write, status: &[u8], payload: &[u8]) -> io::Result<()> {
    stream.write_all(&[status, &(payload.len() as u32).to_be_bytes(), payload].concat())?;
    stream.flush()
}

fn receive(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut status = [0];
    stream.read_exact(&mut status)?;
    match status {
        [OK | COMPLETE] => read_frame(stream),
        [BAD | ERROR] => Err(refusal(String::from_utf8_lossy(&read_frame(stream)?))),
        _ => Err(refusal("the server does not speak SASL")),
    }
}

fn read_frame(stream: &mut impl Read) -> io::Result<Vec<u8>> {
    let mut length = [0; 4];
    stream.read_exact(&mut length)?;
    let length = u32::from_be_bytes(length);
    if length > MAX_FRAME_BYTES {
        return Err(io::Error::new(io::ErrorKind::InvalidData, "a SASL frame is too long"));
    }
    let mut frame = vec![0; length as usize];
    stream.read_exact(&mut frame).map(|()| frame)
}

impl<S: Read> Read for SaslStream<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        while self.received.is_empty() {
            let frame = read_frame(&mut self.stream)?;
            self.received = if self.protection == NO_PROTECTION { frame } else { self.context.unwrap(&frame)? }.into();
        }
        self.received.read(buffer)
    }
}

impl<S: Write> Write for SaslStream<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.unsent.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        let mut frame = std::mem::take(&mut self.unsent);
        if self.protection != NO_PROTECTION {
            frame = self.context.wrap(&frame, self.protection == PRIVACY)?;
        }
        send(&mut self.stream, &[], &frame)
    }
}
