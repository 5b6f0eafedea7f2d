// Handles 100 orders a second and makes garbage, until its input closes. It echoes each line.
const mode = process.argv[2];
const orders = new Map();
let garbage;

function remember(number) { // leaks
  orders.set(number, mode === "buffers" ? Buffer.alloc(20000, 1) : new Array(500).fill(number));
  if (mode === "cache") orders.delete(number - 500);
}

function handle(number) {
  remember(number);
  garbage = new Array(2000).fill(number);
}

if (mode === "handler") process.on("SIGUSR1", () => process.exit(1));
let number = 0;
while (number < 500) handle(number++);
setInterval(() => handle(number++), 10);
process.stdin.on("end", () => process.exit(0)).pipe(process.stdout);
console.log("ready");
