-- The exclusive lock, laid out as Redisson's RLock: a hash with a TTL, whose one field is the owner. This
-- file follows common.lua, which describes the operations. Redisson's waiters expect the message '0'.

if op == 'acquire' then
  local lease, ttl = ARGV[3], redis.call('pttl', key)
  local is_free = ttl == -2
  if not is_free and redis.call('hexists', key, owner) == 0 then
    return { ttl }
  end
  local token = fencing_token(is_free)
  redis.call('hset', key, owner, '1')
  redis.call('pexpire', key, is_free and lease or math.max(ttl, lease))
  return token
elseif op == 'release' then
  local held = redis.call('hdel', key, owner)
  if held == 1 then
    wake_waiters('0')
  end
  return held
elseif is_renewal() then
  return renew_each(function(holder, name)
    return redis.pcall('hexists', name, holder) == 1
  end, function(lease, _, name)
    apply_lease(name, lease)
  end)
elseif op == 'force' then
  if redis.call('hlen', key) == 0 then
    return 0
  end
  redis.call('del', key)
  wake_waiters('0')
  return 1
elseif op == 'inspect' then
  local holders = redis.call('hkeys', key)
  return #holders > 0 and { redis.call('pttl', key), holders }
end
