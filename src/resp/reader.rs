//! Parses requests from a connection's input.
//!
//! A request is either an array of bulk strings, or an *inline* request: one line of words. The reader
//! remembers how far it has parsed, so a request that arrives in pieces is not parsed again from its start.
//! It allocates only for bytes that have arrived, whatever lengths the request declares. Arguments are
//! borrowed from its buffer without copying.

use bytes::{Buf, BytesMut};

use super::{Args, Error, Outcome, inline, number};

/// The size limit of one argument, and so of a string value.
pub(crate) const MAX_BULK_BYTES: usize = 512 << 20;
/// The most input that a connection may have waiting, counting a request that is still arriving.
pub(crate) const MAX_BUFFERED_BYTES: usize = 1 << 30;
/// The size limit of an inline request or a header line.
const MAX_LINE_BYTES: usize = 64 << 10;
const MAX_UNAUTHENTICATED_ARGUMENTS: i64 = 10;
const MAX_UNAUTHENTICATED_BULK_BYTES: i64 = 16 << 10;
/// The memory of a request larger than this is freed once the request has run.
const LARGE_REQUEST_BYTES: usize = 256 << 10;
/// A request with up to this many arguments is passed on without allocating.
const MAX_STACK_ARGUMENTS: usize = 12;
const CRLF_BYTES: usize = 2;

#[derive(Debug, Default)]
pub(crate) struct Reader {
    /// Unread input. The current request starts at its first byte.
    pub buffer: BytesMut,
    /// How much of the current request has been parsed.
    scanned_bytes: usize,
    /// The start and end, in `buffer`, of each argument parsed so far.
    spans: Vec<(u32, u32)>,
    /// How many arguments are still to come, once the request's header has been read.
    remaining_arguments: Option<usize>,
}

fn protocol_error(what: &str) -> Error {
    format!("ERR Protocol error: {what}").into()
}

impl Reader {
    /// Whether a whole request has arrived. If so, it remains the current request until
    /// [`consume`](Self::consume) is called. Empty requests are skipped. Unless the connection is
    /// `authenticated`, lower limits apply to the number and size of an array's arguments.
    #[inline]
    pub fn has_request(&mut self, authenticated: bool) -> Outcome<bool> {
        while self.scan(authenticated)? {
            if !self.spans.is_empty() {
                return Ok(true);
            }
            self.consume();
        }
        Ok(false)
    }

    /// Calls `use_request` with the current request, which must be whole.
    #[inline]
    pub fn with_request<T>(&self, use_request: impl FnOnce(Args) -> T) -> T {
        let (mut on_stack, mut on_heap) = ([&[][..]; MAX_STACK_ARGUMENTS], Vec::new());
        let args = on_stack.get_mut(..self.spans.len()).unwrap_or_else(|| {
            on_heap.resize(self.spans.len(), &[][..]);
            &mut on_heap
        });
        for (argument, &(from, to)) in args.iter_mut().zip(&self.spans) {
            *argument = &self.buffer[from as usize..to as usize];
        }
        use_request(Args(args))
    }

    /// Discards the current request.
    #[inline]
    pub fn consume(&mut self) {
        self.buffer.advance(self.scanned_bytes);
        // One huge request must not keep its memory allocated for the life of the connection.
        if self.scanned_bytes > LARGE_REQUEST_BYTES {
            self.spans = Vec::new();
            // Freeing the buffer means copying the remaining input, which is worthwhile only if that input is
            // smaller than the request was.
            if self.buffer.len() < self.scanned_bytes {
                self.buffer = BytesMut::from(&self.buffer[..]);
            }
        }
        self.spans.clear();
        (self.scanned_bytes, self.remaining_arguments) = (0, None);
    }

