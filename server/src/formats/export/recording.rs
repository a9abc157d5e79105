//! Our own recording, of a whole run or of a range.

use crate::model::heap::Ledger;
use crate::run::RunState;
use anyhow::{Result, ensure};
use std::io::Write;

pub(super) fn write(
    run: &RunState,
    from: &Ledger,
    to: &Ledger,
    output: &mut dyn Write,
) -> Result<()> {
    let saved = if from.next_snapshot == 0 && to.next_snapshot == run.model.ledger.next_snapshot {
        run.save()
    } else {
        ensure!(
            from.next_snapshot < to.next_snapshot,
            "the range holds no part of the run"
        );
        run.clip(from, to)?.read().save()
    };
    Ok(saved.write(output)?)
}
