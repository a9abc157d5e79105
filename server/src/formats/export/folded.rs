//! Folded stacks: `root;caller;leaf 123`. A script's frame is `name (file:line)`, and a wait ends in its kind.

use crate::model::Model;
use crate::model::program::StackId;
use crate::model::time::waits::WaitSums;
use crate::query::heap::SiteFigures;
use crate::query::time::{Samples, kind_name};
use crate::run::RunState;
use heapline_proto::v1::{Metric, WaitKind};
use std::borrow::Cow;
use std::collections::HashMap;
use std::io::{self, Write};

pub(super) fn write_heap(
    figures: &SiteFigures,
    metric: Metric,
    output: &mut dyn Write,
) -> io::Result<()> {
    let model = &figures.selection.run.model;
    let weights = figures
        .weights(metric)
        .map(|(site, weight)| (model.tables.sites[site].stack, None, weight));
    write(model, weights, output)
}

pub(super) fn write_cpu(
    run: &RunState,
    samples: &Samples,
    output: &mut dyn Write,
) -> io::Result<()> {
    let weights = samples
        .stacks()
        .map(|(stack, periods)| (stack, None, periods.try_into().unwrap_or(i64::MAX)));
    write(&run.model, weights, output)
}

pub(super) fn write_waits(
    run: &RunState,
    waits: &WaitSums,
    output: &mut dyn Write,
) -> io::Result<()> {
    let blame = run.model.blame();
    let weights = waits.by_cause.iter().map(|((_, cause), sum)| {
        let call = run.model.tables.name(cause.call);
        let (kind, _) = blame.awaited((cause.kind, 0), call, cause.stack);
        (
            cause.stack,
            Some(kind),
            sum.wait_ns.try_into().unwrap_or(i64::MAX),
        )
    });
    write(&run.model, weights, output)
}

fn write(
    model: &Model,
    weights: impl Iterator<Item = (StackId, Option<WaitKind>, i64)>,
    output: &mut dyn Write,
) -> io::Result<()> {
    let code = &model.code;
    let mut lines = HashMap::<(Vec<(u32, u32)>, Option<WaitKind>), i64>::new();

    for (stack, kind, weight) in weights {
        let mut functions = Vec::new();
        code.walk(&model.tables, stack, |frame| {
            let is_script = code.function(frame.function).is_script();
            functions.push((frame.function, if is_script { frame.line } else { 0 }));
        });
        functions.reverse();
        let sum = lines.entry((functions, kind)).or_default();
        *sum = sum.wrapping_add(weight);
    }

    // The format has no escapes: `;` parts frames, and a line break parts stacks.
    let clean = |name: &str| name.replace(';', ",").replace(char::is_control, " ");
    let names: Vec<String> = code
        .functions
        .iter()
        .map(|function| clean(&function.name))
        .collect();
    let mut lines: Vec<_> = lines
        .into_iter()
        .filter(|&(_, weight)| weight != 0)
        .collect();
    lines.sort_unstable_by(|((a, a_kind), _), ((b, b_kind), _)| {
        let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let name = |&(id, line): &(u32, u32)| (&names[id as usize], id, line);
        (a.get(shared).map(name), a_kind).cmp(&(b.get(shared).map(name), b_kind))
    });
    for ((functions, kind), weight) in lines {
        let spell = |&(id, line): &(u32, u32)| match code.function(id).is_script() {
            true => format!(
                "{} ({}:{line})",
                names[id as usize],
                clean(code.unit_of(id))
            )
            .into(),
            false => Cow::Borrowed(names[id as usize].as_str()),
        };
        let kind = kind.map(|kind| format!("[{}]", kind_name(kind)).into());
        let stack: Vec<_> = functions.iter().map(spell).chain(kind).collect();
        writeln!(output, "{} {weight}", stack.join(";"))?;
    }
    Ok(())
}
