// Runs before each file of tests.
import { beforeEach } from "vitest";
import { CHROMIUM } from "./prerequisites";

beforeEach(({ skip }) => skip(!CHROMIUM, "chromium is not installed"));
