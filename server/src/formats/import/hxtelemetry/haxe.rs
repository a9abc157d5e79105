//! The part of Haxe's serialisation format that hxtelemetry uses.

use crate::formats::import::input::{Result, Stop, bad};
use crate::formats::import::limits;
use std::rc::Rc;

pub(super) enum Value {
    Null,
    Number(f64),
    /// Shared, because a few bytes can repeat a long string.
    Text(Rc<str>),
    Array(Vec<Value>),
    Object(Vec<(Rc<str>, Value)>),
}

impl Value {
    pub fn parse(bytes: &[u8]) -> Result<Self> {
        Parser {
            rest: bytes,
            strings: Vec::new(),
        }
        .value(0)
    }

    pub fn text(&self, key: &str) -> Option<&str> {
        if let Self::Text(text) = self.field(key)? {
            Some(text)
        } else {
            None
        }
    }

    /// `true` counts as 1.
    pub fn number(&self, key: &str) -> Option<f64> {
        if let Self::Number(number) = self.field(key)? {
            Some(*number).filter(|n| n.is_finite())
        } else {
            None
        }
    }

    fn field(&self, key: &str) -> Option<&Self> {
        let Self::Object(fields) = self else {
            return None;
        };
        fields
            .iter()
            .find(|(name, _)| **name == *key)
            .map(|(_, value)| value)
    }
}

struct Parser<'a> {
    rest: &'a [u8],
    strings: Vec<Rc<str>>,
}

impl Parser<'_> {
    fn value(&mut self, depth: usize) -> Result<Value> {
        if depth > limits::NESTING {
            bad!(
                "a message is nested more than {} deep, which is the limit",
                limits::NESTING
            );
        }
        Ok(match *self.rest.split_off_first().ok_or_else(unfinished)? {
            b'n' | b'k' | b'm' | b'p' => Value::Null,
            b'z' | b'f' => Value::Number(0.0),
            b't' => Value::Number(1.0),
            b'i' | b'd' => Value::Number(self.number()?),
            // A run of nulls in an array. Positions do not matter here, so one stands for all.
            b'u' => self.number().map(|_| Value::Null)?,
            b'y' => Value::Text(self.string()?),
            b'R' => {
                let index = self.number()? as usize;
                let Some(string) = self.strings.get(index) else {
                    bad!("a message cites an unknown string")
                };
                Value::Text(Rc::clone(string))
            }
            b'a' => {
                let mut items = Vec::new();
                while !self.eat(b'h') {
                    items.push(self.value(depth + 1)?);
                }
                Value::Array(items)
            }
            b'o' => {
                let mut fields = Vec::new();
                while !self.eat(b'g') {
                    let Value::Text(key) = self.value(depth + 1)? else {
                        bad!("a field's name is not text")
                    };
                    fields.push((key, self.value(depth + 1)?));
                }
                Value::Object(fields)
            }
            other => bad!(
                "a message holds the unsupported Haxe value {:?}",
                char::from(other)
            ),
        })
    }

    fn string(&mut self) -> Result<Rc<str>> {
        let length = self.number()? as usize;
        let encoded = self
            .eat(b':')
            .then(|| self.rest.split_off(..length))
            .flatten()
            .ok_or_else(unfinished)?;
        let string: Rc<str> = percent_encoding::percent_decode(encoded)
            .decode_utf8_lossy()
            .into();
        self.strings.push(Rc::clone(&string));
        Ok(string)
    }

    fn number(&mut self) -> Result<f64> {
        let length = self
            .rest
            .iter()
            .take_while(|byte| b"0123456789+-.eE".contains(byte))
            .count();
        let digits = self
            .rest
            .split_off(..length)
            .and_then(|digits| str::from_utf8(digits).ok());
        digits
            .and_then(|digits| digits.parse().ok())
            .ok_or_else(|| Stop::Bad("a message has a bad number".into()))
    }

    fn eat(&mut self, byte: u8) -> bool {
        self.rest
            .strip_prefix(&[byte])
            .inspect(|rest| self.rest = rest)
            .is_some()
    }
}

fn unfinished() -> Stop {
    Stop::Bad("a message ends in the middle of a value".into())
}
