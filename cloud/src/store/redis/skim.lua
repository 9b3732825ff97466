-- ARGV: a cursor's entry, and a count. Returns what `stream_around` does, and as JSON what the monitor
-- reads of the entries after the cursor. One string costs the client far less than many.
local wanted = {device = 2, time = 3, bundle = 4, k = 5, code = 6, basis = 7, label = 8,
  label_index = 9, confidence = 10, value = 11, suspect = 12, encoder = 13}
local rows = {}
for number, entry in ipairs(redis.call('XRANGE', results, '(' .. ARGV[1], '+', 'COUNT', ARGV[2])) do
  local row, fields = {entry[1], '', '', '', '', '', '', '', '', '', '', '', ''}, entry[2]
  for at = 1, #fields, 2 do
    local place = wanted[fields[at]]
    if place then row[place] = fields[at + 1] end
  end
  rows[number] = row
end
return {stream_around(ARGV[1]), #rows > 0 and cjson.encode(rows) or '[]'}
