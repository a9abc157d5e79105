import { useState } from "preact/hooks";
import { abridge } from "../lib/format";
import { countAsOwn, innermost, notOwn, own } from "../state/blame";
import { navigate, type Patch } from "../state/url";
import { Button, Segmented } from "../ui/controls";
import { Menu } from "../ui/Menu";
import { focus, group, NOTHING_SELECTED, selectedBox } from "./state";

const CHOICES = [
  { value: false, label: "Your code", title: "The innermost frame that is your own; libraries are folded" },
  {
    value: true,
    label: "Innermost frame",
    title: "The innermost frame outside the standard library, whoever wrote it",
  },
];

/** Boxes, and rows of functions and crates, are named by what is blamed. */
export function reblame(patch: Patch) {
  const isRenamed = group.value.id === "function" || group.value.id === "crate";
  navigate({ ...patch, ...focus.patch(""), ...(isRenamed ? NOTHING_SELECTED : selectedBox.patch("")) });
}

export function BlameMenu() {
  const [pattern, setPattern] = useState("");
  const rules = [
    ...own.value.map((text) => ({ text, kind: "Own" })),
    ...notOwn.value.map((text) => ({ text, kind: "Not own" })),
  ];
  const add = (isOwn: boolean) => {
    reblame(countAsOwn(pattern.trim(), isOwn));
    setPattern("");
  };
  const button = (
    <>
      <span class="muted">Blame</span>
      {innermost.value ? "Innermost" : "Your code"}
      {rules.length > 0 && <span class="badge">{rules.length}</span>}
    </>
  );
  return (
    <Menu label="Whose code is blamed" button={button}>
      <div class="blame-menu">
        <Segmented
          label="Blame"
          value={innermost.value}
          options={CHOICES}
          onChange={(value) => reblame(innermost.patch(value))}
        />
        {rules.map(({ text, kind }) => (
          <span key={text} class="chip" title={abridge(text)}>
            <span class="muted">{kind}</span>
            <span class="clip">{abridge(text, 80)}</span>
            <Button icon="close" title="Remove this rule" onClick={() => reblame(countAsOwn(text, undefined))} />
          </span>
        ))}
        <label class="search">
          <input
            aria-label="A function, crate, library, file or folder"
            placeholder="Function, crate, file or folder; * for any text"
            spellcheck={false}
            value={pattern}
            onInput={(event) => setPattern(event.currentTarget.value)}
          />
        </label>
        <div>
          <Button disabled={!pattern.trim()} onClick={() => add(true)}>
            Is my code
          </Button>
          <Button disabled={!pattern.trim()} onClick={() => add(false)}>
            Is a library or wrapper
          </Button>
        </div>
      </div>
    </Menu>
  );
}
