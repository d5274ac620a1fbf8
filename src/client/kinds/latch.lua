-- The countdown latch, laid out as Redisson's RCountDownLatch: a count whose key is deleted when it reaches
-- zero. This file is appended to common.lua and counter.lua. Waiting for the latch is an acquire that changes
-- nothing, and succeeds once the count is zero. Redisson's waiters expect the message '1' when a latch is
-- created, and '0' when it reaches zero.

if op == 'acquire' then
  return read_count() > 0 and { redis.call('pttl', key) } or 0
elseif op == 'init' then
  return create_count('1')
elseif op == 'count down' then
  return run_once(function()
    if read_count() > 1 then
      -- A server that is out of memory checks only a script's first write, and would refuse DECR. So this
      -- DEL, which changes nothing, comes first.
      redis.call('del', KEYS[2])
      return redis.call('decr', key)
    elseif redis.call('del', key) == 1 then
      wake_waiters('0')
    end
    return 0
  end)
elseif op == 'count' then
  return read_count()
end
