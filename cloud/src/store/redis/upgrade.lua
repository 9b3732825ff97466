-- ARGV: the reason that format version 1 gave for a missing bundle, and a count. Looks through that
-- many more of its entries for that reason. Returns 1 if more are left.
local from = redis.call('GET', prefix .. 'unindexed')
if not from then return 0 end
local entries = redis.call('XRANGE', results, '(' .. from, '+', 'COUNT', ARGV[2])
for _, entry in ipairs(entries) do
  local fields = {}
  for at = 1, #entry[2], 2 do fields[entry[2][at]] = entry[2][at + 1] end
  if fields.reason == ARGV[1] then index_as_awaiting(fields.bundle .. ' 0000000000000000', entry[1]) end
end
if #entries == 0 then
  redis.call('DEL', prefix .. 'unindexed')
  return 0
end
redis.call('SET', prefix .. 'unindexed', entries[#entries][1])
return 1
