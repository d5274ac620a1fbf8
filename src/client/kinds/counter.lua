-- What semaphores and latches share: a string that holds a count. A count has no owner to show whether
-- a request already ran, so KEYS[2] records its result for as long as it could be sent again.
-- After the channel, ARGV holds that time and an amount.

local function count(name)
  local value = redis.pcall('get', name or key)
  return value == false and 0 or type(value) == 'string' and tonumber(value)
end

local function once(change)
  local result = tonumber(redis.call('get', KEYS[2])) or change(tonumber(ARGV[6]))
  redis.call('set', KEYS[2], result, 'px', ARGV[5])
  return result
end

local function init(announcement)
  return once(function(amount)
    if redis.call('exists', key) == 1 then
      return 0
    end
    redis.call('set', key, amount)
    wake(announcement or amount)
    return 1
  end)
end

local function credit(amount)
  local total = redis.call('incrby', key, amount)
  if total > 0 then
    wake(total)
  end
  return total
end

if op ~= 'renew' and not count() then
  return redis.error_reply('WRONGTYPE the value is not a count')
end
