import "./styles/tokens.css";
import "./styles/base.css";
import "./ui/ui.css";
import "./ui/table.css";
import "./ui/pane.css";
import "./shell/shell.css";
import { render } from "preact";
import { connect } from "./net/connection";
import { App } from "./shell/App";
import { followRuns } from "./state/follow";
import { watchSession } from "./state/session";
import { views } from "./views";

connect();
watchSession();
followRuns();
render(<App views={views} />, document.body);
