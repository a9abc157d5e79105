import { useLayoutEffect, useMemo } from "preact/hooks";
import type { Kind, QueryOf, Scope } from "../net/messages";
import { type Result, Subscription } from "../net/subscription";
import { blameScope } from "./blame";
import { runId } from "./runs";

interface Options {
  scope?: Scope;
  /** The least time between two updates of a live answer. */
  intervalMs?: number;
  /** Keeps the first answer to each question. */
  final?: boolean;
}

/** Subscribes to a question about the open run while the component is on screen and `query` is given. */
export function useQuery<K extends Kind>(kind: K, query: QueryOf<K> | undefined, options: Options = {}): Result<K> {
  const subscription = useMemo(() => new Subscription(kind, options.intervalMs), [kind]);
  const run = runId.value;
  const scope = blameScope.value ? { ...options.scope, ...blameScope.value } : options.scope;
  useLayoutEffect(() => subscription.ask(query && { run, scope, query, final: options.final }));
  useLayoutEffect(() => () => subscription.close(), [subscription]);
  return subscription.result.value;
}
