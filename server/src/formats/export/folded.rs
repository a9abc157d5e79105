//! Folded stacks: `root;caller;leaf 123`.

use super::{Options, Weight};
use crate::model::program::{SiteId, StackId};
use crate::query::heap::{Selection, SiteFigures, time_interval};
use crate::run::RunState;
use anyhow::Result;
use std::collections::HashMap;
use std::io::Write;

pub(super) fn write(
    run: &RunState,
    options: &Options,
    output: &mut dyn Write,
) -> Result<Vec<String>> {
    let (model, code) = (&run.model, &run.model.code);
    let mut lines = HashMap::<Vec<u32>, i64>::new();
    let (weights, notes) = weigh(run, options)?;
    for (stack, weight) in weights {
        let mut functions = Vec::new();
        code.walk(&model.tables, stack, |frame| functions.push(frame.function));
        functions.reverse();
        let sum = lines.entry(functions).or_default();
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
    lines.sort_unstable_by(|(a, _), (b, _)| {
        let shared = a.iter().zip(b).take_while(|(a, b)| a == b).count();
        let name = |&id: &u32| (&names[id as usize], id);
        a.get(shared).map(name).cmp(&b.get(shared).map(name))
    });
    for (functions, weight) in lines {
        let stack: Vec<&str> = functions
            .iter()
            .map(|&id| names[id as usize].as_str())
            .collect();
        writeln!(output, "{} {weight}", stack.join(";"))?;
    }
    Ok(notes)
}

/// Stack ids and their weights, and notes on them.
type Weighed = (Vec<(StackId, i64)>, Vec<String>);

fn weigh(run: &RunState, options: &Options) -> Result<Weighed> {
    Ok(match options.weight(run) {
        Weight::Heap(metric) => {
            let figures = SiteFigures::new(Selection::new(run, &options.scope)?, metric)?;
            let stack = |site: SiteId| run.model.tables.sites[site].stack;
            let weights = figures
                .weights(metric)
                .map(|(site, weight)| (stack(site), weight));
            (weights.collect(), super::notes_of(&figures))
        }
        Weight::CpuSamples => {
            let samples = run.time().samples(time_interval(run, &options.scope)?)?;
            let weights = samples
                .stacks()
                .map(|(stack, periods)| (stack, periods.try_into().unwrap_or(i64::MAX)));
            (weights.collect(), super::thinned_notes(&samples.thinned))
        }
    })
}
