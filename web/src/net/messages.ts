// The schema's messages with plain numbers in place of `bigint`. A double is exact up to 8 PiB and 104 days
// of nanoseconds, and block addresses travel as text.
import type { MessageInitShape } from "@bufbuild/protobuf";
import type { Answer, ScopeSchema, ViewerMessageSchema, ViewSchema } from "../generated/heapline/v1/view_pb";

export type Plain<T> = T extends bigint
  ? number
  : T extends Uint8Array
    ? T
    : T extends object
      ? { [Key in keyof T]: Plain<T[Key]> }
      : T;

/** Typed arrays in place of lists of numbers, which pass between threads at no cost for each number. */
type Columns<T> = T extends number[] ? ArrayLike<number> : T extends object ? { [Key in keyof T]: Columns<T[Key]> } : T;

/** A 64-bit field takes any whole number. */
type Loose<T> = T extends bigint ? number | bigint : T extends object ? { [Key in keyof T]: Loose<T[Key]> } : T;

type Queries = NonNullable<Exclude<MessageInitShape<typeof ViewSchema>, { $typeName: string }>["query"]>;

/** A query and its answer have the same name in their `oneof`s. */
export type Kind = NonNullable<Queries["case"]>;
export type QueryOf<K extends Kind> = Loose<Extract<Queries, { case: K }>["value"]>;
type PlainAnswer<K extends Kind> = Plain<Extract<Answer["kind"], { case: K }>["value"]>;
export type AnswerOf<K extends Kind> = K extends "lanes" ? Columns<PlainAnswer<K>> : PlainAnswer<K>;
export type Scope = Loose<Exclude<MessageInitShape<typeof ScopeSchema>, { $typeName: string }>>;
export type Outgoing = Loose<MessageInitShape<typeof ViewerMessageSchema>>;

export interface Update {
  id: number;
  error: string;
  answer: unknown;
}

type Fields = Record<string, unknown>;

const isNumbers = (value: unknown): value is number[] => Array.isArray(value) && typeof value[0] === "number";
const isNested = (value: unknown): value is Fields =>
  typeof value === "object" && value !== null && !ArrayBuffer.isView(value) && !isNumbers(value);

/** Converts in place. */
export function toPlain(value: unknown): unknown {
  if (typeof value === "bigint") return Number(value);
  if (Array.isArray(value) && !isNumbers(value)) return value.map(toPlain);
  if (isNested(value)) for (const key in value) value[key] = toPlain(value[key]);
  return value;
}

/** Moves every list of numbers into one buffer, which another thread can take over without a copy. */
export function toColumns(answer: unknown): ArrayBuffer {
  const lists: { owner: Fields; key: string; list: number[] }[] = [];
  const pending = [answer].filter(isNested);
  for (const owner of pending) {
    for (const [key, value] of Object.entries(owner)) {
      if (isNumbers(value)) lists.push({ owner, key, list: value });
      else if (isNested(value)) pending.push(value);
    }
  }
  const all = new Float64Array(lists.reduce((sum, { list }) => sum + list.length, 0));
  let used = 0;
  for (const { owner, key, list } of lists) {
    all.set(list, used);
    owner[key] = all.subarray(used, used + list.length);
    used += list.length;
  }
  return all.buffer;
}
