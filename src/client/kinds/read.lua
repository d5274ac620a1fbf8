-- The read half of Redisson's RReadWriteLock. This file follows common.lua, which describes the operations.
--
-- The lock is a hash with the field `mode`, and one field for each reader that counts its holds. Each hold
-- has a "hold key", named "{<lock>}:<reader>:rwlock_timeout:<number of the hold>", whose TTL is that hold's
-- lease. The hash's TTL is the longest of those leases. KEYS[2] is the caller's hold key. Passing it as a key
-- makes a cluster or an ACL refuse an unusable name before anything is written.
--
-- A reader has several holds only if it is a Redisson thread that has re-entered the lock.
--
-- As in Redisson, the message '0' wakes one waiter in each client, and '1' wakes them all.

local function add_reader(lease)
  local ttl = new_ttl(KEYS[2], lease)
  redis.call('hset', key, 'mode', 'read', owner, '1')
  redis.call('set', KEYS[2], '1', 'px', ttl)
  apply_lease(key, lease)
end

-- Returns the longest lease among the readers other than `me`, and a list of those readers whose lease has
-- not ended. The names of their hold keys are derived from `my_hold_key`, by replacing the reader and the
-- number.
local function other_readers(me, my_hold_key)
  -- `infix` is the text between the reader and the number of the hold.
  local infix = string.match(my_hold_key, '(:[%a_]+:)1$')
  local prefix = string.sub(my_hold_key, 1, -#(me .. infix .. '1') - 1)
  local longest, live_readers, fields = 0, {}, redis.call('hgetall', key)
  for i = 1, #fields, 2 do
    local reader, left = fields[i], -1
    -- The value of the field `mode` is not a number, so that field counts as having no holds.
    local hold_count = reader ~= me and tonumber(fields[i + 1]) or 0
    for number = 1, hold_count do
      left = math.max(left, redis.call('pttl', prefix .. reader .. infix .. number))
    end
    if left >= 0 then
      longest = math.max(longest, left, 1)
      live_readers[#live_readers + 1] = reader
    end
  end
  return longest, live_readers
end

if op == 'acquire' then
  local ttl = redis.call('pttl', key)
  -- A hash without a mode is someone's exclusive lock.
  if ttl ~= -2 and redis.call('hget', key, 'mode') ~= 'read' then
    return { ttl }
  end
  add_reader(ARGV[3])
  return 0
elseif op == 'downgrade' then
  -- This replaces a writer with a reader. If the writer has gone and the reader is there, the request is a
  -- resent copy.
  local lease, writer = ARGV[5], ARGV[6]
  if redis.call('hdel', key, writer) == 1 then
    redis.call('pexpire', key, lease)
  elseif redis.call('hexists', key, owner) == 0 then
    return false
  end
  add_reader(lease)
  wake_waiters('1')
  return 1
elseif op == 'release' then
  if redis.call('hexists', key, owner) == 0 then
    return 0
  end
  local left, ttl = redis.call('pttl', KEYS[2]), redis.call('pttl', key)
  -- The hash's TTL changes only if this reader had the longest lease, give or take a millisecond, or is the
  -- last reader, so that the hash has only `mode` and one other field. Otherwise `longest` is false, which
  -- saves reading every other reader's lease.
  local longest = (left + 1 >= ttl or redis.call('hlen', key) == 2) and other_readers(owner, KEYS[2])
  redis.call('hdel', key, owner)
  redis.call('del', KEYS[2])
  if longest == 0 then
    redis.call('del', key)
    wake_waiters('0')
  elseif longest then
    redis.call('pexpire', key, longest)
  end
  return left == -2 and 0 or 1
elseif is_renewal() then
  return renew_each(function(reader, name, hold_key)
    return redis.pcall('hexists', name, reader) == 1 and redis.call('exists', hold_key) == 1
  end, function(lease, reader, name, hold_key)
    local longest_other = op == 'shorten' and other_readers(reader, hold_key) or 0
    apply_lease(hold_key, lease)
    apply_lease(name, math.max(lease, longest_other))
  end)
elseif op == 'force' then
  if redis.call('hget', key, 'mode') ~= 'read' then
    return 0
  end
  redis.call('del', key)
  wake_waiters('0')
  return 1
elseif op == 'inspect' then
  local longest, live_readers = other_readers('', KEYS[2])
  return longest > 0 and { longest, live_readers }
end
