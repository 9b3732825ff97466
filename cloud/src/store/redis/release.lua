-- ARGV: the ids of held frames. It only deletes, so a full server runs it.
for _, number in ipairs(ARGV) do
  local id = string.format('%016d', number)
  redis.call('ZREM', prefix .. 'held-tags', id)
  redis.call('HDEL', prefix .. 'held', id)
end
