-- ARGV: a name for a new history, the most frames that are held, and then each frame's tag and record.
-- Returns how many older frames were pushed out. An id has 16 digits, so that ids sort as text.
claim(ARGV[1])
local records, tags, pushed_out = prefix .. 'held', prefix .. 'held-tags', 0
for at = 3, #ARGV, 2 do
  local number = redis.call('INCR', prefix .. 'held-count')
  local id, gone = string.format('%016d', number), string.format('%016d', number - ARGV[2])
  redis.call('HSET', records, id, ARGV[at + 1])
  redis.call('ZADD', tags, ARGV[at], id)
  redis.call('ZREM', tags, gone)
  pushed_out = pushed_out + redis.call('HDEL', records, gone)
end
return pushed_out
