-- ARGV: a name for a new history. Then for each note: its name, the value that it should have, and its
-- new one. Returns 1 for each that is changed, and 0 where it had another value.
claim(ARGV[1])
local notes, changed = prefix .. 'notes', {}
for at = 2, #ARGV, 3 do
  local is_current = (redis.call('HGET', notes, ARGV[at]) or '') == ARGV[at + 1]
  if is_current then redis.call('HSET', notes, ARGV[at], ARGV[at + 2]) end
  changed[#changed + 1] = is_current and 1 or 0
end
return changed
