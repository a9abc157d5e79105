/** A row on screen. One that is `gone` has left the data, and only keeps its place. */
export interface Slot<Row> {
  key: string;
  row: Row;
  gone?: boolean;
}

/** The rows of `next` in the places that they have in `shown`. Newcomers go last, or wait if `append` is false. */
export function holdOrder<Row>(shown: readonly Slot<Row>[], next: readonly Slot<Row>[], append: boolean): Slot<Row>[] {
  const fresh = new Map(next.map((slot) => [slot.key, slot]));
  const held = shown.map((slot) => {
    const update = fresh.get(slot.key);
    fresh.delete(slot.key);
    return update ?? { ...slot, gone: true };
  });
  return append ? [...held, ...fresh.values()] : held;
}
