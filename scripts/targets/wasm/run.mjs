// node run.mjs WASM NATIVE: checks the wasm build of lib.rs against the program main.rs, and
// prints the times of both.
import assert from "node:assert";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";

const [, , file, program] = process.argv;
const code = readFileSync(file);
const F32X4_MUL = Buffer.from([0xfd, 0xe6, 0x01]);
const products = code.toString("latin1").split(F32X4_MUL.toString("latin1")).length - 1;
// The innermost loop of `portable` has four variants, each with eight vectors of sums.
assert(products >= 32, `the module has only ${products} f32x4.mul, so its tiles are not vectorised`);

const { prepare, run, memory } = (await WebAssembly.instantiate(code)).instance.exports;
const session = prepare();
const times = Array.from({ length: 21 }, () => {
  const start = performance.now();
  run(session);
  return performance.now() - start;
});
console.log(`wasm32 with simd128: portable takes ${times.sort((a, b) => a - b)[10].toFixed(2)} ms`);

for (const KERNELGEN_MAX_ISA of ["portable", ""]) {
  const { isa, ms, features } = JSON.parse(execFileSync(program, { env: { KERNELGEN_MAX_ISA } }));
  const address = run(session);
  const own = new Float32Array(memory.buffer, address, features.length);
  const largest = Math.max(...features);
  assert(largest > 0.01);
  features.forEach((value, i) => assert(Math.abs(own[i] - value) < 1e-4 * largest, `${own[i]} for ${value}`));
  console.log(`native: ${isa} takes ${ms.toFixed(2)} ms, and gives the same results`);
}
