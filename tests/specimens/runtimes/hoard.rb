# Keeps 200 strings a second and, given a library, calls its store_request as often.
require "fiddle"
store = ARGV[0] && Fiddle::Function.new(
  Fiddle.dlopen(ARGV[0])["store_request"], [Fiddle::TYPE_SIZE_T], Fiddle::TYPE_INT
)
puts "ready"
$stdout.flush
kept = []
until IO.select([$stdin], nil, nil, 0.005)
  kept << "x" * 1000
  store&.call(4000)
end
