//! Two bytes of a batch can decode to a struct of hundreds, so a batch is weighed before it is decoded.

use crate::v1;
use prost::encoding::{WireType, decode_key, decode_varint};

/// A message's size in memory, and its fields that hold further messages or repeated texts.
struct Shape(usize, &'static [(u32, Shape)]);

const fn leaf<T>() -> Shape {
    Shape(size_of::<T>(), &[])
}

const TEXT: Shape = leaf::<String>();
const REACH: Shape = leaf::<v1::PeakReach>();
const RUN: Shape = Shape(0, &[(3, TEXT), (31, leaf::<(String, String)>())]);
const TABLES: Shape = Shape(
    0,
    &[
        (2, TEXT),
        (4, leaf::<v1::Module>()),
        (10, leaf::<v1::ZoneDescriptor>()),
    ],
);
const POOL_CHANGE: Shape = Shape(size_of::<v1::PoolChange>(), &[(7, REACH)]);
const LANE: Shape = Shape(size_of::<v1::Lane>(), &[(6, leaf::<v1::Mark>())]);
const SNAPSHOT: Shape = Shape(
    0,
    &[
        (7, POOL_CHANGE),
        (12, LANE),
        (13, leaf::<v1::CounterValue>()),
    ],
);
const BASELINE: Shape = Shape(
    0,
    &[
        (4, Shape(size_of::<v1::PoolBaseline>(), &[(2, REACH)])),
        (7, leaf::<(u32, f64)>()),
    ],
);
const SYMBOL: Shape = Shape(size_of::<v1::Symbol>(), &[(2, leaf::<v1::SourceFrame>())]);
const SYMBOLS: Shape = Shape(0, &[(1, SYMBOL), (2, TEXT)]);
const RECORD: Shape = Shape(
    size_of::<v1::Record>(),
    &[
        (1, RUN),
        (2, TABLES),
        (3, SNAPSHOT),
        (4, BASELINE),
        (6, SYMBOLS),
        (7, Shape(0, &[(6, leaf::<v1::HeapPeriod>())])),
        (12, Shape(0, &[(8, leaf::<v1::ScanRoot>())])),
    ],
);
const BATCH: Shape = Shape(0, &[(1, RECORD)]);

/// Whether the structs that the batch decodes to fit in this many bytes. Bad encoding is left to the decoder.
pub(crate) fn fits(batch: &[u8], mut budget: usize) -> bool {
    spend(batch, &BATCH, &mut budget).is_some()
}

/// Whether a reader can pick from the record without decoding all of it: it is of one kind, and a snapshot's
/// numbers and times come before its parts. Protobuf allows other layouts, which no usual encoder writes.
pub(crate) fn is_plain(mut record: &[u8]) -> bool {
    const SNAPSHOT: u32 = 3;
    const POOLS: u32 = 7;
    let Some((kind, mut content)) = next_plain_field(&mut record).filter(|_| record.is_empty())
    else {
        return false;
    };
    let mut is_in_parts = false;
    while kind == SNAPSHOT && !content.is_empty() {
        let Some((number, mut part)) = next_plain_field(&mut content) else {
            return false;
        };
        is_in_parts |= number >= POOLS;
        while number == POOLS && !part.is_empty() {
            if next_plain_field(&mut part).is_none() {
                return false;
            }
        }
        if is_in_parts && number < POOLS {
            return false;
        }
    }
    true
}

fn spend(mut bytes: &[u8], shape: &Shape, budget: &mut usize) -> Option<()> {
    *budget = budget.checked_sub(shape.0)?;
    // Reading past the end would allocate an error.
    while !bytes.is_empty()
        && !shape.1.is_empty()
        && let Some((number, content)) = next_field(&mut bytes)
    {
        if let Some((_, inner)) = shape.1.iter().find(|field| field.0 == number) {
            spend(content, inner, budget)?;
        }
    }
    Some(())
}

/// Refuses the two ends of a group, which proto3 lacks.
pub(crate) fn next_plain_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let is_group = matches!(
        decode_key(&mut &**bytes).ok()?.1,
        WireType::StartGroup | WireType::EndGroup
    );
    next_field(bytes).filter(|_| !is_group)
}

/// A field's number, and its content if that has a length.
fn next_field<'a>(bytes: &mut &'a [u8]) -> Option<(u32, &'a [u8])> {
    let (number, wire_type) = decode_key(bytes).ok()?;
    let length = match wire_type {
        WireType::Varint => decode_varint(bytes).map(|_| 0).ok()?,
        WireType::LengthDelimited => decode_varint(bytes).ok()? as usize,
        WireType::SixtyFourBit => 8,
        WireType::ThirtyTwoBit => 4,
        WireType::StartGroup | WireType::EndGroup => 0,
    };
    Some((number, bytes.split_off(..length)?))
}

#[cfg(test)]
mod tests {
    use super::*;
    use protox::prost_reflect::{Kind, MessageDescriptor};

    /// The repeated texts and messages under `message` that its shape leaves out.
    fn unweighed(message: &MessageDescriptor, shape: Option<&Shape>) -> Vec<String> {
        let mut names = Vec::new();
        for field in message.fields() {
            let inner =
                shape.and_then(|shape| shape.1.iter().find(|inner| inner.0 == field.number()));
            let is_repeated = field.is_list() || field.is_map();
            let is_struct = matches!(field.kind(), Kind::Message(_) | Kind::String | Kind::Bytes);
            if is_repeated && is_struct && inner.is_none_or(|inner| inner.1.0 == 0) {
                names.push(field.full_name().to_owned());
            }
            if let Kind::Message(message) = field.kind() {
                names.extend(unweighed(&message, inner.map(|inner| &inner.1)));
            }
        }
        names
    }

    #[test]
    fn every_repeated_part_of_the_schema_is_weighed() {
        let mut compiler = protox::Compiler::new([env!("CARGO_MANIFEST_DIR")]).unwrap();
        let schema = compiler
            .open_file("heapline/v1/stream.proto")
            .unwrap()
            .descriptor_pool();
        let batch = schema.get_message_by_name("heapline.v1.Batch").unwrap();
        assert_eq!(unweighed(&batch, Some(&BATCH)), [""; 0]);
        assert!(unweighed(&batch, None).len() > 10);
    }
}
