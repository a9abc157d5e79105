//! Splits a stream of JSON into single values, so that a trace is never held whole.
//!
//! Trace writers print their JSON by hand, and this repairs what they get wrong: unescaped backslashes,
//! quotes and control characters in names, and bare `NaN` and `Infinity`.

use crate::formats::import::input::{Input, Result, Stop, bad};
use crate::formats::import::limits;
use std::borrow::Cow;

pub(super) struct Splitter<'a, 'b> {
    pub input: &'a mut Input<'b>,
    value: Vec<u8>,
    /// The value is being skipped, so it need not be kept and has no limit.
    skipping: bool,
}

impl<'a, 'b> Splitter<'a, 'b> {
    pub fn new(input: &'a mut Input<'b>) -> Self {
        input.line = 1;
        Self {
            input,
            value: Vec::new(),
            skipping: false,
        }
    }

    /// The next byte that is not blank, without consuming it.
    pub fn peek(&mut self) -> Result<u8> {
        for _ in 0..limits::ITEM_BYTES {
            match self.input.peek()? {
                b'\n' => self.input.line += 1,
                b' ' | b'\t' | b'\r' => {}
                byte => return Ok(byte),
            }
            self.input.consume(1);
        }
        Err(Stop::over_limit("a run of blanks", limits::ITEM_BYTES))
    }

    /// `visit` must consume each element.
    pub fn array(&mut self, mut visit: impl FnMut(&mut Self) -> Result<()>) -> Result<()> {
        self.expect(b'[')?;
        while self.has_member(b']')? {
            visit(self)?;
        }
        Ok(())
    }

    /// `visit` gets each member's name, and must consume its value.
    pub fn object(&mut self, mut visit: impl FnMut(&str, &mut Self) -> Result<()>) -> Result<()> {
        self.expect(b'{')?;
        while self.has_member(b'}')? {
            visit(&self.key()?, self)?;
        }
        Ok(())
    }

    fn expect(&mut self, wanted: u8) -> Result<()> {
        match self.peek()? {
            found if found == wanted => self.input.consume(1),
            found => bad!(
                "expected {:?}, but found {:?}",
                char::from(wanted),
                char::from(found)
            ),
        }
        Ok(())
    }

    /// Moves to the next member of an array or object, or past its `close`. Spare commas do no harm.
    fn has_member(&mut self, close: u8) -> Result<bool> {
        while self.peek()? == b',' {
            self.input.consume(1);
        }
        let closed = self.peek()? == close;
        self.input.consume(closed.into());
        Ok(!closed)
    }

    /// An object member's name, and its colon.
    fn key(&mut self) -> Result<String> {
        let key = text_of(&String::from_utf8_lossy(self.value()?)).into_owned();
        self.expect(b':')?;
        Ok(key)
    }

    pub fn skip(&mut self) -> Result<()> {
        self.skipping = true;
        let outcome = self.value().map(drop);
        self.skipping = false;
        outcome
    }

    /// The next whole value, without blanks.
    pub fn value(&mut self) -> Result<&[u8]> {
        self.value.clear();
        let mut depth = 0_usize;
        loop {
            match self.peek()? {
                b'"' => self.string()?,
                byte @ (b'{' | b'[' | b'}' | b']' | b',' | b':') => {
                    match byte {
                        b'{' | b'[' if depth == limits::NESTING => {
                            bad!(
                                "the JSON is nested more than {} deep, which is the limit",
                                limits::NESTING
                            )
                        }
                        b'{' | b'[' => depth += 1,
                        _ if depth == 0 => {
                            bad!("expected a value, but found {:?}", char::from(byte))
                        }
                        b'}' | b']' => {
                            depth -= 1;
                            self.value.pop_if(|last| *last == b',');
                        }
                        _ => {}
                    }
                    self.value.push(byte);
                    self.input.consume(1);
                }
                _ => self.word()?,
            }
            if depth == 0 {
                return Ok(&self.value);
            }
            self.check_size()?;
        }
    }

    fn word(&mut self) -> Result<()> {
        let start = self.value.len();
        let next = self.copy_while(|byte| {
            byte.is_ascii_alphanumeric() || matches!(byte, b'+' | b'-' | b'.')
        })?;
        let word = self.value.get(start..).unwrap_or_default();
        let unsigned = word.strip_prefix(b"-").unwrap_or(word);
        if word.is_empty() && !self.skipping
            || !matches!(
                next,
                b',' | b'}' | b']' | b':' | b' ' | b'\t' | b'\r' | b'\n'
            )
        {
            bad!("{:?} cannot stand here in JSON", char::from(next));
        }
        if [&b"nan"[..], b"inf", b"infinity"]
            .iter()
            .any(|name| unsigned.eq_ignore_ascii_case(name))
        {
            self.value.truncate(start);
            self.value.extend(b"null");
        }
        // Keeps "1 2" from becoming 12.
        self.value
            .extend(next.is_ascii_whitespace().then_some(b' '));
        Ok(())
    }

    fn string(&mut self) -> Result<()> {
        self.input.consume(1);
        self.value.push(b'"');
        loop {
            let special = self.copy_while(|byte| byte != b'"' && byte != b'\\' && byte >= b' ')?;
            self.input.consume(1);
            match special {
                b'"' if matches!(
                    self.input.peek()?,
                    b',' | b':' | b'}' | b']' | b' ' | b'\t' | b'\r' | b'\n'
                ) =>
                {
                    self.value.push(b'"');
                    return Ok(());
                }
                b'"' => self.value.extend(b"\\\""),
                b'\\' => self.escape()?,
                control => {
                    self.input.line += u64::from(control == b'\n');
                    self.value.extend(format!("\\u{control:04x}").bytes());
                }
            }
        }
    }

    /// What follows a backslash. One that starts no escape, as in a Windows path, stands for itself.
    fn escape(&mut self) -> Result<()> {
        let next = self.input.peek()?;
        if next == b'u' {
            self.input.consume(1);
            let mut digits = Vec::new();
            while digits.len() < 4 && self.input.peek()?.is_ascii_hexdigit() {
                digits.push(self.input.byte()?);
            }
            self.value.extend(if digits.len() == 4 {
                &b"\\u"[..]
            } else {
                b"\\\\u"
            });
            self.value.extend(digits);
        } else if b"\"\\/bfnrt".contains(&next) {
            self.input.consume(1);
            self.value.extend([b'\\', next]);
        } else {
            self.value.extend(b"\\\\");
        }
        Ok(())
    }

    /// Gives the first byte that is not wanted, without consuming it.
    fn copy_while(&mut self, wanted: impl Fn(u8) -> bool) -> Result<u8> {
        loop {
            self.input.peek()?;
            let available = self.input.available()?;
            let count = available
                .iter()
                .position(|&byte| !wanted(byte))
                .unwrap_or(available.len());
            let next = available.get(count).copied();
            self.value.extend_from_slice(&available[..count]);
            self.input.consume(count);
            self.check_size()?;
            if let Some(next) = next {
                return Ok(next);
            }
        }
    }

    fn check_size(&mut self) -> Result<()> {
        if self.skipping {
            self.value.clear();
        } else if self.value.len() > limits::EVENT_BYTES {
            return Err(Stop::over_limit("one event", limits::EVENT_BYTES));
        }
        Ok(())
    }
}

/// A string's text, or anything else as it was written.
pub(super) fn text_of(json: &str) -> Cow<'_, str> {
    match json
        .strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
    {
        Some(escaped) if escaped.contains('\\') => {
            serde_json::from_str(json).map_or(escaped.into(), Cow::Owned)
        }
        plain => plain.unwrap_or(json).into(),
    }
}
