-- Commits an attempt's result. Gives 1 if this attempt's result is the job's, else 0.
local id, attempt, status, result, code, message = unpack(args)
local job = load(id)
if not job then
  redis.call('ZADD', ns .. 'garbage', now, id)  -- deleted while it ran; it may have stored more
  return 0
end
if not holds(job, attempt) then
  return redis.call('HGET', job.key, 'result') == result and 1 or 0
end
redis.call('HDEL', job.key, 'error_code', 'error')
if result ~= '' then redis.call('HSET', job.key, 'result', result) end
if code ~= '' then redis.call('HSET', job.key, 'error_code', code, 'error', message) end
conclude(job, status)
return 1
