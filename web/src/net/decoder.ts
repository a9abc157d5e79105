// A worker that decodes the server's updates, since a screenful of lanes takes longer than a frame to read.
import { fromBinary } from "@bufbuild/protobuf";
import { ViewUpdateSchema } from "../generated/heapline/v1/view_pb";
import { toColumns, toPlain, type Update } from "./messages";

self.onmessage = ({ data }: MessageEvent<ArrayBuffer>) => {
  const { id, error, answer } = fromBinary(ViewUpdateSchema, new Uint8Array(data));
  const update: Update = { id, error, answer: toPlain(answer?.kind.value) };
  postMessage(update, { transfer: answer?.kind.case === "lanes" ? [toColumns(update.answer)] : [] });
};
