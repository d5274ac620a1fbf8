-- Removes one holder from the lock KEYS[1] on behalf of an operator, and returns 1 if that holder still had
-- the lock. The lock may be a string, a hash or a sorted set.
--
-- ARGV[1] is the holder's id, its "owner", with one character in front. A leasehold server treats a request
-- that contains the exact owner as the holder's own release. The prefix makes the server record this request
-- in its history as a removal by someone else.
--
-- ARGV[2] is empty, or the time at which the lock was taken according to LOCK.INFO. If it is given and no
-- longer matches, the same owner has taken the lock again since the operator looked, and nothing is removed.

local key, owner, since = KEYS[1], string.sub(ARGV[1], 2), tonumber(ARGV[2])

local function was_taken_at(time)
  local info = redis.call('lock.info', key) or {}
  for i = 1, #info, 2 do
    if info[i] == 'since' then
      return info[i + 1] == time
    end
  end
  return false
end

if since and not was_taken_at(since) then
  return 0
end

local key_type = redis.call('type', key).ok
if key_type == 'string' and redis.call('get', key) == owner then
  return redis.call('del', key)
elseif key_type == 'hash' and redis.call('hexists', key, owner) == 1 then
  -- The last holder's removal deletes the lock. A read-write lock's field `mode` is not a holder.
  if redis.call('hlen', key) - redis.call('hexists', key, 'mode') == 1 then
    return redis.call('del', key)
  end
  -- If the writer also holds the read lock, the lock becomes a read lock.
  if string.sub(owner, -6) == ':write' then
    redis.call('hset', key, 'mode', 'read')
  end
  return redis.call('hdel', key, owner)
elseif key_type == 'zset' then
  local own_members, other_holders = {}, 0
  for _, member in ipairs(redis.call('zrange', key, 0, -1)) do
    -- An owner of several permits has one member for each, named "<owner>_<number>". The member "__write__"
    -- marks a write lock, and is not a holder.
    if member == owner or string.gsub(member, '_%d+$', '') == owner then
      own_members[#own_members + 1] = member
    elseif member ~= '__write__' then
      other_holders = other_holders + 1
    end
  end
  if #own_members > 0 and other_holders == 0 then
    return redis.call('del', key)
  end
  for _, member in ipairs(own_members) do
    redis.call('zrem', key, member)
  end
  return math.min(#own_members, 1)
end
return 0
