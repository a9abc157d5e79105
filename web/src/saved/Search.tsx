import { search } from "../state/filters";
import { SearchBox } from "../ui/controls";
import { isSearching } from "./matching";

/** `found` says how much of the graph the matching boxes are. */
export function Search({ found }: { found: string | undefined }) {
  return (
    <>
      <span class="spacer" />
      {isSearching() && (
        <span class="muted number" data-testid="found">
          {found ? `${found} in the marked boxes` : "No box matches"}
        </span>
      )}
      <SearchBox label="Search" value={search.value} onInput={(text) => search.set(text, "replace")} />
    </>
  );
}
