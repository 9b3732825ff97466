-- ARGV: a name for a new history. Then for each run: its source, the next number and ledger that
-- it was admitted to, those that it leaves, the origin that it awaits, and its results.
-- Returns 1 for each run that is stored, and 0 where another replica has changed the ledger.
claim(ARGV[1])
local stored = {}
for at = 2, #ARGV, 7 do
  local source, old_next, old_ledger, new_next, new_ledger, awaited, json = unpack(ARGV, at, at + 6)
  local next_seq, last = source_of(source)
  local ledger = redis.call('HGET', prefix .. 'ledgers', source) or ''
  if next_seq == old_next and ledger == old_ledger then
    last = add_results(json, last, awaited)
    redis.call('HSET', prefix .. 'sources', source, new_next .. ' ' .. last)
    redis.call('HSET', prefix .. 'ledgers', source, new_ledger)
    stored[#stored + 1] = 1
  else
    stored[#stored + 1] = 0
  end
end
return stored
