// Arguments: what is kept for ever (objects, closures, buffers), how many a tick, size of a table.
const [kind, count, entries] = [process.argv[2], +process.argv[3], +process.argv[4]];
const record = (n) => ({ id: n, name: `user ${n}`, scores: new Array(50).fill(n / 3) });
const make = {
  objects: record,
  closures: (n) => { const held = record(n); return () => held; },
  buffers: (n) => Buffer.alloc(2048, n),
}[kind];
const kept = new Map();
const table = Array.from({ length: entries }, (_, n) => record(n));
setInterval(() => {
  for (let i = 0; i < count; i++) kept.set(kept.size, make(kept.size));
  for (let i = 0; i < 200; i++) table[Math.floor(Math.random() * entries)] = record(i);
}, 500);
