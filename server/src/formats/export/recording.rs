//! Our own recording, of a whole run or of a range.

use crate::query::heap::Selection;
use crate::run::RunState;
use anyhow::{Result, ensure};
use heapline_proto::v1::Scope;
use std::io::Write;

pub(super) fn write(run: &RunState, scope: &Scope, output: &mut dyn Write) -> Result<()> {
    let Selection { from, to, .. } = Selection::new(run, scope)?;
    let saved = if from.next_snapshot == 0 && to.next_snapshot == run.model.ledger.next_snapshot {
        run.save()
    } else {
        ensure!(
            from.next_snapshot < to.next_snapshot,
            "no snapshot ends in this range; choose a wider one"
        );
        run.clip(&from, &to)?.read().save()
    };
    Ok(saved.write(output)?)
}
