-- Stores the name of a deleted job's media cache folder until its garbage is cleared.
allow_writes_when_full()
local id, folder = unpack(args)
if redis.call('HEXISTS', ns .. 'deleted', id) == 1 then
  redis.call('HSET', ns .. 'deleted', id, folder)
end
