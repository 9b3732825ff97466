-- ARGV: a source, the entry to start from or nothing for its last, a first and an end seq, how many
-- results are wanted, and the most links to follow.
-- Returns the entry to go on from, or nothing at the end, and the entries in that range.
local id, first, end_seq, wanted = ARGV[2], tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
if id == '' then id = select(2, source_of(ARGV[1])) end
local found = {}
for _ = 1, tonumber(ARGV[6]) do
  local entry = #found < wanted and redis.call('XRANGE', results, id, id)[1]
  if not entry then return {'', found} end
  local fields = entry[2]
  local seq = tonumber(fields[2])
  if seq >= first and seq < end_seq then found[#found + 1] = entry end
  id = fields[#fields]
end
return {id, found}
