-- The operations that both kinds of semaphore have: creating, changing and reading the number of free
-- permits. This file comes last in their scripts, and uses the helpers of counter.lua.

if op == 'init' then
  return create_count()
elseif op == 'add' then
  return run_once(add_free_permits)
elseif op == 'count' then
  return read_count()
end
