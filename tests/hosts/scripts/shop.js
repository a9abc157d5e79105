// Keeps 200 buffers of 100,000 bytes, and then computes.
const kept = [];

function keepUpload() {
  kept.push(Buffer.allocUnsafeSlow(100_000));
}

function checksum(count) {
  let sum = 0;
  for (let number = 0; number < count; number++) sum = (sum * 31 + number) % 1_000_003;
  return sum;
}

function serve() {
  Array.from({ length: 200 }).forEach(keepUpload);
  let sum = 0;
  for (const began = process.cpuUsage(); process.cpuUsage(began).user < 250_000; ) sum += checksum(500_000);
  return sum;
}

serve();
console.log(process.pid);
