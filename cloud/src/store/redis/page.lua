-- ARGV: a cursor's entry, and a count. Returns what `stream_around` does, and the entries after the cursor.
return {stream_around(ARGV[1]), redis.call('XRANGE', results, '(' .. ARGV[1], '+', 'COUNT', ARGV[2])}
