-- Returns the sizes of a scope's indexes for the statuses that follow it, all at one moment.
local sizes = {}
for i = 2, #args do
  sizes[i - 1] = redis.call('ZCARD', ns .. 'index:' .. args[1] .. ':' .. args[i])
end
return sizes
