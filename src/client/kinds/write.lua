-- The write half of Redisson's RReadWriteLock: an exclusive lock whose hash also has the field `mode`, and
-- whose owner ends in ":write". This file follows common.lua, which describes the operations. Unless this
-- file returns, the script continues in exclusive.lua.

if op == 'acquire' and redis.call('exists', key) == 0 then
  redis.call('hset', key, 'mode', 'write', owner, '1')
  redis.call('pexpire', key, ARGV[3])
  return 0
elseif op == 'release' or op == 'force' then
  local may_release = op == 'force' or redis.call('hexists', key, owner) == 1
  if not may_release or redis.call('hget', key, 'mode') ~= 'write' then
    return 0
  end
  redis.call('del', key)
  -- The message '1' makes Redisson wake all its waiters, since many readers may now enter.
  wake_waiters('1')
  return 1
elseif op == 'inspect' then
  for _, field in ipairs(redis.call('hkeys', key)) do
    if string.sub(field, -6) == ':write' then
      return { redis.call('pttl', key), { field } }
    end
  end
  return false
end
