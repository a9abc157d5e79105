import type { ComponentChildren } from "preact";
import { serverUrl } from "../net/connection";
import { signedIn } from "../state/session";
import { choiceParam } from "../state/url";
import { CopyButton, Segmented } from "../ui/controls";

const DEFAULT_ADDRESS = "ws://127.0.0.1:7117";

const LANGUAGES = [
  { value: "rust", label: "Rust" },
  { value: "c", label: "C and C++" },
  { value: "python", label: "Python" },
] as const;

const language = choiceParam("language", ["rust", "c", "python"]);

const manifest = (needsTls: boolean) => `[dependencies]
heapline = { path = "../heapline/client-sdk"${needsTls ? ', features = ["tls"]' : ""} }

[profile.release]
debug = "limited" # for files and lines`;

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

function RustSteps({ address }: { address: string }) {
  const isDefault = address.replace("localhost", "127.0.0.1") === DEFAULT_ADDRESS;
  const token = signedIn()?.needs_token ? "HEAPLINE_TOKEN=… " : "";
  return (
    <>
      <Step title="1. In Cargo.toml, with the path to Heapline's source" code={manifest(address.startsWith("wss:"))} />
      <Step title="2. In main.rs" code={SET_UP} />
      <Step title="3. Run it" code={`${isDefault ? "" : `HEAPLINE_URL=${address} `}${token}cargo run --release`} />
    </>
  );
}

function UnmodifiedSteps({ command, children }: { command: string; children: ComponentChildren }) {
  return (
    <>
      <Step title="Start it under Heapline" code={`heapline run -- ${command}`}>
        <p>{children} This opens a dashboard of its own.</p>
      </Step>
      <Step title="Or join it while it runs" code="heapline attach PID" />
      <Step title="Or record it, and drop the file here" code={`heapline record -o run.heapline -- ${command}`} />
    </>
  );
}

/** The page of a server that has no runs. */
export function Welcome() {
  const address = serverUrl(".").href.replace(/^http/, "ws").replace(/\/$/, "");
  return (
    <main class="welcome">
      <div>
        <h2>Waiting for a program</h2>
        <p class="listening">
          Listening on <code>{address}</code>. Its heap appears here as soon as it connects.
        </p>
        <Segmented
          label="Language"
          value={language.value}
          options={LANGUAGES}
          onChange={(value) => language.set(value, "replace")}
        />
        {language.value === "rust" && <RustSteps address={address} />}
        {language.value === "c" && (
          <UnmodifiedSteps command="./program">
            It needs no change; build it with <code>-g</code> for files and lines.
          </UnmodifiedSteps>
        )}
        {language.value === "python" && (
          <UnmodifiedSteps command="python3 script.py">The script needs no change.</UnmodifiedSteps>
        )}
        <p>
          To look around first, run <code>heapline demo</code>: a small game with a leak and a hitch to find.
        </p>
        <p>
          Or drop a file here: Heapline, heaptrack, pprof, jemalloc, gperftools, Massif, DHAT, Chrome trace,
          easy_profiler or folded stacks.
        </p>
      </div>
    </main>
  );
}
