-- Marks a folder in the store as garbage after `delay`, unless its job is accepted first.
local id, delay = unpack(args)
if redis.call('EXISTS', ns .. 'job:' .. id) == 0 then
  redis.call('ZADD', ns .. 'garbage', now + delay, id)
end
