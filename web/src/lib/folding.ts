// Runs of dependencies' frames have one line, or one box, for each library.

interface Foldable {
  runtime: boolean;
  /** Empty unless the frame is a dependency's. */
  library: string;
}

/** The frames of one library in one run, by their indices. Those of the runtime have the empty name. */
export interface Fold {
  library: string;
  indices: number[];
  /** The index at which the run begins. */
  run: number;
}

/** Takes frames innermost first. Gives each one's index or its fold; a run's folds are in the order of their first call. */
export function foldFrames(frames: readonly Foldable[], keep: (index: number) => boolean): (number | Fold)[] {
  const isForeign = (index: number) => (frames[index]?.runtime || frames[index]?.library) && !keep(index);
  const lines: (number | Fold)[] = [];
  for (let run = 0; run < frames.length; run++) {
    if (!isForeign(run)) {
      lines.push(run);
      continue;
    }
    let end = run;
    while (isForeign(end)) end++;
    const folds = new Map<string, Fold>();
    for (let index = end - 1; index >= run; index--) {
      const library = frames[index]?.library ?? "";
      const fold = folds.get(library) ?? { library, indices: [], run };
      fold.indices.unshift(index);
      folds.set(library, fold);
    }
    lines.push(...[...folds.values()].reverse());
    run = end - 1;
  }
  return lines;
}
