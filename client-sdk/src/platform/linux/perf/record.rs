//! What the kernel writes to a ring.

use super::{Sample, ring::Words};
use crate::platform::linux::inspect::Mapping;

const LOST: u32 = 2;
const RENAMED: u32 = 3;
const ENDED: u32 = 4;
const STARTED: u32 = 7;
const SAMPLE: u32 = 9;
const MAPPED: u32 = 10;
const SWITCHED: u32 = 14;

const BY_EXEC: u64 = 1 << (32 + 13);
const SWITCHED_OUT: u64 = 1 << (32 + 13);
const PREEMPTED: u64 = 1 << (32 + 14);

/// The thread, the time and the event, with which a sample begins and every other record ends.
const STAMP_WORDS: usize = 3;

pub(crate) struct Record<'a> {
    pub process: u32,
    pub thread: u32,
    pub time_ns: u64,
    /// Inherited events have the id of their first ancestor.
    pub event: u64,
    header: u64,
    body: Words<'a>,
}

pub(crate) enum Content<'a> {
    Sample(Sample<'a>),
    Left {
        preempted: bool,
    },
    Arrived,
    /// Code was mapped. Nothing tells of its unmapping.
    Mapped(Mapping),
    Exec,
    /// The id of a new thread, which the record's thread has started.
    Started(u32),
    Ended,
    /// So many records of any kind found no room before this one.
    Lost(u64),
}

impl<'a> Record<'a> {
    pub(super) fn new(words: Words<'a>) -> Option<Self> {
        let header = words.get(0)?;
        let len = words.len.checked_sub(1 + STAMP_WORDS)?;
        let (stamp, body) = match header as u32 {
            SAMPLE => (1, 1 + STAMP_WORDS),
            _ => (1 + len, 1),
        };
        let who = words.get(stamp)?;
        Some(Self {
            process: who as u32,
            thread: (who >> 32) as u32,
            time_ns: words.get(stamp + 1)?,
            event: words.get(stamp + 2)?,
            header,
            body: words.part(body, len)?,
        })
    }

    pub fn bytes(&self) -> usize {
        (self.header >> 48) as usize
    }

    pub fn content(&self) -> Option<Content<'a>> {
        let Self { header, body, .. } = *self;
        Some(match header as u32 {
            SAMPLE => Content::Sample(Sample::new(body)?),
            SWITCHED if header & SWITCHED_OUT == 0 => Content::Arrived,
            SWITCHED => Content::Left {
                preempted: header & PREEMPTED != 0,
            },
            MAPPED => {
                let start = body.get(1)?;
                let path = (8..)
                    .map_while(|at| body.get(at))
                    .flat_map(u64::to_le_bytes);
                Content::Mapped(Mapping {
                    range: start..start.checked_add(body.get(2)?)?,
                    offset: body.get(3)?,
                    inode: body.get(5)?,
                    path: Mapping::path_from(
                        &path.take_while(|&byte| byte != 0).collect::<Vec<_>>(),
                    ),
                })
            }
            RENAMED if header & BY_EXEC != 0 => Content::Exec,
            STARTED if body.get(0)? as u32 == self.process => Content::Started(body.get(1)? as u32),
            ENDED => Content::Ended,
            LOST => Content::Lost(body.get(1)?),
            _ => return None,
        })
    }
}
