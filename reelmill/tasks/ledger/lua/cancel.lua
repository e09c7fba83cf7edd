-- Ends a job that has not ended. Its worker learns of it at the next beat.
local job = load(args[1])
if job and not is_final(job) then
  redis.call('HDEL', job.key, 'error_code', 'error')
  conclude(job, 'cancelled')
end
