-- KEYS: the results stream, the sources hash.
-- ARGV, for each run: its source, first_seq, and a JSON list with each result's fields.
-- A source's value is "next_seq last_entry". Returns each run's next_seq as it was.
local marks = {}
for at = 1, #ARGV, 3 do
  local next_seq, last = string.match(redis.call('HGET', KEYS[2], ARGV[at]) or '0 0-0', '(%d+) (.+)')
  local first, results = tonumber(ARGV[at + 1]), cjson.decode(ARGV[at + 2])
  local skipped = math.max(0, tonumber(next_seq) - first)
  for index = skipped + 1, #results do
    local fields = results[index]
    fields[#fields + 1] = 'previous'
    fields[#fields + 1] = last
    last = redis.call('XADD', KEYS[1], '*', unpack(fields))
  end
  if skipped < #results then
    redis.call('HSET', KEYS[2], ARGV[at], string.format('%.0f %s', first + #results, last))
  end
  marks[#marks + 1] = next_seq
end
return marks
