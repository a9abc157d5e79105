//! The bytes of a file: decompressed, limited, and counted so that an error can name its place.

use super::limits;
use bytesize::ByteSize;
use std::borrow::Cow;
use std::io::{self, Cursor, ErrorKind, Read};

const BUFFER_BYTES: usize = 64 << 10;

/// Why reading stopped early.
#[derive(Debug)]
pub(super) enum Stop {
    /// The file ends in the middle of something.
    Cut,
    /// The cause, in words for the user.
    Bad(String),
    /// The receiver of the records wants no more.
    Refused(anyhow::Error),
}

pub(super) type Result<T, E = Stop> = std::result::Result<T, E>;

/// Returns `Stop::Bad` with a formatted cause.
macro_rules! bad {
    ($($cause:tt)*) => { return Err($crate::formats::import::input::Stop::Bad(format!($($cause)*))) };
}
pub(super) use bad;

impl Stop {
    pub fn over_limit(what: &str, bytes: usize) -> Self {
        Self::Bad(format!(
            "{what} is over the limit of {}",
            ByteSize(bytes as u64)
        ))
    }
}

pub(super) struct Input<'a> {
    reader: Box<dyn Read + 'a>,
    buffer: Box<[u8]>,
    start: usize,
    end: usize,
    /// How many bytes have come from `reader`.
    received: u64,
    limit: u64,
    compressed: bool,
    ended: bool,
    /// An error that came after the bytes in `buffer`.
    failure: Option<io::Error>,
    /// The file is known to end too early.
    pub cut: bool,
    /// The line being read, from 1. It stays 0 in binary formats.
    pub line: u64,
}

impl<'a> Input<'a> {
    /// Reads a connection, which is neither compressed nor limited.
    pub fn live(reader: impl Read + 'a) -> Self {
        Self {
            reader: Box::new(reader),
            buffer: vec![0; BUFFER_BYTES].into(),
            start: 0,
            end: 0,
            received: 0,
            limit: u64::MAX,
            compressed: false,
            ended: false,
            failure: None,
            cut: false,
            line: 0,
        }
    }

    pub fn file(mut reader: impl Read + 'a) -> io::Result<Self> {
        let mut magic = Vec::new();
        reader.by_ref().take(4).read_to_end(&mut magic)?;
        let whole = Cursor::new(magic.clone()).chain(reader);
        let (reader, compressed): (Box<dyn Read>, bool) = match magic[..] {
            [0x1f, 0x8b, ..] => (Box::new(flate2::read::MultiGzDecoder::new(whole)), true),
            [0x28, 0xb5, 0x2f, 0xfd] => (Box::new(zstd::Decoder::new(whole)?), true),
            _ => (Box::new(whole), false),
        };
        // No binary format starts with a byte-order mark, and without one the bytes pass unchanged.
        let decoded = encoding_rs_io::DecodeReaderBytesBuilder::new()
            .utf8_passthru(true)
            .strip_bom(true)
            .build(reader);
        Ok(Self {
            limit: limits::FILE_BYTES,
            compressed,
            ..Self::live(decoded)
        })
    }

    pub fn limit_to(&mut self, bytes: u64) {
        self.limit = bytes;
    }

    /// The start of the file, to recognise it by. Call this before anything else.
    pub fn head(&mut self) -> Result<&[u8]> {
        while self.end < self.buffer.len() && !self.ended {
            self.receive();
        }
        self.available()
    }

    /// The next unread bytes; empty only at the end.
    #[inline]
    pub fn available(&mut self) -> Result<&[u8]> {
        if self.start == self.end {
            self.refill()?;
        }
        Ok(&self.buffer[self.start..self.end])
    }

    #[inline]
    pub fn consume(&mut self, bytes: usize) {
        self.start += bytes;
    }

    pub fn at_end(&mut self) -> Result<bool> {
        Ok(self.available()?.is_empty())
    }

    pub fn peek(&mut self) -> Result<u8> {
        self.available()?.first().copied().ok_or(Stop::Cut)
    }

