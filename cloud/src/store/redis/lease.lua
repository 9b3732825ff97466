-- ARGV: a name, a holder, and milliseconds, which are 0 to give the lease up. Returns 0 if another has it.
local lease = prefix .. 'lease:' .. ARGV[1]
if (redis.call('GET', lease) or ARGV[2]) ~= ARGV[2] then return 0 end
if ARGV[3] == '0' then redis.call('DEL', lease) else redis.call('SET', lease, ARGV[2], 'PX', ARGV[3]) end
return 1
