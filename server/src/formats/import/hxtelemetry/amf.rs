//! The greeting: one flat object in Flash's AMF3 encoding.

use crate::formats::import::input::{Input, Result, bad, text};

/// A real greeting has four.
const MAX_FIELDS: usize = 16;

/// An anonymous object with named fields only.
pub(super) const OBJECT_START: [u8; 3] = [0x0a, 0x0b, 0x01];

#[derive(Default)]
pub(super) struct Greeting {
    pub app: String,
    /// A Haxe-serialised array.
    pub activities: String,
}

pub(super) fn greeting(input: &mut Input) -> Result<Greeting> {
    if input.array()? != OBJECT_START {
        bad!(
            "this is not an hxtelemetry greeting; if it is Flash's own telemetry, that is not supported"
        );
    }
    let (mut greeting, mut is_haxe, mut strings) = (Greeting::default(), false, Vec::new());
    for _ in 0..MAX_FIELDS {
        let key = string(input, &mut strings)?;
        match (key.as_str(), is_haxe) {
            ("", true) => return Ok(greeting),
            ("", false) => {
                bad!("this is Flash's own telemetry, which is not supported; hxtelemetry's is")
            }
            _ => {}
        }
        match (input.byte()?, key.as_str()) {
            (3, "hxt") => is_haxe = true,
            (0..=3, _) => {}
            (4, _) => drop(integer(input)?),
            (5, _) => drop(input.array::<8>()?),
            (6, "value") => greeting.app = string(input, &mut strings)?,
            (6, "activity_descriptors") => greeting.activities = string(input, &mut strings)?,
            (6, _) => drop(string(input, &mut strings)?),
            (marker, _) => bad!("the greeting holds a value of the unsupported AMF3 type {marker}"),
        }
    }
    bad!("the greeting has more than {MAX_FIELDS} fields")
}

/// Either new text, or the number of an earlier string.
fn string(input: &mut Input, earlier: &mut Vec<String>) -> Result<String> {
    let header = integer(input)?;
    if header & 1 == 0 {
        let Some(string) = earlier.get(header as usize >> 1) else {
            bad!("the greeting cites an unknown string")
        };
        return Ok(string.clone());
    }
    let mut bytes = Vec::new();
    input.bytes((header >> 1).into(), &mut bytes)?;
    let string = text(&bytes).into_owned();
    earlier.extend((!string.is_empty()).then(|| string.clone()));
    Ok(string)
}

/// Up to three bytes of seven bits, most significant first, and then one of eight.
fn integer(input: &mut Input) -> Result<u32> {
    let mut value = 0;
    for _ in 0..3 {
        let byte = input.byte()?;
        value = value << 7 | u32::from(byte & 0x7f);
        if byte < 0x80 {
            return Ok(value);
        }
    }
    Ok(value << 8 | u32::from(input.byte()?))
}