    /// Parses as much of the current request as has arrived, and returns whether it is whole.
    fn scan(&mut self, authenticated: bool) -> Outcome<bool> {
        let mut remaining = match (self.remaining_arguments, self.buffer.first()) {
            (Some(remaining), _) => remaining,
            (None, None) => return Ok(false),
            (None, Some(b'*')) => match self.scan_argument_count(authenticated)? {
                Some(count) => count,
                None => return Ok(false),
            },
            (None, Some(_)) => return self.scan_inline(),
        };
        let (buffer, mut scanned) = (&self.buffer[..], self.scanned_bytes);
        while remaining > 0 {
            let input = &buffer[scanned..];
            // A string with a short header is within every limit, so it needs no other check.
            let header = match short_header(input, b'$') {
                None => bulk_header(input, authenticated)?,
                short => short,
            };
            let Some(Header { count, line_len }) = header else { break };
            let (start, end) = (scanned + line_len, scanned + line_len + count);
            if end + CRLF_BYTES > buffer.len() {
                break;
            }
            self.spans.push((start as u32, end as u32));
            (scanned, remaining) = (end + CRLF_BYTES, remaining - 1);
        }
        (self.scanned_bytes, self.remaining_arguments) = (scanned, Some(remaining));
        Ok(remaining == 0)
    }

    /// Parses the `*count` line that begins a request, or returns `None` if the line is incomplete.
    fn scan_argument_count(&mut self, authenticated: bool) -> Outcome<Option<usize>> {
        let header = match short_header(&self.buffer, b'*') {
            Some(short) if authenticated => Some(short),
            _ => array_header(&self.buffer, authenticated)?,
        };
        let Some(Header { count, line_len }) = header else { return Ok(None) };
        self.scanned_bytes = line_len;
        Ok(Some(count))
    }

    /// As [`Self::scan`], for an inline request.
    fn scan_inline(&mut self) -> Outcome<bool> {
        let window = &self.buffer[..self.buffer.len().min(MAX_LINE_BYTES + 1)];
        let Some(found) = window[self.scanned_bytes..].iter().position(|&byte| byte == b'\n') else {
            self.scanned_bytes = window.len();
            return if window.len() > MAX_LINE_BYTES {
                Err(protocol_error("too big inline request"))
            } else {
                Ok(false)
            };
        };
        let line_len = self.scanned_bytes + found;
        let line = &self.buffer[..line_len];
        let words = inline::split(line.strip_suffix(b"\r").unwrap_or(line));
        // Removing quotes only shortens the words, so they can overwrite their line in the buffer.
        let mut start = 0;
        for word in words.ok_or_else(|| protocol_error("unbalanced quotes in request"))? {
            let end = start + word.len();
            self.buffer[start..end].copy_from_slice(&word);
            self.spans.push((start as u32, end as u32));
            start = end;
        }
        (self.scanned_bytes, self.remaining_arguments) = (line_len + 1, Some(0));
        Ok(true)
    }
}

/// A line such as `*3` or `$5`, which begins an array or a bulk string.
struct Header {
    /// The number of arguments in the array, or of bytes in the string.
    count: usize,
    /// The length of the line, including its CRLF.
    line_len: usize,
}

/// Parses the header at the start of `input` if it is `marker` and one or two digits, as nearly every header
/// is.
#[inline(always)]
fn short_header(input: &[u8], marker: u8) -> Option<Header> {
    let value = |digit: u8| usize::from(digit - b'0');
    match *input.first_chunk::<5>()? {
        [first, ..] if first != marker => None,
        [_, ones @ b'0'..=b'9', b'\r', _, _] => Some(Header { count: value(ones), line_len: 4 }),
        [_, tens @ b'1'..=b'9', ones @ b'0'..=b'9', b'\r', _] => {
            Some(Header { count: value(tens) * 10 + value(ones), line_len: 5 })
        }
        _ => None,
    }
}

/// Parses the header of the array at the start of `input`, or returns `None` if its line is incomplete.
#[inline(never)]
fn array_header(input: &[u8], authenticated: bool) -> Outcome<Option<Header>> {
    let Some(line) = header_line(input, "too big mbulk count string")? else { return Ok(None) };
    let count = number::parse_integer(&line[1..]).filter(|&count| count <= i32::MAX.into());
    let count = count.ok_or_else(|| protocol_error("invalid multibulk length"))?;
    if !authenticated && count > MAX_UNAUTHENTICATED_ARGUMENTS {
        return Err(protocol_error("unauthenticated multibulk length"));
    }
    Ok(Some(Header { count: count.max(0) as usize, line_len: line.len() + CRLF_BYTES }))
}

