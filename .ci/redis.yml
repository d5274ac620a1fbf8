# What Redis adds to Lua 5.1, as far as our scripts use it. selene reads this.
base: lua51
globals:
  ARGV:
    any: true
  KEYS:
    any: true
  redis:
    any: true
