local prefix = KEYS[1]
local results = prefix .. 'results'

-- Starts a script that adds. On a store of this format it changes nothing, but a full or
-- read-only server refuses it, and so the whole script.
local function claim(history)
  redis.call('SETNX', prefix .. 'history', history)
  local version = tonumber(redis.call('GET', prefix .. 'format') or 0)
  if version == 1 then redis.call('SET', prefix .. 'unindexed', '0-0') end
  if version < FORMAT_VERSION then redis.call('SET', prefix .. 'format', FORMAT_VERSION) end
end

-- A source's next number and last entry.
local function source_of(name)
  return string.match(redis.call('HGET', prefix .. 'sources', name) or '0 0-0', '(%d+) (.+)')
end

local function millis_of(id)
  return string.match(id, '%d+')
end

local function index_as_awaiting(origin, id)
  redis.call('SADD', prefix .. 'awaited', origin)
  redis.call('ZADD', prefix .. 'awaiting:' .. origin, millis_of(id), id)
end

-- Adds a source's results, from a JSON list with each one's fields, and returns the last entry.
-- An entry's first field is its seq, and its last is the source's entry before it. `awaited` is
-- the origin that the results await, or empty.
local function add_results(json, last, awaited)
  for _, fields in ipairs(cjson.decode(json)) do
    fields[#fields + 1] = 'previous'
    fields[#fields + 1] = last
    last = redis.call('XADD', results, '*', unpack(fields))
    if awaited ~= '' then index_as_awaiting(awaited, last) end
  end
  return last
end

-- The id of the last entry that there has been, and of the first that is left.
local function bounds()
  if redis.call('EXISTS', results) == 0 then return '0-0', false end
  local about, last = redis.call('XINFO', 'STREAM', results), '0-0'
  for at = 1, #about, 2 do
    if about[at] == 'last-generated-id' then last = about[at + 1] end
  end
  local first = redis.call('XRANGE', results, '-', '+', 'COUNT', 1)[1]
  return last, first and first[1] or false
end

-- What shows whether a cursor is this store's: the name of the history, whether the cursor's entry is
-- one of it, the last entry that there has been, and the first that is left.
local function stream_around(id)
  local known = #redis.call('XRANGE', results, id, id) > 0
    or redis.call('ZSCORE', prefix .. 'replaced', id)
  local last, first = bounds()
  return {redis.call('GET', prefix .. 'history') or 0, known and 1 or 0, last, first}
end
