import { expect, test } from "vitest";
import { wildcard } from "./wildcard";

test("wildcards match as the server's do", () => {
  const matches = (pattern: string) => wildcard(pattern)("game::Größe::update_all(a+b)");
  expect(["", "*", "UPDATE", "game*all", "grö?e", "e::*::u", "(a+b)"].filter((pattern) => !matches(pattern))).toEqual(
    [],
  );
  expect(["all*game", "update?all??b", "grö??e", "g.me"].filter(matches)).toEqual([]);
});
