-- The read half of Redisson's RReadWriteLock: a hash of `mode` and each reader's count. Each hold's
-- lease is the TTL of a key of its own, named after KEYS[2], and the hash lasts as long as the longest.

local function hold_key(prefix, reader, number)
  return prefix .. ':' .. reader .. ':rwlock_timeout:' .. number
end

local function admit(lease)
  local hold = hold_key(KEYS[2], owner, 1)
  redis.call('hset', key, 'mode', 'read', owner, '1')
  redis.call('set', hold, '1', 'px', math.max(redis.call('pttl', hold), lease))
  prolong(key, lease)
end

-- The longest lease left, and the readers that have any.
local function readers()
  local longest, alive, fields = 0, {}, redis.call('hgetall', key)
  for i = 1, #fields, 2 do
    local left = -1
    for number = 1, tonumber(fields[i + 1]) or 0 do
      left = math.max(left, redis.call('pttl', hold_key(KEYS[2], fields[i], number)))
    end
    if left >= 0 then
      longest = math.max(longest, left, 1)
      alive[#alive + 1] = fields[i]
    end
  end
  return longest, alive
end

if op == 'acquire' then
  local ttl = redis.call('pttl', key)
  -- A hash without a mode is someone's exclusive lock.
  if ttl ~= -2 and redis.call('hget', key, 'mode') ~= 'read' then
    return { ttl }
  end
  admit(ARGV[3])
  return 0
elseif op == 'downgrade' then
  if redis.call('hdel', key, ARGV[6]) == 1 then
    redis.call('pexpire', key, ARGV[5])
  elseif redis.call('hexists', key, owner) == 0 then
    return false
  end
  admit(ARGV[5])
  wake('1')
  return 1
elseif op == 'release' then
  if redis.call('hdel', key, owner) == 0 then
    return 0
  end
  local hold = hold_key(KEYS[2], owner, 1)
  local left, longest = redis.call('pttl', hold), redis.call('pttl', key)
  redis.call('del', hold)
  -- Only the reader with the longest lease, give or take a tick, need look at the others.
  if left + 1 >= longest or redis.call('hlen', key) == 1 then
    longest = readers()
    if longest > 0 then
      redis.call('pexpire', key, longest)
    else
      redis.call('del', key)
      wake('0')
    end
  end
  return left == -2 and 0 or 1
elseif op == 'renew' then
  return renew_each(function(reader, lease, name, prefix)
    local hold = hold_key(prefix, reader, 1)
    if redis.pcall('hexists', name, reader) == 1 and redis.call('exists', hold) == 1 then
      prolong(hold, lease)
      prolong(name, lease)
      return true
    end
  end)
elseif op == 'force' then
  if redis.call('hget', key, 'mode') ~= 'read' then
    return 0
  end
  redis.call('del', key)
  wake('0')
  return 1
elseif op == 'inspect' then
  local longest, alive = readers()
  return longest > 0 and { longest, alive }
end
