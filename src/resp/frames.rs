//! Decodes the RESP3 output of our own [`Writer`](super::Writer) into [`Frame`]s, for clients in the same
//! process. The input is trusted to be complete and well formed.
//!
//! The redis-protocol crate's decoder is not used, because it reverses maps, refuses errors that are not
//! UTF-8, and panics or overflows the stack on some replies that a script can produce.

use bytes::Bytes;
use redis_protocol::resp3::types::{Resp3Frame, VerbatimStringFormat};

use super::number;
use crate::Frame;

/// The limit on nesting. Dropping a frame is recursive, so a deeper one could overflow the caller's stack.
const MAX_DEPTH: usize = 128;

const CRLF_LEN: usize = 2;

/// Decodes every frame in `output`. A frame that is nested too deeply is replaced by an error, which ends the
/// iteration.
#[inline]
pub(crate) fn frames(mut output: &[u8]) -> impl Iterator<Item = Frame> {
    std::iter::from_fn(move || {
        (!output.is_empty()).then(|| {
            take_frame(&mut output).unwrap_or_else(|| {
                output = &[];
                let data = format!("ERR the reply is nested more than {MAX_DEPTH} deep").into();
                Frame::SimpleError { data, attributes: None }
            })
        })
    })
}

/// Removes one frame from the front of `input`. Returns `None` if the frame is nested too deeply.
#[inline]
pub(crate) fn take_frame(input: &mut &[u8]) -> Option<Frame> {
    // `OK` is so common that it is decoded without allocating.
    if let Some(rest) = input.strip_prefix(b"+OK\r\n") {
        *input = rest;
        return Some(Frame::SimpleString { data: Bytes::from_static(b"OK"), attributes: None });
    }
    take_nested(input, MAX_DEPTH)
}

/// As [`take_frame`], allowing `depth_left` more levels of nesting.
fn take_nested(input: &mut &[u8], depth_left: usize) -> Option<Frame> {
    let line_end = input.iter().position(|&byte| byte == b'\r')?;
    let (type_byte, line, attributes) = (input[0], &input[1..line_end], None);
    *input = &input[line_end + CRLF_LEN..];
    let len = || usize::try_from(number::parse_integer(line)?).ok();
    let mut blob = || {
        let (blob, rest) = input.split_at(len()?);
        *input = &rest[CRLF_LEN..];
        Some(Bytes::copy_from_slice(blob))
    };
    Some(match type_byte {
        b':' => Frame::Number { data: number::parse_integer(line)?, attributes },
        b'_' => Frame::Null,
        b'+' => Frame::SimpleString { data: Bytes::copy_from_slice(line), attributes },
        b'-' => Frame::SimpleError { data: String::from_utf8_lossy(line).into_owned().into(), attributes },
        b',' => Frame::Double { data: str::from_utf8(line).ok()?.parse().ok()?, attributes },
        b'#' => Frame::Boolean { data: line == b"t", attributes },
        b'(' => Frame::BigNumber { data: Bytes::copy_from_slice(line), attributes },
        b'$' => Frame::BlobString { data: blob()?, attributes },
        b'=' => {
            let text = blob()?;
            let markdown = text.starts_with(b"mkd");
            let format = if markdown { VerbatimStringFormat::Markdown } else { VerbatimStringFormat::Text };
            Frame::VerbatimString { data: text.slice("txt:".len()..), format, attributes }
        }
        _ => {
            let count = len()? * elements_per_entry(type_byte);
            let depth_left = depth_left.checked_sub(1)?;
            aggregate(type_byte, (0..count).map(|_| take_nested(input, depth_left)).collect::<Option<_>>()?)
        }
    })
}

/// Each entry of a map (`%`) is two elements, a key and a value. In any other aggregate an entry is one
/// element.
#[inline]
fn elements_per_entry(type_byte: u8) -> usize {
    if type_byte == b'%' { 2 } else { 1 }
}

/// Builds the array, set, map or push that `type_byte` stands for. [`Frame`] cannot hold a map or set whose
/// keys are themselves collections, so such a map or set becomes an array, as in RESP2.
fn aggregate(type_byte: u8, data: Vec<Frame>) -> Frame {
    let attributes = None;
    let keys = || data.iter().step_by(elements_per_entry(type_byte));
    let has_hashable_keys = || keys().all(|key| key.kind().can_hash());
    match type_byte {
        b'>' => Frame::Push { data, attributes },
        b'~' if has_hashable_keys() => Frame::Set { data: data.into_iter().collect(), attributes },
        b'%' if has_hashable_keys() => {
            let mut items = data.into_iter();
            Frame::Map { data: std::iter::from_fn(|| items.next().zip(items.next())).collect(), attributes }
        }
        _ => Frame::Array { data, attributes },
    }
}

#[cfg(test)]
mod tests {
    use redis_protocol::resp3::decode::complete::decode_bytes;

    use super::*;
    use crate::resp::{Outcome, Protocol, Reply, Writer};

    fn written(write: impl FnOnce(&mut Writer) -> Outcome) -> Vec<u8> {
        let mut writer = Writer { protocol: Protocol::Resp3, ..Writer::default() };
        write(&mut writer).unwrap();
        writer.bytes
    }

    #[test]
    fn every_type_is_decoded_as_the_redis_protocol_crate_decodes_it() {
        let bytes = written(|out| {
            // One push frame contains all the values below.
            out.push(12)?;
            out.ok()?;
            out.status(b"two\r\nlines")?;
            out.error(b"ERR no")?;
            out.integer(i64::MIN)?;
            out.bulk(b"\r\n\xff")?;
            out.double(1.5e300)?;
            out.boolean(true)?;
            out.big_number(b"123")?;
            out.verbatim(*b"txt", b"text")?;
            out.null()?;
            out.set(1)?;
            out.integer(7)?;
            out.map(1)?;
            out.bulk(b"key")?;
            out.array(0)
        });
        let (expected, len) = decode_bytes(&bytes.clone().into()).unwrap().unwrap();
        assert_eq!((take_frame(&mut &bytes[..]), len), (Some(expected), bytes.len()));
    }

    #[test]
    fn a_map_keyed_by_an_array_becomes_an_array_and_very_deep_nesting_is_refused() {
        let keyed_by_array = written(|out| out.map(1).and(out.array(0)).and(out.null()));
        assert!(
            matches!(take_frame(&mut &keyed_by_array[..]), Some(Frame::Array { data, .. }) if data.len() == 2)
        );
        let deep = written(|out| (0..100_000).try_for_each(|_| out.array(1)).and(out.null()));
        assert_eq!(take_frame(&mut &deep[..]), None);
    }
}
