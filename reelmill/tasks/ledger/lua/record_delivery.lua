-- Records one try at a delivery: delivered, failed for good, or pending again after `delay`.
allow_writes_when_full()
local id, times_ended, kind, tries, status, delay, message = unpack(args)
local job = load_job(id)
if not job or redis.call('HGET', job.key, 'ending') ~= times_ended then return end
if redis.call('HGET', job.key, kind .. '.status') ~= 'pending' then return end
redis.call('HSET', job.key, kind .. '.status', status, kind .. '.tries', tries,
  kind .. '.error', message)
if status == 'pending' then
  redis.call('ZADD', ns .. 'outbox:' .. kind, now + delay, id)
  return
end
redis.call('ZREM', ns .. 'outbox:' .. kind, id)
for other in delivery_kinds(job) do
  if redis.call('HGET', job.key, other .. '.status') == 'pending' then return end
end
redis.call('ZADD', ns .. 'ended', now, id)
