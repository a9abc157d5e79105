//! Tells the program that the user meant from the shells and tools that only started it.

use super::preload;
use crate::model::is_launcher;
use crate::registry::{Feed, Finished, Registry};
use crate::symbols::PathOrigin;
use heapline_proto::v1::{BlindSpot, BlindSpotKind, record::Kind};
use std::ffi::OsStr;
use std::sync::Arc;
use std::{fs, io, path::Path};

/// If `program` could not be profiled, says so in the run that is about to take its place in the output.
pub fn mark_stand_in(registry: &Arc<Registry>, program: &OsStr) -> anyhow::Result<()> {
    let Some(obstacle) = preload::obstacle(program) else {
        return Ok(());
    };
    let runs = registry
        .list()
        .into_iter()
        .filter_map(|run| registry.run(&run.id).ok());
    let infos = runs.map(|run| run.read().model.info.clone());
    let Some(first) = infos
        .filter(|info| !is_launcher(info))
        .min_by_key(|info| info.start_unix_ns)
    else {
        return Ok(());
    };
    let spot = BlindSpot {
        kind: BlindSpotKind::OtherProcess.into(),
        reason: format!(
            "This is the run of a child of {}, which could not be profiled: {obstacle}.",
            program.display()
        ),
    };
    let (mut feed, _commands) = Feed::new(Arc::clone(registry), Some(PathOrigin::Local));
    feed.push(Kind::Run(first).into())?;
    Ok(feed.push(Kind::BlindSpot(spot).into())?)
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
    for (index, info) in infos
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, info)| is_launcher(info))
    {
        if !follow && has_program
            || infos[index + 1..]
                .iter()
                .any(|later| later.process_id == info.process_id)
        {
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
