-- Gives queued jobs a lease and their next attempt number. After the worker and the lease come
-- pairs of id and token. Returns a JSON list of their records, with false for a duplicate message.
-- The token lets the same call, sent again, get the same attempt.
local worker, lease = args[1], args[2]

local function claim(id, token)
  local job = load(id)
  if not job then return false end
  if job.status == 'queued' then
    move(job, 'running')
    redis.call('HINCRBY', job.key, 'attempt', 1)
    redis.call('HINCRBY', job.key, 'attempts', 1)
    redis.call('HSET', job.key, 'token', token, 'worker', worker, 'started', now)
  elseif job.status ~= 'running' or redis.call('HGET', job.key, 'token') ~= token then
    return false
  end
  redis.call('ZADD', ns .. 'timers', now + lease, id)
  return redis.call('HGETALL', job.key)
end

even_when_full()
local records = {}
for i = 3, #args, 2 do records[#records + 1] = claim(args[i], args[i + 1]) end
return cjson.encode(records)
