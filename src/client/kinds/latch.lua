-- Redisson's RCountDownLatch: the key goes when the count reaches zero. To wait is to acquire nothing.

if op == 'acquire' then
  return count() > 0 and { redis.call('pttl', key) } or 0
elseif op == 'init' then
  return init('1')
elseif op == 'count down' then
  return once(function()
    if count() > 1 then
      return redis.call('decr', key)
    elseif redis.call('del', key) == 1 then
      wake('0')
    end
    return 0
  end)
elseif op == 'count' then
  return count()
end
