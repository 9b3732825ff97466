-- ARGV: an origin, and a count. Returns some of the entries that await it. Those that have expired
-- are forgotten.
local awaiting, entries = prefix .. 'awaiting:' .. ARGV[1], {}
for _, id in ipairs(redis.call('ZRANGE', awaiting, 0, ARGV[2] - 1)) do
  local entry = redis.call('XRANGE', results, id, id)[1]
  if entry then entries[#entries + 1] = entry else redis.call('ZREM', awaiting, id) end
end
if redis.call('EXISTS', awaiting) == 0 then redis.call('SREM', prefix .. 'awaited', ARGV[1]) end
return entries
