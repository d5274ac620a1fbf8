-- Runs several calls of one shape, each with its own KEYS and ARGV and its own result or error. `run` is
-- the kind's script as a function. The last argument is the number of calls.

local all_keys, all_args, results = KEYS, ARGV, {}
local calls = tonumber(all_args[#all_args])
local key_count, arg_count = #all_keys / calls, (#all_args - 1) / calls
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
