// The questions and answers that an exported page carries in place of a server.
import { fromBinary } from "@bufbuild/protobuf";
import { BinaryReader } from "@bufbuild/protobuf/wire";
import { AnswerSchema, type Scope, type View, ViewSchema } from "../generated/heapline/v1/view_pb";
import { type AnswerOf, type Kind, type Plain, toPlain } from "../net/messages";

export interface Exchange<K extends Kind> {
  scope?: Plain<Scope>;
  query: Plain<Extract<View["query"], { case: K }>["value"]>;
  answer: AnswerOf<K>;
}

const exchanges: { kind?: Kind; scope: unknown; query: unknown; answer: unknown }[] = [];

/** Takes gzipped pairs of a `View` and its `Answer`, in base 64. */
export async function readAnswers(text: string) {
  const packed = new Blob([Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0))]);
  const bytes = await new Response(packed.stream().pipeThrough(new DecompressionStream("gzip"))).arrayBuffer();
  const reader = new BinaryReader(new Uint8Array(bytes));
  while (reader.pos < reader.len) {
    const { scope, query } = fromBinary(ViewSchema, reader.bytes());
    const answer = fromBinary(AnswerSchema, reader.bytes()).kind.value;
    exchanges.push({ kind: query.case, scope: toPlain(scope), query: toPlain(query.value), answer: toPlain(answer) });
  }
}

/** In the order of their importance. */
export const saved = <K extends Kind>(kind: K) => exchanges.filter((each) => each.kind === kind) as Exchange<K>[];

/** The kind of the answer that the page was made for. */
export const leadingKind = () => exchanges[0]?.kind;
