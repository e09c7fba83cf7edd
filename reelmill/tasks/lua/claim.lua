-- Gives a queued job a lease and its next attempt number, and returns its record.
-- A duplicate message gets nothing. `token` lets the same call, sent again, get the same attempt.
local id, token, worker, lease = unpack(args)
local job = load(id)
if not job then return {} end
if job.status == 'queued' then
  move(job, 'running')
  redis.call('HINCRBY', job.key, 'attempt', 1)
  redis.call('HINCRBY', job.key, 'attempts', 1)
  redis.call('HSET', job.key, 'token', token, 'worker', worker, 'started', now)
elseif job.status ~= 'running' or redis.call('HGET', job.key, 'token') ~= token then
  return {}
end
redis.call('ZADD', ns .. 'timers', now + lease, id)
return redis.call('HGETALL', job.key)
