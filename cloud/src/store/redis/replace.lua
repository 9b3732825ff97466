-- ARGV: a name for a new history, a source, the origin that was awaited, the new results, and then
-- the entries that they replace. Returns 0 if those have gone.
claim(ARGV[1])
local source, awaiting = ARGV[2], prefix .. 'awaiting:' .. ARGV[3]
for at = 5, #ARGV do
  if #redis.call('XRANGE', results, ARGV[at], ARGV[at]) == 0 then return 0 end
end
local next_seq, last = source_of(source)
redis.call('HSET', prefix .. 'sources', source, next_seq .. ' ' .. add_results(ARGV[4], last, ''))
for at = 5, #ARGV do
  redis.call('XDEL', results, ARGV[at])
  redis.call('ZREM', awaiting, ARGV[at])
  redis.call('ZADD', prefix .. 'replaced', millis_of(ARGV[at]), ARGV[at])
end
return 1
