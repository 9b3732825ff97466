-- KEYS: the results stream, the sources hash. ARGV: a source, first seq, end seq, reach.
-- Returns the source's entries in that range, newest first. An entry's first field is its seq,
-- and its last is the id of the source's entry before it.
local next_seq, id = string.match(redis.call('HGET', KEYS[2], ARGV[1]) or '0 0-0', '(%d+) (.+)')
local first, found = tonumber(ARGV[2]), {}
while tonumber(next_seq) - first <= tonumber(ARGV[4]) do
  local entry = redis.call('XRANGE', KEYS[1], id, id)[1]
  if not entry or tonumber(entry[2][2]) < first then break end
  if tonumber(entry[2][2]) < tonumber(ARGV[3]) then found[#found + 1] = entry end
  id = entry[2][#entry[2]]
end
return found
