//! Tells the program that the user meant from the shells and tools that only started it.

use super::preload;
use crate::model::is_launcher;
use crate::registry::{Finished, Registry};
use crate::run::run_id;
use heapline_proto::v1::{BlindSpot, BlindSpotKind, RunInfo, record::Kind};
use std::collections::HashSet;
use std::ffi::OsStr;
use std::{fs, io, path::Path};

/// If `program` could not be profiled, says so in the run that is about to take its place in the output.
pub fn mark_stand_in(registry: &Registry, program: &OsStr) -> anyhow::Result<()> {
    let Some(obstacle) = preload::obstacle(program) else {
        return Ok(());
    };
    let Some(first) = (infos_by_start(registry).into_iter()).find(|info| !is_launcher(info)) else {
        return Ok(());
    };
    let spot = BlindSpot {
        kind: BlindSpotKind::OtherProcess.into(),
        reason: format!(
            "This is the run of a child of {}, which could not be profiled: {obstacle}.",
            program.display()
        ),
    };
    registry.amend(&run_id(&first.id), Kind::BlindSpot(spot).into())
}

/// Tells the run that will be the output how many processes its tree has, so that a lost file is noticed.
pub fn count_tree(registry: &Registry) -> anyhow::Result<()> {
    let mut infos = infos_by_start(registry);
    infos.retain(|info| !info.tree_id.is_empty());
    let Some(first) = (0..infos.len())
        .find(|&index| !is_launcher(&infos[index]) || !is_taken_over(&infos, index))
    else {
        return Ok(());
    };
    let tree_processes =
        HashSet::<u32>::from_iter(infos.iter().map(|info| info.process_id)).len() as u32;
    let info = RunInfo {
        tree_processes,
        ..infos.swap_remove(first)
    };
    registry.amend(&run_id(&info.id), Kind::Run(info).into())
}

fn infos_by_start(registry: &Registry) -> Vec<RunInfo> {
    let runs = (registry.list().into_iter()).filter_map(|run| registry.run(&run.id).ok());
    let mut infos = Vec::from_iter(runs.map(|run| run.read().model.info.clone()));
    infos.sort_by_key(|info| info.start_unix_ns);
    infos
}

/// The runs are in the order of their starts.
fn is_taken_over(infos: &[RunInfo], index: usize) -> bool {
    infos[index + 1..]
        .iter()
        .any(|later| later.process_id == infos[index].process_id)
}

/// Deletes the launchers' recordings, and puts the earliest of the others in `output`. When children are
/// followed, a launcher stays unless another program took over its process.
pub fn set_aside(runs: &mut Vec<Finished>, output: &Path, follow: bool) -> io::Result<()> {
    // Anything but a plain file must stay where it is.
    if runs.iter().any(|run| run.written.is_err())
        || !fs::symlink_metadata(output).is_ok_and(|at| at.is_file())
    {
        return Ok(());
    }
    runs.sort_by_key(|run| run.run.read().model.info.start_unix_ns);
    let infos: Vec<_> = runs
        .iter()
        .map(|run| run.run.read().model.info.clone())
        .collect();
    let has_program = !infos.iter().all(is_launcher);
    for (index, _) in infos
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, info)| is_launcher(info))
    {
        if !follow && has_program || is_taken_over(&infos, index) {
            runs.remove(index).file.map_or(Ok(()), fs::remove_file)?;
        }
    }
    let Some((first, others)) = runs.split_first_mut() else {
        return Ok(());
    };
    let Some(place) = first.file.clone().filter(|place| place != output) else {
        return Ok(());
    };
    match others
        .iter_mut()
        .find(|run| run.file.as_deref() == Some(output))
    {
        Some(holder) => {
            let spare = tempfile::NamedTempFile::new_in(place.parent().unwrap_or(Path::new("")))?;
            let spare = spare.into_temp_path().keep()?;
            fs::rename(output, &spare)?;
            fs::rename(&place, output)?;
            fs::rename(spare, &place)?;
            holder.file = Some(place);
        }
        None => fs::rename(place, output)?,
    }
    first.file = Some(output.to_owned());
    Ok(())
}
