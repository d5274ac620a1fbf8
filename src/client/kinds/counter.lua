-- Helpers for semaphores and latches, whose key is a string that holds a count. This file is appended to
-- common.lua.
--
-- A count does not show who changed it, so a resent request could change it twice. To prevent that, KEYS[2]
-- is a key for this request alone, which records the request's result. ARGV[5] is how many milliseconds to
-- keep the record, and ARGV[6] is the amount that the operation applies.

-- Returns the count, or false if the key holds anything that INCRBY could refuse.
local function read_count()
  local value = redis.pcall('get', key)
  if value == false or value == '0' then
    return 0
  end
  -- Any number of up to 18 digits fits in 64 bits.
  return type(value) == 'string' and #value <= 18 and string.find(value, '^-?[1-9]%d*$') and tonumber(value)
end

-- Calls change(amount), unless an earlier copy of this request has done so. Returns the result either way.
local function run_once(change)
  local result = tonumber(redis.call('get', KEYS[2])) or change(tonumber(ARGV[6]))
  redis.call('set', KEYS[2], result, 'px', ARGV[5])
  return result
end

-- Creates the count unless it exists, and returns 1 if it was created. Waiters are then sent `message`, or
-- the initial count if `message` is nil.
local function create_count(message)
  return run_once(function(amount)
    if redis.call('exists', key) == 1 then
      return 0
    end
    redis.call('set', key, amount)
    wake_waiters(message or amount)
    return 1
  end)
end

-- Adds to the number of free permits, and returns the new number.
local function add_free_permits(amount)
  local total = redis.call('incrby', key, amount)
  if total > 0 then
    wake_waiters(total)
  end
  return total
end

if not is_renewal() and not read_count() then
  return redis.error_reply('WRONGTYPE the value is not a count')
end
