import type { WaitKind } from "../../generated/heapline/v1/wait_pb";
import { choiceParam, flagParam, param, textParam } from "../../state/url";
import { kindLabel, kindOfLabel } from "./kinds";

export const page = choiceParam("waits.page", ["wall", "waits", "locks"]);
/** The wall-clock tree leaves the CPU's samples out. */
export const withoutCpu = flagParam("waits.only");
/** It keeps the waits of threads that have nothing to do. */
export const withIdle = flagParam("waits.idle");
export const search = textParam("waits.q");
export const kind = param<WaitKind | undefined>("waits.kind", undefined, kindOfLabel, kindLabel);
