-- How either semaphore's supply of permits is set, changed and read.

if op == 'init' then
  return init()
elseif op == 'add' then
  return once(credit)
elseif op == 'count' then
  return count()
end
