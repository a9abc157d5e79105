//! Folded stacks: `root;caller;leaf 123`.

use super::{Options, Weight};
use crate::query::{Selection, SiteFigures, default_metric, time_interval};
use crate::run::RunState;
use anyhow::Result;
use std::collections::HashMap;
use std::io::Write;

pub(super) fn write(run: &RunState, options: &Options, output: &mut dyn Write) -> Result<()> {
    let (model, code) = (&run.model, &run.model.code);
    let mut lines = HashMap::<Vec<u32>, i64>::new();
    for (stack, weight) in weights(run, options)? {
        let mut functions = Vec::new();
        code.walk(&model.tables, stack, |frame| functions.push(frame.function));
        functions.reverse();
        let sum = lines.entry(functions).or_default();
        *sum = sum.wrapping_add(weight);
    }

    // The format has no escapes: `;` parts frames, and a line break parts stacks.
    let clean = |name: &str| name.replace(';', ",").replace(char::is_control, " ");
    let names: Vec<String> = code.functions.iter().map(|function| clean(&function.name)).collect();
    let mut lines: Vec<_> = lines.into_iter().filter(|&(_, weight)| weight != 0).collect();
    lines.sort_unstable_by(|(a, _), (b, _)| {
        let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let name = |&id: &u32| (&names[id as usize], id);
        a.get(shared).map(name).cmp(&b.get(shared).map(name))
    });
    for (functions, weight) in lines {
        let stack: Vec<&str> = functions.iter().map(|&id| names[id as usize].as_str()).collect();
        writeln!(output, "{} {weight}", stack.join(";"))?;
    }
    Ok(())
}

/// Stack ids and their weights.
fn weights(run: &RunState, Options { weight, scope }: &Options) -> Result<Vec<(u32, i64)>> {
    match weight.or_else(|| default_metric(run, scope).map(Weight::Heap)).unwrap_or(Weight::CpuSamples) {
        Weight::Heap(metric) => {
            let figures = SiteFigures::new(Selection::new(run, scope)?, metric)?;
            let stack = |site: u32| run.model.tables.sites[site as usize].stack;
            Ok(figures.weights(metric).map(|(site, weight)| (stack(site), weight)).collect())
        }
        Weight::CpuSamples => {
            let counts = run.time().samples(time_interval(run, scope)?)?.counts;
            let known = counts.iter().filter(|count| (count.stack as usize) < run.model.tables.stacks.len());
            Ok(known.map(|count| (count.stack, count.periods.cast_signed())).collect())
        }
    }
}
