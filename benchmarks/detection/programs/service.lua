-- Arguments: records kept for ever each second, and entries in a table that is churned.
local kept_each, entries = tonumber(arg[1]), tonumber(arg[2])
local function record(n) return { id = n, body = string.rep("x", math.random(100, 600)) .. n } end
local kept, churned = {}, {}
for n = 1, entries do churned[n] = record(n) end
for _ in io.popen("while sleep 1; do echo || exit; done"):lines() do
  for _ = 1, kept_each do kept[#kept + 1] = record(#kept) end
  for n = 1, 300 do churned[math.random(entries)] = record(n) end
end
