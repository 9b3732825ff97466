-- ARGV: the first entry to keep, and about the most to delete. Returns 1 if more may be left.
-- It only deletes, so a full server runs it.
local keep, most = ARGV[1], tonumber(ARGV[2])
-- Whole blocks first, in bounded steps. The exact trim then has less than a block to do.
if redis.call('XTRIM', results, 'MINID', '~', keep, 'LIMIT', most) > 0 then return 1 end
redis.call('XTRIM', results, 'MINID', keep)

local function forget_expired(index)
  local count = math.min(redis.call('ZCOUNT', index, '-inf', '(' .. millis_of(keep)), most)
  return count > 0 and redis.call('ZREMRANGEBYRANK', index, 0, count - 1) > 0
end
if forget_expired(prefix .. 'replaced') then return 1 end
for _, origin in ipairs(redis.call('SMEMBERS', prefix .. 'awaited')) do
  if forget_expired(prefix .. 'awaiting:' .. origin) then return 1 end
end
return 0
