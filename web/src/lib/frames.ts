/** A little over the target is still on time: clocks and vertical sync jitter. */
export function frameVerdict(duration: number, targetFps: number): "good" | "warning" | "danger" {
  const share = (duration * targetFps) / 1e9;
  return share <= 1.1 ? "good" : share <= 2 ? "warning" : "danger";
}
