# Arguments: records kept for ever each half second, and entries in a table that is churned.
kept_each, entries = ARGV.map(&:to_i)
record = ->(n) { { id: n, name: "user #{n}", body: "x" * (200 + rand(400)) } }
table = Array.new(entries, &record)
kept = []
loop do
  kept_each.times { kept << record.call(kept.size) }
  100.times { |n| table[rand(entries)] = record.call(n) }
  sleep 0.5
end
