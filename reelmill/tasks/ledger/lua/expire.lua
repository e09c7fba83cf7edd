-- Removes jobs that ended `keep` ago and have nothing left to deliver. Returns how many.
local keep, limit = unpack(args)
local old = redis.call('ZRANGEBYSCORE', ns .. 'ended', '-inf', now - keep, 'LIMIT', 0, limit)
for _, id in ipairs(old) do
  local job = load_job(id)
  if job then remove_record(job) else redis.call('ZREM', ns .. 'ended', id) end
end
return #old
