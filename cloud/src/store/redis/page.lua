-- ARGV: a cursor's entry, and a count. Returns the name of the history, whether that entry is one
-- of it, the last entry that there has been, the first that is left, and the entries after the cursor.
local id = ARGV[1]
local known = #redis.call('XRANGE', results, id, id) > 0
  or redis.call('ZSCORE', prefix .. 'replaced', id)
local last, first = bounds()
local entries = redis.call('XRANGE', results, '(' .. id, '+', 'COUNT', ARGV[2])
return {redis.call('GET', prefix .. 'history') or 0, known and 1 or 0, last, first, entries}
