-- ARGV: a tag, and a count. Returns the ids and records of the first frames that are held for it.
local found = {}
for _, id in ipairs(redis.call('ZRANGEBYSCORE', prefix .. 'held-tags', ARGV[1], ARGV[1], 'LIMIT', 0, ARGV[2])) do
  found[#found + 1] = {id, redis.call('HGET', prefix .. 'held', id)}
end
return found
