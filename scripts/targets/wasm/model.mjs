// Writes a small image network as ONNX to the file that its argument names.
import { writeFileSync } from "node:fs";

const varint = (n) => (n < 128 ? [n] : [(n % 128) + 128, ...varint(Math.floor(n / 128))]);
const number = (key, n) => Buffer.from([...varint(key * 8), ...varint(n)]);
const bytes = (key, ...parts) => {
  const all = Buffer.concat(parts.map((part) => Buffer.from(part)));
  return Buffer.concat([Buffer.from([...varint(key * 8 + 2), ...varint(all.length)]), all]);
};
const [FLOAT, INT, INTS] = [1, 2, 7];
const graph = [];
let last = "image";

function node(op, attributes = {}, constants = [], output = `v${graph.length}`) {
  const attribute = ([name, value]) =>
    Array.isArray(value)
      ? bytes(5, bytes(1, name), ...value.map((n) => number(8, n)), number(20, INTS))
      : bytes(5, bytes(1, name), number(3, value), number(20, INT));
  const inputs = [last, ...constants].map((name) => bytes(1, name));
  graph.push(bytes(1, ...inputs, bytes(2, output), bytes(4, op), ...Object.entries(attributes).map(attribute)));
  last = output;
}

function convolution(inputs, outputs, size, stride = 1, group = 1) {
  const [name, terms] = [`w${graph.length}`, (inputs / group) * size * size];
  const values = Float32Array.from({ length: outputs * terms }, (_, i) => Math.sin(i * i) * 2 * terms ** -0.5);
  const shape = [outputs, inputs / group, size, size].map((n) => number(1, n));
  graph.push(bytes(5, ...shape, number(2, FLOAT), bytes(8, name), bytes(9, values.buffer)));
  node("Conv", { pads: Array(4).fill(size >> 1), strides: [stride, stride], group }, [name]);
  node("Relu");
}

convolution(3, 32, 3, 2);
convolution(32, 32, 3, 1, 32);
convolution(32, 64, 1);
convolution(64, 64, 3);
node("MaxPool", { kernel_shape: [2, 2], strides: [2, 2] });
convolution(64, 128, 1);
node("GlobalAveragePool", {}, [], "features");

const shape = bytes(2, ...[1, 3, 112, 112].map((n) => bytes(1, number(1, n))));
graph.push(bytes(11, bytes(1, "image"), bytes(2, bytes(1, number(1, FLOAT), shape))), bytes(12, bytes(1, last)));
writeFileSync(process.argv[2], Buffer.concat([number(1, 8), bytes(7, ...graph), bytes(8, number(2, 17))]));
