-- Redisson's RPermitExpirableSemaphore: the count is the number of free permits, and a sorted set
-- holds the others by the end of their lease. An owner's permits are "owner:1", "owner:2" and so on.

local leases = KEYS[3]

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

local function renew(holder, lease, _, _, set)
  local time, alive = now(), true
  return each_permit(set, holder, function(permit, ends)
    alive = alive and ends > time
    if alive then
      -- An unchanged score would not count as a write.
      redis.call('zadd', set, math.max(ends + 1, time + lease), permit)
    end
  end) > 0 and alive
end

if op == 'renew' then
  return renew_each(renew)
end

local time = now()
local expired = redis.call('zremrangebyscore', leases, 0, time)
if expired > 0 and op == 'acquire' then
  redis.call('incrby', key, expired)
elseif expired > 0 then
  credit(expired)
end

if op == 'acquire' then
  if renew(owner, ARGV[3], key, KEYS[2], leases) then
    return 0
  elseif count() < tonumber(ARGV[4]) then
    local first = redis.call('zrange', leases, 0, 0, 'withscores')[2]
    return { first and first - time or -1 }
  end
  redis.call('decrby', key, ARGV[4])
  for number = 1, tonumber(ARGV[4]) do
    redis.call('zadd', leases, time + ARGV[3], owner .. ':' .. number)
  end
  return 0
elseif op == 'release' or op == 'force' then
  local returned = op == 'force' and redis.call('zremrangebyscore', leases, 0, '+inf')
    or each_permit(leases, owner, function(permit)
      redis.call('zrem', leases, permit)
    end)
  if returned > 0 then
    credit(returned)
  end
  return math.min(returned, 1)
elseif op == 'inspect' then
  local last = redis.call('zrange', leases, -1, -1, 'withscores')[2]
  return last and { last - time, redis.call('zrange', leases, 0, -1) }
end
