-- The opening of every kind's script. KEYS holds the kind's keys, and ARGV one of:
--
--   acquire owner lease detail [fenced]  the token or 0 if granted, else {ms until worth a retry}
--   renew lease owner...                 1 or 0 for each owner; KEYS repeats for each
--   inspect                              {ms left, holders}, or nil if free
--   release owner publish channel ...    1 if that owner held it
--   force '' publish channel             1 if anyone held it
--
-- `detail` is a number of permits, or 'waiting' from a queued kind's caller that will ask again. A grant
-- returns what `fence` gives, and whatever frees the lock calls `wake`.
-- Every operation is safe to repeat. A repeated grant or renewal writes again, because WAIT confirms
-- only what its own connection wrote. Time is the server's, so that clients' clocks need not agree.

local KEYS, ARGV = KEYS, ARGV
local op, owner, key = ARGV[1], ARGV[2], KEYS[1]

local function now()
  local time = redis.call('time')
  return time[1] * 1000 + math.floor(time[2] / 1000)
end

-- Some proxies refuse to publish from a script, which must not fail a release.
local function wake(message, suffix)
  if ARGV[4] ~= '' then
    redis.pcall(ARGV[3], suffix and ARGV[4] .. suffix or ARGV[4], message)
  end
end

local function prolong(name, lease)
  redis.call('pexpire', name, math.max(redis.call('pttl', name), lease))
end

local function fence(fresh)
  return ARGV[5] and redis.call('incrby', KEYS[#KEYS], fresh and 1 or 0) or 0
end

-- Each renew reads with pcall first, so that one key of the wrong type fails no other lease.
local function renew_each(renew)
  local held, lease, width = {}, tonumber(ARGV[2]), #KEYS / (#ARGV - 2)
  for i = 1, #ARGV - 2 do
    held[i] = renew(ARGV[i + 2], lease, unpack(KEYS, (i - 1) * width + 1, i * width)) and 1 or 0
  end
  return held
end
