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
const RUN: Shape = Shape(0, &[(3, TEXT)]);
const TABLES: Shape = Shape(0, &[(2, TEXT), (4, leaf::<v1::Module>()), (10, leaf::<v1::ZoneDescriptor>())]);
const POOL_CHANGE: Shape = Shape(size_of::<v1::PoolChange>(), &[(7, REACH)]);
const LANE: Shape = Shape(size_of::<v1::Lane>(), &[(6, leaf::<v1::Mark>())]);
const SNAPSHOT: Shape = Shape(0, &[(7, POOL_CHANGE), (12, LANE), (13, leaf::<v1::CounterValue>())]);
const BASELINE: Shape = Shape(0, &[(4, Shape(size_of::<v1::PoolBaseline>(), &[(2, REACH)]))]);
const SYMBOL: Shape = Shape(size_of::<v1::Symbol>(), &[(2, leaf::<v1::SourceFrame>())]);
const SYMBOLS: Shape = Shape(0, &[(1, SYMBOL), (2, TEXT)]);
const RECORD: Shape =
    Shape(size_of::<v1::Record>(), &[(1, RUN), (2, TABLES), (3, SNAPSHOT), (4, BASELINE), (6, SYMBOLS)]);
const BATCH: Shape = Shape(0, &[(1, RECORD)]);

/// Whether the structs that the batch decodes to fit in this many bytes. Bad encoding is left to the decoder.
pub(crate) fn fits(batch: &[u8], mut budget: usize) -> bool {
    spend(batch, &BATCH, &mut budget).is_some()
}

fn spend(mut bytes: &[u8], shape: &Shape, budget: &mut usize) -> Option<()> {
    *budget = budget.checked_sub(shape.0)?;
    while let Some((number, content)) = next_field(&mut bytes).filter(|_| !shape.1.is_empty()) {
        if let Some((_, inner)) = shape.1.iter().find(|field| field.0 == number) {
            spend(content, inner, budget)?;
        }
    }
    Some(())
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
