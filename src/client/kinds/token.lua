-- The lock of redis-py, redsync, node-redlock and Spring: a string with a TTL, whose value is its owner.
-- Those libraries call that value a token, hence this file's name. It is unrelated to a fencing token.
-- This file follows common.lua, which describes the operations.

if is_renewal() then
  return renew_each(function(holder, name)
    return redis.pcall('get', name) == holder
  end, function(lease, _, name)
    apply_lease(name, lease)
  end)
end

local holder = redis.call('get', key)
if op == 'acquire' then
  if holder and holder ~= owner then
    return { redis.call('pttl', key) }
  end
  local lease, token = ARGV[3], fencing_token(not holder)
  -- SET NX fails if this is a resent request and the owner has the lock already.
  if not redis.call('set', key, owner, 'nx', 'px', lease) then
    apply_lease(key, lease)
  end
  return token
elseif op == 'release' then
  return holder == owner and redis.call('del', key) or 0
elseif op == 'force' then
  return redis.call('del', key)
elseif op == 'inspect' then
  return holder and { redis.call('pttl', key), { holder } }
end
