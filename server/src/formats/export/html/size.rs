//! Makes the answers fit their room, by halving their detail until they do. Totals never change.

use super::Exchange;
use super::answers::{NODES, ROWS};
use crate::formats::export::markup::abridged;
use crate::formats::export::prune;
use anyhow::{Result, bail};
use flate2::Compression;
use flate2::write::GzEncoder;
use heapline_proto::v1::answer::Kind;
use heapline_proto::v1::{Answer, StackFrame};
use prost::Message;
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use std::io::Write;

/// What a browser has to unpack and keep.
const MOST_UNPACKED_BYTES: usize = 24 << 20;
const HALVINGS: u32 = 7;

struct Detail {
    rows: usize,
    nodes: usize,
    holders: usize,
    frames: usize,
    letters: usize,
}

impl Detail {
    fn halved(times: u32) -> Self {
        Self {
            rows: (ROWS as usize >> times).max(3),
            nodes: NODES as usize >> times,
            holders: (500 >> times).max(10),
            frames: (1024 >> times).max(16),
            letters: (2048 >> times).max(200),
        }
    }
}

/// The notes join the overview's warnings, with one more if detail was given up.
pub(super) fn pack(
    mut exchanges: Vec<Exchange>,
    notes: &mut Vec<String>,
    room: usize,
) -> Result<Vec<u8>> {
    let given = notes.len();
    for times in 0..=HALVINGS {
        let detail = Detail::halved(times);
        notes.truncate(given);
        notes.extend((times > 0).then(|| {
            format!(
                "To stay under 2 MB, the page keeps at most {} rows of a table, {} boxes of a graph and {} frames of a stack. Totals are whole.",
                detail.rows, detail.nodes, detail.frames
            )
        }));
        let mut bytes = Vec::new();
        for Exchange { view, answer } in &mut exchanges {
            detail.apply(answer)?;
            let mut answer = answer.clone();
            if let Kind::Overview(overview) = &mut answer {
                overview.warnings.extend(notes.iter().cloned());
            }
            view.encode_length_delimited(&mut bytes)?;
            Answer { kind: Some(answer) }.encode_length_delimited(&mut bytes)?;
        }
        if bytes.len() <= MOST_UNPACKED_BYTES {
            let mut packer = GzEncoder::new(Vec::new(), Compression::default());
            packer.write_all(&bytes)?;
            let packed = packer.finish()?;
            if packed.len() <= room {
                return Ok(packed);
            }
        }
    }
    bail!("even the least of this run does not fit a page; export a range of it")
}

impl Detail {
    fn apply(&self, answer: &mut Kind) -> Result<()> {
        match answer {
            Kind::Flame(flame) | Kind::DiffFlame(flame) => {
                prune::flame(flame, self.nodes);
                self.abridge(&mut flame.functions)
            }
            Kind::Cpu(tree) => {
                let before = tree.nodes.len();
                prune::nodes(&mut tree.nodes, |node| node.samples, self.nodes);
                tree.omitted += (before - tree.nodes.len()) as u32;
                self.abridge(&mut tree.nodes)
            }
            Kind::Sites(table) => {
                table.rows.truncate(self.rows);
                (table.rows.iter_mut()).for_each(|row| self.cut(&mut row.stack));
                self.abridge(table)
            }
            Kind::Diff(diff) => {
                diff.rows.truncate(self.rows);
                (diff.rows.iter_mut()).for_each(|row| self.cut(&mut row.stack));
                self.abridge(diff)
            }
            Kind::Holders(holders) => {
                prune::nodes(&mut holders.rows, |row| row.retained_bytes, self.holders);
                let sites = holders.rows.iter_mut().flat_map(|row| &mut row.site);
                sites.for_each(|site| self.cut(&mut site.stack));
                self.abridge(holders)
            }
            Kind::Waits(table) => {
                table.locks.truncate(self.rows);
                let locks = table.locks.iter_mut();
                let parties =
                    locks.flat_map(|lock| lock.waiters.iter_mut().chain(&mut lock.enders));
                let places = parties.flat_map(|party| &mut party.place);
                places.for_each(|place| place.stack.truncate(self.frames));
                self.abridge(table)
            }
            Kind::Findings(findings) => self.abridge(findings),
            Kind::Source(source) => self.abridge(source),
            Kind::Overview(overview) => self.abridge(overview),
            Kind::Runs(runs) => self.abridge(runs),
            _ => Ok(()),
        }
    }

    fn cut(&self, stack: &mut Vec<StackFrame>) {
        if stack.len() > self.frames {
            let note = "[outer frames left out of this page]";
            stack.truncate(self.frames - 1);
            stack.push(StackFrame {
                function: note.into(),
                short_name: note.into(),
                ..StackFrame::default()
            });
        }
    }

    /// Shortens every text of a message, in whichever field.
    fn abridge<T: Serialize + DeserializeOwned>(&self, message: &mut T) -> Result<()> {
        let mut fields = serde_json::to_value(&*message)?;
        let (mut waiting, mut changed) = (vec![&mut fields], false);
        while let Some(value) = waiting.pop() {
            match value {
                Value::String(text) if text.len() > self.letters => {
                    (*text, changed) = (abridged(text, self.letters), true);
                }
                Value::Array(items) => waiting.extend(items),
                Value::Object(fields) => waiting.extend(fields.values_mut()),
                _ => {}
            }
        }
        if changed {
            *message = serde_json::from_value(fields)?;
        }
        Ok(())
    }
}
