-- ARGV: a shelf, a place, and a count. Deletes the first records before the place, and returns how many.
local shelf = prefix .. ARGV[1]
local places = redis.call('ZRANGEBYLEX', shelf .. ':places', '-', '(' .. ARGV[2], 'LIMIT', 0, ARGV[3])
if #places == 0 then return 0 end
redis.call('ZREM', shelf .. ':places', unpack(places))
redis.call('HDEL', shelf, unpack(places))
return #places
