import "./sign-in.css";
import { useEffect, useRef, useState } from "preact/hooks";
import { signIn, signOutWaits } from "../state/session";

export function SignIn() {
  const input = useRef<HTMLInputElement>(null);
  const [problem, setProblem] = useState<string>();
  useEffect(() => input.current?.focus(), []);
  const submit = async (event: Event) => {
    event.preventDefault();
    setProblem(await signIn(input.current?.value.trim() ?? ""));
    input.current?.select();
  };
  return (
    <main class="sign-in">
      <form onSubmit={submit}>
        {/* A server that is down cannot send it. */}
        <img src="icon.svg" alt="" width="44" height="44" onError={(event) => (event.currentTarget.hidden = true)} />
        <h1>Sign in to Heapline</h1>
        <p class="muted">
          Use the token that the server printed when it started, or the one in its <code>HEAPLINE_TOKEN</code>.
        </p>
        <input
          ref={input}
          type="password"
          aria-label="Token"
          placeholder="Token"
          autocomplete="current-password"
          required
          aria-invalid={problem !== undefined}
          onInput={() => setProblem(undefined)}
        />
        <button type="submit" class="button primary">
          Sign in
        </button>
        <p class="problem" role="alert">
          {problem ??
            (signOutWaits.value &&
              "The server does not answer, so signing out is not finished. This page finishes it when the server is back, now or on your next visit.")}
        </p>
      </form>
    </main>
  );
}
