-- The plain semaphore, laid out as Redisson's RSemaphore: the key counts the free permits, and the server
-- does not know who has the others. This file follows common.lua and counter.lua.
--
-- KEYS[2] records for a short time whether this owner's permits are 'taken' or 'returned'. That record keeps
-- a resent request from taking or returning the permits twice.

if op == 'acquire' then
  local record_ttl, permits = ARGV[3], ARGV[4]
  local record = redis.call('get', KEYS[2])
  if record == 'returned' or (not record and read_count() < tonumber(permits)) then
    return { -1 }
  end
  if not record then
    redis.call('decrby', key, permits)
  end
  redis.call('set', KEYS[2], 'taken', 'px', record_ttl)
  return 0
elseif op == 'release' then
  -- A holder may keep its permits for longer than the record lasts, so it passes 'granted'. A cancelled
  -- acquire does not know whether it was granted, and relies on the record.
  local record_ttl, permits, was_granted = ARGV[5], ARGV[6], ARGV[7] == 'granted'
  local record = redis.call('get', KEYS[2])
  -- A server that is out of memory would refuse INCRBY as the script's first write, but accepts DEL.
  redis.call('del', KEYS[2])
  if record == 'taken' or (not record and was_granted) then
    add_free_permits(permits)
  end
  redis.call('set', KEYS[2], 'returned', 'px', record_ttl)
  return 1
end