    pub fn byte(&mut self) -> Result<u8> {
        self.peek().inspect(|_| self.consume(1))
    }

    pub fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        if let Some(&array) = self.available()?.first_chunk() {
            self.consume(N);
            return Ok(array);
        }
        let mut array = [0; N];
        for byte in &mut array {
            *byte = self.byte()?;
        }
        Ok(array)
    }

    /// Replaces `into` with the next `length` bytes. It grows as they arrive, never from the claim alone.
    pub fn bytes(&mut self, length: u64, into: &mut Vec<u8>) -> Result<()> {
        if length > limits::ITEM_BYTES as u64 {
            return Err(Stop::over_limit(
                &format!("an item that claims {length} bytes"),
                limits::ITEM_BYTES,
            ));
        }
        into.clear();
        while into.len() < length as usize {
            self.peek()?;
            let count = (self.end - self.start).min(length as usize - into.len());
            into.extend_from_slice(&self.buffer[self.start..][..count]);
            self.consume(count);
        }
        Ok(())
    }

    /// Replaces `line` with the next one, without its end, and says whether it had one. `None` after the last.
    pub fn next_line(&mut self, line: &mut Vec<u8>) -> Result<Option<bool>> {
        line.clear();
        self.line += 1;
        loop {
            let available = self.available()?;
            if available.is_empty() {
                return Ok((!line.is_empty()).then_some(false));
            }
            let end = available
                .iter()
                .position(|&byte| byte == b'\n' || byte == b'\r');
            let ends_in_return = end.is_some_and(|end| available[end] == b'\r');
            let count = end.unwrap_or(available.len());
            line.extend_from_slice(&available[..count]);
            self.consume(count + usize::from(end.is_some()));
            if line.len() > limits::ITEM_BYTES {
                return Err(Stop::over_limit("the line", limits::ITEM_BYTES));
            }
            if end.is_some() {
                if ends_in_return && self.available()?.starts_with(b"\n") {
                    self.consume(1);
                }
                return Ok(Some(true));
            }
        }
    }

    /// Notes a cut instead of failing, so that the importer goes on with what was whole.
    pub fn allow_cut(&mut self, outcome: Result<()>) -> Result<()> {
        match outcome {
            Err(Stop::Cut) => self.cut = true,
            other => other?,
        }
        Ok(())
    }

    pub fn place(&self) -> String {
        let offset = self.received - (self.end - self.start) as u64;
        match self.line {
            0 if self.compressed => format!("byte {offset} after decompression"),
            0 => format!("byte {offset}"),
            line => format!("line {line} (byte {offset})"),
        }
    }

    fn refill(&mut self) -> Result<()> {
        (self.start, self.end) = (0, 0);
        while self.end == 0 && !self.ended {
            self.receive();
        }
        if self.received > self.limit {
            return Err(Stop::over_limit(
                "the decompressed file",
                self.limit as usize,
            ));
        }
        match self.failure.take() {
            Some(error) if self.compressed => bad!("the compressed data is damaged ({error})"),
            Some(error) => bad!("{error}"),
            None => Ok(()),
        }
    }

    fn receive(&mut self) {
        match self.reader.read(&mut self.buffer[self.end..]) {
            Ok(count) => {
                self.ended = count == 0;
                self.end += count;
                self.received += count as u64;
            }
            Err(error) if error.kind() == ErrorKind::Interrupted => {}
            Err(error) => {
                self.ended = true;
                self.cut = matches!(
                    error.kind(),
                    ErrorKind::UnexpectedEof | ErrorKind::ConnectionReset
                );
                self.failure = (!self.cut).then_some(error);
            }
        }
    }
}

/// Bytes that are not UTF-8 become U+FFFD, which the builder reports when it ends up in a name.
pub(super) fn text(bytes: &[u8]) -> Cow<'_, str> {
    String::from_utf8_lossy(bytes)
}

/// As much of a line as an error quotes.
pub(super) fn excerpt(text: &str) -> String {
    format!("{:.40}", text.trim())
}
