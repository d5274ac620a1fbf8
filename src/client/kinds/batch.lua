-- The end of the batch form of a lock's script, which runs several calls in one EVAL. Before this file come
-- common.lua and the lock's own script, wrapped in the function `run`.
--
-- KEYS and ARGV hold the keys and arguments of all the calls, one call after another, and every call has the
-- same number of each. The last argument is the number of calls. The reply has one result or error for each
-- call.

local all_keys, all_args, results = KEYS, ARGV, {}
local calls = tonumber(all_args[#all_args])
local key_count, arg_count = #all_keys / calls, (#all_args - 1) / calls
-- `run` reads these variables, and `op`, `owner` and `key`, which are all locals of common.lua.
KEYS, ARGV = {}, {}
for call = 0, calls - 1 do
  for i = 1, key_count do
    KEYS[i] = all_keys[call * key_count + i]
  end
  for i = 1, arg_count do
    ARGV[i] = all_args[call * arg_count + i]
  end
  op, owner, key = ARGV[1], ARGV[2], KEYS[1]
  local ok, result = pcall(run)
  if not ok and type(result) ~= 'table' then
    result = { err = result }
  end
  results[call + 1] = result or false
end
return results
