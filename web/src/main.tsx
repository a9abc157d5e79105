import "./styles/tokens.css";
import "./styles/base.css";
import "./ui/ui.css";
import "./ui/table.css";
import "./ui/pane.css";
import "./shell/shell.css";
import { render } from "preact";
import { connect } from "./net/connection";
import { App } from "./shell/App";
import { openSaved } from "./shell/SavedApp";
import { followRuns } from "./state/follow";
import { watchSession } from "./state/session";
import { views } from "./views";

// An exported page has this very script, and its answers beside it.
const answers = document.getElementById("answers")?.textContent;
if (answers === undefined) {
  connect();
  watchSession();
  followRuns();
  render(<App views={views} />, document.body);
} else openSaved(answers).then((page) => render(page, document.body));
