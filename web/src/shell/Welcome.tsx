import type { ComponentChildren } from "preact";
import { serverUrl } from "../net/connection";
import { signedIn } from "../state/session";
import { CopyButton } from "../ui/controls";

const DEFAULT_ADDRESS = "ws://127.0.0.1:7117";

const SET_UP = `#[global_allocator]
static ALLOC: heapline::Allocator = heapline::Allocator::system();

fn main() {
    let _profiler = heapline::start();
    // In a game, call heapline::frame() once per frame.
}`;

function Step({ title, code, children }: { title: string; code: string; children?: ComponentChildren }) {
  return (
    <section>
      <h3>{title}</h3>
      {children}
      <div class="snippet">
        <pre>{code}</pre>
        <CopyButton text={code} title="Copy" />
      </div>
    </section>
  );
}

/** The page of a server that has no runs. */
export function Welcome() {
  const address = serverUrl(".").href.replace(/^http/, "ws").replace(/\/$/, "");
  const isDefault = address.replace("localhost", "127.0.0.1") === DEFAULT_ADDRESS;
  const token = signedIn()?.needs_token ? "HEAPLINE_TOKEN=… " : "";
  return (
    <main class="welcome">
      <div>
        <h2>Waiting for a program</h2>
        <p class="listening">
          Listening on <code>{address}</code>. Its heap appears here as soon as it connects.
        </p>
        <Step title="1. Add the heapline crate, and these lines" code={SET_UP} />
        <Step title="2. Run it" code={`${isDefault ? "" : `HEAPLINE_URL=${address} `}${token}cargo run --release`}>
          <p>
            For files and lines, set <code>debug = "limited"</code> under <code>[profile.release]</code>.
          </p>
        </Step>
        <Step title="Or look around first" code="heapline demo">
          <p>In place of this server, run a small game with a leak and a hitch to find.</p>
        </Step>
        <p>Or drop a file here: Heapline, heaptrack, pprof, Chrome trace, easy_profiler or folded stacks.</p>
      </div>
    </main>
  );
}
