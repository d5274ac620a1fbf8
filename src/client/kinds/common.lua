-- The start of every lock's script: the calling convention, and helpers. The script for one kind of lock
-- follows this file. KEYS[1] is the lock's key, and the other keys depend on the kind. An `owner` is the id
-- of one acquisition, and a `lease` is in milliseconds. ARGV is one of these:
--
--   acquire owner lease detail [fenced]
--     If the lock is granted, returns its fencing token, or 0 without `fenced`. Otherwise returns
--     {milliseconds until a retry may succeed}, with -1 if that is unknown. `detail` is a semaphore's
--     number of permits, or 'waiting' if a fair lock's caller wants a place in the queue.
--   renew lease owner...
--     Returns 1 for each owner that still holds its lock, and 0 for the others. KEYS has each owner's
--     keys in turn. A lease of 0 renews nothing, and only checks.
--   shorten lease owner
--     Works like renew, but sets the lease even if that makes it shorter.
--   inspect
--     Returns {milliseconds left, holders}, or nil if the lock is free.
--   release owner publish_command channel ...
--     Returns 1 if the owner held the lock. `publish_command` is 'publish' or 'spublish'.
--   force '' publish_command channel
--     Frees the lock whoever holds it, and returns 1 if it was held.
--
-- An operation that only one kind has, such as downgrade, takes the same first four arguments as release.
-- Scripts use the server's time, so that clients' clocks need not agree. Every script keeps to these rules:
--
-- * Each operation is safe to repeat, because the client resends after a lost reply. A repeated grant or
--   renewal writes again, because WAIT confirms only the writes of its own connection.
-- * Whatever can fail comes before the first change, because Redis does not undo a script that fails.
-- * A renewal or release begins with a write that needs no memory, such as DEL. A Redis that is out of memory
--   checks only a script's first write, so the rest of the script then runs.

-- These are locals so that batch.lua can replace them for each call.
local KEYS, ARGV = KEYS, ARGV
local op, owner, key = ARGV[1], ARGV[2], KEYS[1]

local function now_ms()
  local time = redis.call('time')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Tells waiters that the lock may be free, on the channel in ARGV[4] with `suffix` appended. It uses pcall
-- because some proxies refuse to publish from a script, which must not fail a release. On a cluster it
-- publishes twice: Redisson subscribes to the shard channel from version 3.22, and to the ordinary channel
-- before that.
local function wake_waiters(message, suffix)
  if ARGV[4] ~= '' then
    local channel = suffix and ARGV[4] .. suffix or ARGV[4]
    redis.pcall(ARGV[3], channel, message)
    if ARGV[3] ~= 'publish' then
      redis.pcall('publish', channel, message)
    end
  end
end

local function is_renewal()
  return op == 'renew' or op == 'shorten'
end

-- The TTL that the key `name` should have under a new lease. Only the operation shorten may reduce a TTL.
local function new_ttl(name, lease)
  return op == 'shorten' and lease or math.max(redis.call('pttl', name), lease)
end

local function apply_lease(name, lease)
  redis.call('pexpire', name, new_ttl(name, lease))
end

-- The reply to a successful acquire: 0 unless the caller asked for `fenced`. Otherwise a new grant gets the
-- next token from the counter in the last key, and a repeated request gets the same token again.
local function fencing_token(is_new_grant)
  return ARGV[5] and redis.call('incrby', KEYS[#KEYS], is_new_grant and 1 or 0) or 0
end

-- Carries out renew and shorten. For each owner it calls holds(owner, keys...), and if that is true,
-- extend(lease, owner, keys...). `holds` must read with pcall, so that one key of the wrong type does not
-- fail the renewal of the other locks.
local function renew_each(holds, extend)
  local held, lease, keys_per_owner = {}, tonumber(ARGV[2]), #KEYS / (#ARGV - 2)
  for i = 1, #ARGV - 2 do
    local first, last = (i - 1) * keys_per_owner + 1, i * keys_per_owner
    held[i] = holds(ARGV[i + 2], unpack(KEYS, first, last)) and 1 or 0
    if held[i] == 1 and lease > 0 then
      extend(lease, ARGV[i + 2], unpack(KEYS, first, last))
    end
  end
  return held
end
