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

/** Converts in place. */
export function toPlain(value: unknown, asColumns: boolean): unknown {
  if (typeof value === "bigint") return Number(value);
  if (Array.isArray(value) && typeof value[0] === "number") return asColumns ? Float64Array.from(value) : value;
  if (Array.isArray(value)) return value.map((item) => toPlain(item, asColumns));
  if (typeof value === "object" && value !== null && !(value instanceof Uint8Array)) {
    const fields = value as Record<string, unknown>;
    for (const key in fields) fields[key] = toPlain(fields[key], asColumns);
  }
  return value;
}
