//! Reads a profile one field at a time. Its strings often come last, so nothing can be resolved yet.

use crate::formats::import::input::{Input, Result, Stop, bad, text};
use crate::formats::import::limits;
use crate::formats::pprof_schema::{Function, Label, Location, Mapping, Sample, ValueType, field};
use prost::Message;
use rustc_hash::FxHashMap;

const MAX_COMMENTS: usize = 256;

#[derive(Default)]
pub(super) struct Profile {
    pub sample_types: Vec<ValueType>,
    /// The summed values of each distinct stack, leaf first, with its text labels.
    pub samples: FxHashMap<(Vec<u64>, Vec<Label>), Vec<i64>>,
    pub mappings: FxHashMap<u64, Mapping>,
    pub locations: FxHashMap<u64, Location>,
    pub functions: FxHashMap<u64, Function>,
    pub strings: Vec<String>,
    /// String ids.
    pub drop_frames: u64,
    pub keep_frames: u64,
    pub time_ns: u64,
    pub duration_ns: u64,
    pub period_type: ValueType,
    pub period: u64,
    /// String ids. Packed ones, which our export does not write, are skipped.
    pub comments: Vec<u64>,
    pub default_sample_type: u64,
}

impl Profile {
    pub fn read(&mut self, input: &mut Input) -> Result<()> {
        input.limit_to(limits::PPROF_BYTES);
        let mut bytes = Vec::new();
        while !input.at_end()? {
            let key = varint(input)?;
            let number = u32::try_from(key >> 3).unwrap_or(0);
            match key & 7 {
                0 if number > 0 => self.set_number(number, varint(input)?),
                2 if number > 0 => {
                    let length = varint(input)?;
                    input.bytes(length, &mut bytes)?;
                    self.add(number, &bytes)?;
                }
                wire_type => {
                    bad!("a profile has no field {number} of protobuf wire type {wire_type}")
                }
            }
        }
        Ok(())
    }

    fn set_number(&mut self, number: u32, value: u64) {
        match number {
            field::DROP_FRAMES => self.drop_frames = value,
            field::KEEP_FRAMES => self.keep_frames = value,
            field::TIME_NS => self.time_ns = value,
            field::DURATION_NS => self.duration_ns = value,
            field::PERIOD => self.period = value,
            field::COMMENT if self.comments.len() < MAX_COMMENTS => self.comments.push(value),
            field::DEFAULT_SAMPLE_TYPE => self.default_sample_type = value,
            _ => {}
        }
    }

    fn add(&mut self, number: u32, bytes: &[u8]) -> Result<()> {
        match number {
            field::SAMPLE_TYPE => self.sample_types.push(decode(bytes)?),
            field::PERIOD_TYPE => self.period_type = decode(bytes)?,
            field::SAMPLE => self.add_sample(decode(bytes)?)?,
            field::MAPPING => define(&mut self.mappings, decode(bytes)?, |mapping| mapping.id)?,
            field::LOCATION => define(&mut self.locations, decode(bytes)?, |location| location.id)?,
            field::FUNCTION => define(&mut self.functions, decode(bytes)?, |function| function.id)?,
            field::STRING if bytes.len() > limits::STRING_BYTES => {
                return Err(Stop::over_limit("a string", limits::STRING_BYTES));
            }
            field::STRING => self.strings.push(text(bytes).into()),
            _ => {}
        }
        if self
            .strings
            .len()
            .max(self.sample_types.len())
            .max(self.samples.len())
            > limits::TABLE_ROWS
        {
            bad!(
                "a table has more than {} rows, which is the limit",
                limits::TABLE_ROWS
            );
        }
        Ok(())
    }

    fn add_sample(&mut self, mut sample: Sample) -> Result<()> {
        sample.labels.retain(|label| label.text != 0);
        let count = sample.values.len();
        let sums = self
            .samples
            .entry((sample.locations, sample.labels))
            .or_insert_with(|| vec![0; count]);
        if sums.len() != count {
            bad!(
                "a sample has {count} values, and an earlier one has {}",
                sums.len()
            );
        }
        for (sum, value) in sums.iter_mut().zip(sample.values) {
            let Some(more) = sum.checked_add(value) else {
                bad!("a stack's total does not fit in 63 bits")
            };
            *sum = more;
        }
        Ok(())
    }
}

fn define<T>(table: &mut FxHashMap<u64, T>, row: T, id: impl Fn(&T) -> u64) -> Result<()> {
    let id = id(&row);
    if table.insert(id, row).is_some() {
        bad!("id {id} is defined twice");
    }
    Ok(())
}

fn decode<T: Message + Default>(bytes: &[u8]) -> Result<T> {
    T::decode(bytes).map_err(|error| Stop::Bad(error.to_string()))
}

fn varint(input: &mut Input) -> Result<u64> {
    let mut value = 0;
    for shift in (0..64).step_by(7) {
        let byte = input.byte()?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok(value);
        }
    }
    bad!("a number is longer than ten bytes")
}
