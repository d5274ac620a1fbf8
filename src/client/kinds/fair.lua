-- The fair lock, laid out as Redisson's RFairLock: an exclusive lock that is granted in order of arrival.
-- This file follows common.lua, which describes the operations. This file handles the queue. Unless it
-- returns, the script continues in exclusive.lua.
--
-- `queue` is a list of the waiting owners. `deadlines` is a sorted set that gives, for each waiter, the time
-- after which the waiter is presumed dead and may be removed from the head of the queue. A leasehold client
-- repeats its acquire at least once a second while it waits, and each repeat postpones its deadline. So a
-- waiter that has crashed delays the others by only a few seconds.

local queue, deadlines = KEYS[2], KEYS[3]

-- How long a waiter keeps its place without repeating its acquire. This is longer than the 5 seconds for
-- which another client's script can stall the server.
local WAITER_TIMEOUT_MS = 8000

-- Removes timed-out waiters from the head of the queue. Returns the first remaining waiter and its deadline.
local function first_live_waiter(time)
  while true do
    local head = redis.call('lindex', queue, 0)
    local deadline = head and tonumber(redis.call('zscore', deadlines, head))
    if not deadline or deadline > time then
      return head, deadline
    end
    redis.call('zrem', deadlines, head)
    redis.call('lpop', queue)
  end
end

local function leave_queue()
  if redis.call('zrem', deadlines, owner) == 1 then
    redis.call('lrem', queue, 1, owner)
  end
end

-- An owner starts with its client's UUID, whose 15th character is the version: 8 for leasehold and 4 for
-- Redisson.
local function is_redisson_owner(waiter)
  return string.sub(waiter, 15, 15) ~= '8'
end

-- Appends the owner to the queue unless it is there already, and postpones its deadline.
local function join_or_stay_in_queue(time, head)
  local deadline = tonumber(redis.call('zscore', deadlines, owner))
  if not deadline then
    -- Redisson's deadlines are cumulative: each is the previous waiter's deadline plus the new waiter's own
    -- timeout. When a Redisson waiter leaves, it subtracts its timeout from the deadline of every waiter
    -- behind it. A new waiter starts from the last deadline so that those subtractions cannot time it out.
    local last = redis.call('lindex', queue, -1)
    deadline = last and tonumber(redis.call('zscore', deadlines, last)) or 0
    if last and is_redisson_owner(last) then
      deadline = deadline + WAITER_TIMEOUT_MS
    end
    redis.call('rpush', queue, owner)
  end
  -- Nobody is ahead of the first waiter, so it does not need the extra time that it inherited.
  local inherited = head == owner and 0 or deadline
  redis.call('zadd', deadlines, math.max(inherited, time + WAITER_TIMEOUT_MS), owner)
end

if op == 'acquire' and redis.call('hexists', key, owner) == 0 then
  local time, ttl = now_ms(), redis.call('pttl', key)
  local head, head_deadline = first_live_waiter(time)
  local is_held = ttl ~= -2
  local is_refused = is_held or (head and head ~= owner)
  if is_refused and ARGV[4] == 'waiting' then
    join_or_stay_in_queue(time, head)
  else
    leave_queue()
  end
  if is_held then
    return { ttl }
  elseif is_refused then
    -- The lock is free but reserved for the first waiter, until that waiter times out.
    return { head_deadline and head_deadline - time or -1 }
  end
elseif op == 'release' or op == 'force' then
  -- A waiter that gives up also sends a release, to leave the queue. HLEN comes first because it fails on a
  -- key of the wrong type.
  local holders = redis.call('hlen', key)
  leave_queue()
  local head, released = first_live_waiter(now_ms()), 0
  if holders > 0 then
    released = op == 'release' and redis.call('hdel', key, owner) or redis.call('del', key)
  end
  if head and redis.call('exists', key) == 0 then
    -- Each waiter subscribes to a channel of its own, which ends in its owner.
    wake_waiters('0', ':' .. head)
  end
  return released
end
