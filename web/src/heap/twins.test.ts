import { expect, test } from "vitest";
import { tellingFrames } from "./twins";

/** Each stack is innermost first; names in capitals are the runtime's. */
function tell(...stacks: string[]) {
  const rows = stacks.map((text, key) => {
    const stack = text.split(" ").map((name) => ({ function: name, line: 1, runtime: /^[A-Z]/.test(name) }));
    const blamed = Object.assign(stack.find(({ runtime }) => !runtime) ?? {}, { blamed: true });
    return { key: String(key), stack, blamed };
  });
  const telling = tellingFrames(rows as never);
  return rows.map(({ key }) => telling.get(key)?.function);
}

test("twins are told apart by the nearest caller that differs", () => {
  expect(tell("grow push load main", "grow push save main", "other main")).toEqual(["load", "save", undefined]);
});

test("a named caller is preferred, and the runtime's frames serve where the callers are the same", () => {
  expect(tell("get lib+0x1 sort main", "get lib+0x2 insert main")).toEqual(["sort", "insert"]);
  expect(tell("Alloc Grow Push add main", "Alloc Grow Format add main")).toEqual(["Push", "Format"]);
});
