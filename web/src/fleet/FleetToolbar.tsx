import { abridge } from "../lib/format";
import { navigate } from "../state/url";
import { Segmented, Select } from "../ui/controls";
import { type FleetApp, type Summary, versionName } from "./answers";
import { app, base, label, lastSeconds, runningOnly, site, version } from "./state";

const WINDOWS = [
  { value: 300, label: "5 min" },
  { value: 900, label: "15 min" },
  { value: 3600, label: "hour" },
  { value: 86_400, label: "day" },
  { value: 604_800, label: "week" },
];

/** What the address names stays a choice, even if nothing has it now. */
function choices(values: readonly string[], chosen: string | undefined, name = (value: string) => value) {
  const all = chosen === undefined || values.includes(chosen) ? values : [...values, chosen];
  return all.map((value) => ({ value, label: abridge(name(value), 48) }));
}

export function FleetToolbar({ name, apps, summary }: { name: string; apps: FleetApp[]; summary?: Summary }) {
  const versions = summary?.versions.map((each) => each.version) ?? [];
  const labels = Object.entries(summary?.labels ?? {}).flatMap(([key, values]) => values.map((v) => `${key}=${v}`));
  const chooseApp = (next: string) => {
    const reset = [version.patch(undefined), base.patch(undefined), label.patch(""), site.patch("")];
    navigate(Object.assign(app.patch(next), ...reset));
  };
  const chooseVersion = (next: string | undefined) =>
    navigate({ ...version.patch(next), ...((next === undefined || next === base.value) && base.patch(undefined)) });
  // With no version chosen, a comparison is of the newest other one.
  const chooseBase = (next: string | undefined) =>
    navigate({ ...base.patch(next), ...version.patch(version.value ?? versions.find((each) => each !== next)) });
  const others = versions.filter((each) => each !== version.value);
  const appNames = apps.map((each) => each.name);
  return (
    <div class="toolbar">
      {name && <Select label="App" value={name} options={choices(appNames, name)} onChange={chooseApp} />}
      <Select
        label="Version"
        value={version.value}
        options={[{ value: undefined, label: "All" }, ...choices(versions, version.value, versionName)]}
        onChange={chooseVersion}
      />
      {(versions.length > 1 || base.value !== undefined) && (
        <Select
          label="Compare with"
          value={base.value}
          options={[{ value: undefined, label: "Nothing" }, ...choices(others, base.value, versionName)]}
          onChange={chooseBase}
        />
      )}
      {(labels.length > 0 || label.value) && (
        <Select
          label="Label"
          value={label.value}
          options={[{ value: "", label: "Any" }, ...choices(labels, label.value || undefined)]}
          onChange={label.set}
        />
      )}
      <span class="spacer" />
      <Segmented
        label="Processes"
        value={runningOnly.value}
        options={[
          { value: false, label: "All", title: "Where none runs, ended processes count, as they were while running" },
          { value: true, label: "Running" },
        ]}
        onChange={runningOnly.set}
      />
      <Select label="Seen in the last" value={lastSeconds.value} options={WINDOWS} onChange={lastSeconds.set} />
    </div>
  );
}
