-- Shaped like Redisson's release. KEYS: lock, channel, latch. ARGV: message, lease, owner, verb, latch TTL.
local earlier = redis.call('get', KEYS[3])
if earlier then return tonumber(earlier) end
if redis.call('hexists', KEYS[1], ARGV[3]) == 0 then return nil end
local result = 0
if redis.call('hincrby', KEYS[1], ARGV[3], -1) > 0 then
    redis.call('pexpire', KEYS[1], ARGV[2])
else
    result = 1
    redis.call('del', KEYS[1])
    redis.call(ARGV[4], KEYS[2], ARGV[1])
end
redis.call('set', KEYS[3], result, 'px', ARGV[5])
return result
