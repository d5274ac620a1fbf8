-- A string whose value is its deadline in epoch milliseconds, after which anyone may take the lock over. The
-- value does not say who holds the lock, so KEYS[2], the owner key, holds "<deadline> <owner>" for the last
-- deadline that a leasehold client wrote. If the two deadlines differ, another library holds the lock. This
-- file is appended to common.lua, which describes the operations.

local function is_holder(holder, name, owner_key)
  local deadline = redis.pcall('get', name)
  return type(deadline) == 'string' and redis.pcall('get', owner_key) == deadline .. ' ' .. holder
end

local function write_deadline(holder, lease, name, owner_key, condition)
  local deadline = string.format('%.0f', now_ms() + lease)
  redis.call('set', name, deadline, condition, 'px', lease)
  redis.call('set', owner_key, deadline .. ' ' .. holder, 'px', lease)
end

if is_renewal() then
  return renew_each(is_holder, function(lease, holder, name, owner_key)
    local ttl = new_ttl(name, lease)
    -- A server that is out of memory would refuse SET as the script's first write, but accepts PEXPIRE.
    redis.call('pexpire', owner_key, ttl)
    write_deadline(holder, ttl, name, owner_key, 'xx')
  end)
end

local value = redis.call('get', key)
if value and not string.find(value, '^%d+$') then
  return redis.error_reply('WRONGTYPE the value is not a deadline')
end
local ms_left = value and value - now_ms() or -1

if op == 'acquire' then
  local is_new_grant = not is_holder(owner, key, KEYS[2])
  if is_new_grant and ms_left >= 0 then
    return { ms_left }
  end
  local lease, token = ARGV[3], fencing_token(is_new_grant)
  if is_new_grant then
    redis.call('del', key)
  end
  write_deadline(owner, new_ttl(key, lease), key, KEYS[2], is_new_grant and 'nx' or 'xx')
  return token
elseif op == 'release' or op == 'force' then
  if op == 'release' and not is_holder(owner, key, KEYS[2]) then
    return 0
  end
  redis.call('del', key, KEYS[2])
  return ms_left >= 0 and 1 or 0
elseif op == 'inspect' then
  local holder = ms_left >= 0 and string.match(redis.call('get', KEYS[2]) or '', '^' .. value .. ' (.*)')
  return ms_left >= 0 and { ms_left, { holder or nil } }
end
