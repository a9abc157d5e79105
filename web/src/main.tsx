import "./styles/tokens.css";
import "./styles/base.css";
import "./ui/ui.css";
import "./ui/table.css";
import "./shell/shell.css";
import { render } from "preact";
import { App } from "./shell/App";
import { views } from "./views";

render(<App views={views} />, document.body);