/// Parses the header of the bulk string at the start of `input`, or returns `None` if its line is incomplete.
#[inline(never)]
fn bulk_header(input: &[u8], authenticated: bool) -> Outcome<Option<Header>> {
    let Some(line) = header_line(input, "too big bulk count string")? else { return Ok(None) };
    let Some(digits) = line.strip_prefix(b"$") else {
        return Err(Error::quoting("ERR Protocol error: expected '$', got '", &input[..1], "'"));
    };
    let len = number::parse_integer(digits).filter(|len| (0..=MAX_BULK_BYTES as i64).contains(len));
    let len = len.ok_or_else(|| protocol_error("invalid bulk length"))?;
    if !authenticated && len > MAX_UNAUTHENTICATED_BULK_BYTES {
        return Err(protocol_error("unauthenticated bulk length"));
    }
    Ok(Some(Header { count: len as usize, line_len: line.len() + CRLF_BYTES }))
}

/// The first line of `input` without its CRLF, or `None` if the line is incomplete. Fails with
/// `too_long_error` if the line exceeds the limit.
fn header_line<'a>(input: &'a [u8], too_long_error: &str) -> Outcome<Option<&'a [u8]>> {
    match input.iter().take(MAX_LINE_BYTES + 1).position(|&byte| byte == b'\r') {
        Some(end) if end + CRLF_BYTES <= input.len() => Ok(Some(&input[..end])),
        None if input.len() > MAX_LINE_BYTES => Err(protocol_error(too_long_error)),
        _ => Ok(None),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const AUTHENTICATED: bool = true;

    fn read_all(pieces: impl IntoIterator<Item: AsRef<[u8]>>) -> Outcome<Vec<Vec<Vec<u8>>>> {
        let (mut reader, mut requests) = (Reader::default(), Vec::new());
        for piece in pieces {
            reader.buffer.extend_from_slice(piece.as_ref());
            while reader.has_request(AUTHENTICATED)? {
                requests.push(reader.with_request(|args| args.rest(0).map(<[u8]>::to_vec).collect()));
                reader.consume();
            }
        }
        Ok(requests)
    }

    #[test]
    fn requests_read_the_same_wherever_they_are_split() {
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut wire, mut sent) = (Vec::new(), Vec::new());
            for _ in 0..random.usize(1..6) {
                let word = |random: &mut fastrand::Rng| -> Vec<u8> {
                    (0..random.usize(0..120)).map(|_| b"\r\n$*\"' \\0a\x00\xff"[random.usize(..12)]).collect()
                };
                let args: Vec<_> = (0..random.usize(1..20)).map(|_| word(&mut random)).collect();
                if random.bool() {
                    wire.extend(format!("*{}\r\n", args.len()).bytes());
                    for arg in &args {
                        wire.extend([format!("${}\r\n", arg.len()).as_bytes(), arg, b"\r\n"].concat());
                    }
                } else {
                    for arg in &args {
                        let escaped: String = arg.iter().map(|byte| format!("\\x{byte:02x}")).collect();
                        wire.extend(format!("\"{escaped}\" ").bytes());
                    }
                    wire.extend(b"\r\n");
                }
                // An empty request may follow, which the reader must skip.
                wire.extend([&b""[..], b"\r\n", b"*0\r\n", b"*-1\r\n"][random.usize(..4)]);
                sent.push(args);
            }
            for size in [1, 2, random.usize(3..200), wire.len()] {
                assert_eq!(read_all(wire.chunks(size)).unwrap(), sent, "seed {seed}, pieces of {size}");
            }
        }
    }

    #[test]
    fn a_declared_length_allocates_nothing() {
        let mut reader = Reader::default();
        // These are the largest argument count and the largest argument length that are allowed.
        reader.buffer.extend_from_slice(b"*2147483647\r\n$536870912\r\n");
        assert_eq!(reader.has_request(AUTHENTICATED), Ok(false));
        assert!(reader.buffer.capacity() + reader.spans.capacity() < 100);
    }

    #[test]
    fn an_endless_line_is_refused() {
        let digits = "1".repeat(MAX_LINE_BYTES + 1);
        for (start, error) in
            [("", "inline request"), ("*", "mbulk count string"), ("*1\r\n$", "bulk count string")]
        {
            assert_eq!(read_all([start, &digits]), Err(protocol_error(&format!("too big {error}"))));
        }
    }
}
