import { expect, test } from "vitest";
import { searchFor } from "./search";

test("patterns match anywhere in any case, and signs stand for themselves", () => {
  const matches = (text: string) => searchFor(text)("game::Größe<[u8]>::update_all::{closure#0}");
  const found = ["", "*", "UPDATE ", "game*all", "grö?e", "<[u8]>", "all {closure", "Größe<…"];
  expect(found.filter((text) => !matches(text))).toEqual([]);
  expect(["all*game", "grö??e", "g.me", "(", "\\", "game|x"].filter(matches)).toEqual([]);
});
