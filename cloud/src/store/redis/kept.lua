-- ARGV: a shelf, two places, and a count. Returns the first records between the places.
local shelf = prefix .. ARGV[1]
local places = redis.call('ZRANGEBYLEX', shelf .. ':places', '(' .. ARGV[2], '(' .. ARGV[3], 'LIMIT', 0, ARGV[4])
if #places == 0 then return {} end
return redis.call('HMGET', shelf, unpack(places))
