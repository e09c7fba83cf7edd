-- Claims queued jobs for a worker: each gets a lease and its next attempt number. The arguments are
-- the worker's name and the lease time, then pairs of id and token. Returns a JSON list of their
-- records, with false for a job that is not queued. A repeated token gets the same attempt again.
local worker, lease = args[1], args[2]

local function claim(id, token)
  local job = load_job(id)
  if not job then return false end
  if job.status == 'queued' then
    set_status(job, 'running')
    redis.call('HINCRBY', job.key, 'attempt', 1)
    redis.call('HINCRBY', job.key, 'attempts', 1)
    redis.call('HSET', job.key, 'token', token, 'worker', worker, 'started', now)
  elseif job.status ~= 'running' or redis.call('HGET', job.key, 'token') ~= token then
    return false
  end
  redis.call('ZADD', ns .. 'timers', now + lease, id)
  return redis.call('HGETALL', job.key)
end

allow_writes_when_full()
local records = {}
for i = 3, #args, 2 do records[#records + 1] = claim(args[i], args[i + 1]) end
return cjson.encode(records)
