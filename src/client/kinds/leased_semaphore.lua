-- The leased semaphore, laid out as Redisson's RPermitExpirableSemaphore. The key counts the free permits.
-- `leases` is a sorted set of the permits that are held, scored by the time at which their lease ends. An
-- owner's permits are named "<owner>:1", "<owner>:2" and so on. This file is appended to
-- counter.lua and common.lua, which describes each operation's arguments and reply.

local leases = KEYS[3]

-- Calls visit(permit, lease_end) for each of a holder's permits, and returns how many permits it has.
local function each_permit(set, holder, visit)
  local number = 1
  while true do
    local permit = holder .. ':' .. number
    local score = redis.pcall('zscore', set, permit)
    if type(score) ~= 'string' then
      return number - 1
    end
    visit(permit, tonumber(score))
    number = number + 1
  end
end

-- Whether the holder has permits, none of which has expired. `renew_each` calls this and `extend` with the
-- holder's keys: the counter, which is not needed here, and its `leases` set.
local function holds(holder, _, set)
  local none_expired = true
  return each_permit(set, holder, function(_, lease_end)
    none_expired = none_expired and lease_end > now_ms()
  end) > 0 and none_expired
end

local function extend(lease, holder, _, set)
  local new_end = now_ms() + lease
  -- This ZREM changes nothing. A server that is out of memory would refuse ZADD as the first write.
  redis.call('zrem', set, '')
  each_permit(set, holder, function(permit, lease_end)
    -- The score rises by at least 1, because WAIT would not count an unchanged score as a write.
    redis.call('zadd', set, op == 'shorten' and new_end or math.max(lease_end + 1, new_end), permit)
  end)
end

if is_renewal() then
  return renew_each(holds, extend)
end

-- Expired permits become free. An acquire wakes no waiters for them, since it may take them itself.
local time = now_ms()
local expired = redis.call('zremrangebyscore', leases, 0, time)
if expired > 0 and op == 'acquire' then
  redis.call('incrby', key, expired)
elseif expired > 0 then
  add_free_permits(expired)
end

if op == 'acquire' then
  local lease, permits = ARGV[3], ARGV[4]
  if holds(owner, key, leases) then
    extend(lease, owner, key, leases)
    return 0
  elseif read_count() < tonumber(permits) then
    local earliest_end = redis.call('zrange', leases, 0, 0, 'withscores')[2]
    return { earliest_end and earliest_end - time or -1 }
  end
  redis.call('decrby', key, permits)
  for number = 1, tonumber(permits) do
    redis.call('zadd', leases, time + lease, owner .. ':' .. number)
  end
  return 0
elseif op == 'release' or op == 'force' then
  local returned = op == 'force' and redis.call('zremrangebyscore', leases, 0, '+inf')
    or each_permit(leases, owner, function(permit)
      redis.call('zrem', leases, permit)
    end)
  if returned > 0 then
    add_free_permits(returned)
  end
  return math.min(returned, 1)
elseif op == 'inspect' then
  local latest_end = redis.call('zrange', leases, -1, -1, 'withscores')[2]
  return latest_end and { latest_end - time, redis.call('zrange', leases, 0, -1) }
end
