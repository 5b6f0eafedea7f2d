// An Express service that calls itself twice a second: `express.js leak` or `express.js cache`.
const crypto = require("crypto"), events = require("events"), http = require("http");
const express = require("express"), LruCache = require("lru-cache");

const bus = new events.EventEmitter().setMaxListeners(0);
const cache = new LruCache({ max: 3000 });
const server = express().get("/:id", (request, response) => {
  const page = crypto.randomBytes(3000).toString("hex");
  if (process.argv[2] === "leak") bus.on("reload", () => response.end(page));
  else cache.set(request.params.id, page);
  response.send(page);
}).listen(0, "127.0.0.1", () => {
  let id = 0;
  const call = () => http.get(`http://127.0.0.1:${server.address().port}/${id++}`, (r) => r.resume());
  setInterval(call, 500);
});
