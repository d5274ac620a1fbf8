//! Encodes replies as RESP2 or RESP3 bytes, in a buffer of limited size that a connection then sends.

use super::{Error, Outcome, Protocol, Reply, number};

/// The most output that a connection may have waiting to be sent. It leaves room for the largest string.
const MAX_BYTES: usize = 1 << 30;

/// A connection's unsent output.
#[derive(Debug)]
pub(crate) struct Writer {
    pub bytes: Vec<u8>,
    pub protocol: Protocol,
    /// A reply fails if it would make `bytes` longer than this.
    pub max_bytes: usize,
}

impl Default for Writer {
    fn default() -> Writer {
        Writer { bytes: Vec::new(), protocol: Protocol::default(), max_bytes: MAX_BYTES }
    }
}

impl Writer {
    /// A writer that holds at most `room_bytes`, or [`MAX_BYTES`] if that is less.
    pub fn new(protocol: Protocol, room_bytes: usize) -> Writer {
        Writer { bytes: Vec::new(), protocol, max_bytes: room_bytes.min(MAX_BYTES) }
    }

    #[inline]
    fn raw(&mut self, bytes: &[u8]) -> Outcome {
        self.bytes.extend_from_slice(bytes);
        Ok(())
    }

    #[inline]
    fn header(&mut self, type_byte: u8, value: i64) -> Outcome {
        if let Ok(digit @ 0..=9) = u8::try_from(value) {
            return self.raw(&[type_byte, b'0' + digit, b'\r', b'\n']);
        }
        self.bytes.push(type_byte);
        self.raw(itoa::Buffer::new().format(value).as_bytes())?;
        self.raw(b"\r\n")
    }

    /// Writes a value that takes one line. Line breaks in `text` become spaces, because otherwise text that
    /// came from a client could forge a reply.
    fn line(&mut self, type_byte: u8, text: &[u8]) -> Outcome {
        self.bytes.push(type_byte);
        self.bytes.extend(text.iter().map(|&byte| if matches!(byte, b'\r' | b'\n') { b' ' } else { byte }));
        self.raw(b"\r\n")
    }

    /// Fails if `len` more bytes would exceed the limit.
    fn check_room(&self, len: usize) -> Outcome {
        if self.bytes.len() + len > self.max_bytes {
            return Err(self.too_large());
        }
        Ok(())
    }

    #[cold]
    fn too_large(&self) -> Error {
        match self.max_bytes {
            MAX_BYTES => Error::new("ERR reply is larger than the limit of 1 GiB"),
            bytes => format!("ERR reply is larger than the limit of {bytes} bytes").into(),
        }
    }

    fn is_resp3(&self) -> bool {
        self.protocol == Protocol::Resp3
    }
}

impl Reply for Writer {
    fn protocol(&self) -> Protocol {
        self.protocol
    }

    fn switch_protocol(&mut self, protocol: Protocol) {
        self.protocol = protocol;
    }

    fn position(&self) -> usize {
        self.bytes.len()
    }

    fn rewind(&mut self, position: usize) {
        self.bytes.truncate(position);
    }

    fn ok(&mut self) -> Outcome {
        self.raw(b"+OK\r\n")
    }

    fn status(&mut self, text: &[u8]) -> Outcome {
        self.check_room(text.len())?;
        self.line(b'+', text)
    }

    fn error(&mut self, text: &[u8]) -> Outcome {
        self.check_room(text.len())?;
        self.line(b'-', text)
    }

    fn integer(&mut self, value: i64) -> Outcome {
        self.header(b':', value)
    }

    fn bulk(&mut self, value: &[u8]) -> Outcome {
        self.check_room(value.len())?;
        self.header(b'$', value.len() as i64)?;
        self.bytes.reserve(value.len() + 2);
        self.raw(value)?;
        self.raw(b"\r\n")
    }

    fn double(&mut self, value: f64) -> Outcome {
        self.decimal(&number::format_double(value))
    }

    fn decimal(&mut self, digits: &[u8]) -> Outcome {
        if self.is_resp3() { self.line(b',', digits) } else { self.bulk(digits) }
    }

    fn boolean(&mut self, value: bool) -> Outcome {
        if self.is_resp3() { self.raw(if value { b"#t\r\n" } else { b"#f\r\n" }) } else { self.flag(value) }
    }

    fn big_number(&mut self, digits: &[u8]) -> Outcome {
        self.check_room(digits.len())?;
        if self.is_resp3() { self.line(b'(', digits) } else { self.bulk(digits) }
    }

    fn verbatim(&mut self, format: [u8; 3], text: &[u8]) -> Outcome {
        if !self.is_resp3() {
            return self.bulk(text);
        }
        self.check_room(text.len())?;
        self.header(b'=', (format.len() + ":".len() + text.len()) as i64)?;
        [&format, &b":"[..], text, b"\r\n"].into_iter().try_for_each(|part| self.raw(part))
    }

    fn null(&mut self) -> Outcome {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"$-1\r\n") }
    }

    fn null_array(&mut self) -> Outcome {
        if self.is_resp3() { self.raw(b"_\r\n") } else { self.raw(b"*-1\r\n") }
    }

    fn array(&mut self, len: usize) -> Outcome {
        // Every element takes at least three bytes, so an array that cannot fit is refused before it is
        // built.
        self.check_room(len.min(MAX_BYTES) * 3)?;
        self.header(b'*', len as i64)
    }

    fn set(&mut self, len: usize) -> Outcome {
        if self.is_resp3() { self.header(b'~', len as i64) } else { self.array(len) }
    }

    fn map(&mut self, pairs: usize) -> Outcome {
        if self.is_resp3() { self.header(b'%', pairs as i64) } else { self.array(pairs * 2) }
    }

    fn push(&mut self, len: usize) -> Outcome {
        if self.is_resp3() { self.header(b'>', len as i64) } else { self.array(len) }
    }
}
