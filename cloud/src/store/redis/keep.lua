-- ARGV: a shelf, and a name for a new history. Then each sample's place and record.
claim(ARGV[2])
local shelf = prefix .. ARGV[1]
for at = 3, #ARGV, 2 do
  redis.call('ZADD', shelf .. ':places', 0, ARGV[at])
  redis.call('HSET', shelf, ARGV[at], ARGV[at + 1])
end
