-- The write half of Redisson's RReadWriteLock: the exclusive lock, whose script follows this one, with
-- a `mode` field beside an owner that ends in ":write".

if op == 'acquire' and redis.call('exists', key) == 0 then
  redis.call('hset', key, 'mode', 'write', owner, '1')
  redis.call('pexpire', key, ARGV[3])
  return 0
elseif op == 'release' or op == 'force' then
  local mine = op == 'force' or redis.call('hexists', key, owner) == 1
  if not mine or redis.call('hget', key, 'mode') ~= 'write' then
    return 0
  end
  redis.call('del', key)
  wake('1')
  return 1
elseif op == 'inspect' then
  for _, field in ipairs(redis.call('hkeys', key)) do
    if string.sub(field, -6) == ':write' then
      return { redis.call('pttl', key), { field } }
    end
  end
  return false
end
