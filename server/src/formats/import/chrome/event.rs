//! One trace event. Producers disagree about the type of nearly every field, so each is converted on use.

use crate::formats::import::input::{Result, Stop};
use crate::formats::import::json::text_of;
use serde::Deserialize;
use serde_json::value::RawValue;
use std::borrow::Cow;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Default, Deserialize)]
pub(super) struct Field<'a>(#[serde(borrow)] Option<&'a RawValue>);

#[derive(Default, Deserialize)]
#[serde(
    default,
    bound(deserialize = "'de: 'a"),
    expecting = "an event, which is an object"
)]
pub(super) struct Event<'a> {
    pub ph: Field<'a>,
    pub ts: Field<'a>,
    pub dur: Field<'a>,
    pub pid: Field<'a>,
    pub tid: Field<'a>,
    pub name: Field<'a>,
    pub cat: Field<'a>,
    pub id: Field<'a>,
    pub id2: Field<'a>,
    pub args: Field<'a>,
    /// In our own export, what a zone allocated.
    pub heap: Field<'a>,
    /// In our own export, what a `C` event's value is, and all that a gauge was given.
    pub role: Field<'a>,
    pub given: Field<'a>,
    /// A sample's stack frame, in the top-level `samples`.
    pub sf: Field<'a>,
    pub weight: Field<'a>,
    /// A frame's caller, in the top-level `stackFrames`.
    pub parent: Field<'a>,
}

impl<'a> Event<'a> {
    pub fn parse(json: &'a str) -> Result<Self> {
        serde_json::from_str(json).map_err(|error| {
            let cause = error.to_string();
            Stop::Bad(format!(
                "bad JSON in the event that ends here: {}",
                cause.split(" at line").next().unwrap_or("")
            ))
        })
    }
}

impl<'a> Field<'a> {
    pub fn is_present(self) -> bool {
        self.0.is_some()
    }

    /// A string's text, or anything else as it was written. Empty if absent.
    pub fn text(self) -> Cow<'a, str> {
        self.0.map_or("".into(), |raw| text_of(raw.get()))
    }

    /// A process or thread id, which is the same whether written as 7, 7.0 or "7".
    pub fn id(self) -> Cow<'a, str> {
        self.0
            .and_then(|raw| raw.get().strip_suffix(".0"))
            .map_or_else(|| self.text(), Cow::Borrowed)
    }

    pub fn number(self) -> Option<f64> {
        self.text()
            .trim()
            .parse()
            .ok()
            .filter(|number: &f64| number.is_finite())
    }

    /// The field holds microseconds.
    pub fn nanoseconds(self) -> Option<i64> {
        nanoseconds(&self.text())
    }

    /// Empty unless this is an object.
    pub fn members(self) -> BTreeMap<Cow<'a, str>, Self> {
        self.parse().unwrap_or_default()
    }

    pub fn member(self, key: &str) -> Self {
        self.members().remove(key).unwrap_or_default()
    }

    pub fn parse<T: Deserialize<'a>>(self) -> Option<T> {
        serde_json::from_str(self.0?.get()).ok()
    }
}

/// Works on the digits, because at Unix times an `f64` of microseconds is too coarse for zones to nest.
pub(super) fn nanoseconds(microseconds: &str) -> Option<i64> {
    let (mantissa, exponent) = microseconds
        .trim()
        .split_once(['e', 'E'])
        .unwrap_or((microseconds.trim(), "0"));
    let (sign, mantissa) = mantissa
        .strip_prefix('-')
        .map_or((1, mantissa), |rest| (-1, rest));
    let (whole, fraction) = mantissa.split_once('.').unwrap_or((mantissa, ""));
    let digits = || whole.bytes().chain(fraction.bytes());
    if whole.len() + fraction.len() == 0 || !digits().all(|digit| digit.is_ascii_digit()) {
        return None;
    }
    // One digit beyond the nanoseconds is kept, to round by.
    let kept = (whole.len() as i64 + 4 + i64::from(exponent.parse::<i8>().ok()?)).max(0) as usize;
    let mut digits = digits().chain(std::iter::repeat(b'0')).take(kept);
    let tenths = digits.try_fold(0_u128, |value, digit| {
        value.checked_mul(10)?.checked_add((digit - b'0').into())
    })?;
    Some(sign * i64::try_from(tenths.checked_add(5)? / 10).ok()?)
}

#[cfg(test)]
mod tests {
    use super::nanoseconds;

    #[test]
    fn times_keep_every_nanosecond() {
        let cases = [
            ("1712195496004644.183", Some(1_712_195_496_004_644_183)),
            ("4000000000000000.001", Some(4_000_000_000_000_000_001)),
            ("-1891000", Some(-1_891_000_000)),
            ("1.5e3", Some(1_500_000)),
            ("25E-4", Some(3)),
            ("0.0999999999", Some(100)),
            ("1e-30", Some(0)),
            ("1e30", None),
            ("0x10", None),
            ("", None),
        ];
        for (text, expected) in cases {
            assert_eq!(nanoseconds(text), expected, "{text}");
        }
    }
}
