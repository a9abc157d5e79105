import { signal } from "@preact/signals";
import { connection, receivers, send } from "./connection";
import type { AnswerOf, Kind, Outgoing, QueryOf, Scope } from "./messages";

/** Fast enough to feel immediate, and a third of the work of following every frame. */
const USUAL_INTERVAL_MS = 50;

/** During a gesture, a question is asked anew after its interval or this long, whichever is less. */
const LONGEST_LAG_MS = 120;

interface Request<K extends Kind> {
  run?: string;
  scope?: Scope;
  query: QueryOf<K>;
  /** The first answer stands, whatever the server learns later. */
  final?: boolean;
}

export interface Result<K extends Kind> {
  /** The latest answer, which is to an earlier question until the present one is answered. */
  answer?: AnswerOf<K>;
  /** What `answer` answers. */
  request?: Request<K>;
  /** `request` as text, for comparing. */
  question: string;
  error?: string;
}

let lastId = 0;

const unanswered = new Set<number>();
/** Some panel is empty, or shows the answer to an earlier question. */
export const isAsking = signal(false);

function setAnswered(id: number, answered: boolean) {
  if (answered) unanswered.delete(id);
  else unanswered.add(id);
  isAsking.value = unanswered.size > 0;
}

/**
 * One panel's standing question. It may change at any rate: the server works on one question at a time, and
 * then on the newest.
 */
export class Subscription<K extends Kind> {
  readonly result = signal<Result<K>>({ question: "" });
  private wanted: { request?: Request<K>; question: string } = { question: "" };
  private sent?: { id: number; at: number; answered: boolean };
  private timer?: ReturnType<typeof setTimeout>;
  private readonly unwatch = connection.subscribe(() => {
    this.cancel();
    this.renew();
  });

  constructor(
    private readonly kind: K,
    private readonly intervalMs = USUAL_INTERVAL_MS,
  ) {}

  /** Without a request, nothing is asked and the answer is forgotten. So is the answer about another run. */
  ask(request: Request<K> | undefined) {
    const question = JSON.stringify(request, (_, value) => (typeof value === "bigint" ? Number(value) : value)) ?? "";
    if (question === this.wanted.question) return;
    if (!request || request.run !== this.wanted.request?.run) {
      this.cancel();
      this.result.value = { question: "" };
    }
    this.wanted = { request, question };
    if (this.sent?.answered !== false) this.renewSoon();
  }

  close() {
    this.unwatch();
    this.cancel();
  }

  private cancel() {
    if (!this.sent) return;
    clearTimeout(this.timer);
    receivers.delete(this.sent.id);
    setAnswered(this.sent.id, true);
    send({ id: this.sent.id, kind: { case: "unsubscribe", value: true } });
    this.sent = undefined;
  }

  private renewSoon() {
    const wait = this.sent ? this.sent.at + Math.min(this.intervalMs, LONGEST_LAG_MS) - performance.now() : 0;
    clearTimeout(this.timer);
    if (wait > 0) this.timer = setTimeout(() => this.renew(), wait);
    else this.renew();
  }

  private renew() {
    const { request, question } = this.wanted;
    if (!request || connection.peek() !== "open") return;
    this.cancel();
    const sent = { id: ++lastId, at: performance.now(), answered: false };
    let askedAt = sent.at;
    const next = () => {
      askedAt = performance.now();
      if (this.sent === sent) send({ id: sent.id, kind: { case: "next", value: true } });
    };
    this.sent = sent;
    setAnswered(sent.id, false);
    receivers.set(sent.id, (update) => {
      sent.answered = true;
      setAnswered(sent.id, true);
      const answer = update.answer as AnswerOf<K> | undefined;
      this.result.value = { answer, request, question, error: update.error || undefined };
      if (this.sent !== sent) return;
      if (this.wanted.question !== question) return this.renewSoon();
      if (request.final && answer) return;
      // Waiting for a frame also means that a busy or hidden page asks for no more than it draws.
      requestAnimationFrame(() => {
        if (this.sent !== sent || this.wanted.question !== question) return;
        clearTimeout(this.timer);
        this.timer = setTimeout(next, askedAt + this.intervalMs - performance.now());
      });
    });
    const view = { run: request.run, scope: request.scope, query: { case: this.kind, value: request.query } };
    send({ id: sent.id, kind: { case: "subscribe", value: view } } as Outgoing);
  }
}
