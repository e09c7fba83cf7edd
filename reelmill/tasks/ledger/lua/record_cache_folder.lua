-- Keeps the name of a deleted job's memory folder until its garbage is cleared.
even_when_full()
local id, folder = unpack(args)
if redis.call('HEXISTS', ns .. 'deleted', id) == 1 then
  redis.call('HSET', ns .. 'deleted', id, folder)
end
