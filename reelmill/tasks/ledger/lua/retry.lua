-- Queues a failed or cancelled job again, with all its attempts. `ending` is the ending that the
-- caller saw, so that a call sent twice cannot undo a later one.
local id, ending = unpack(args)
local job = load(id)
if not job or (job.status ~= 'failed' and job.status ~= 'cancelled') then return end
if redis.call('HGET', job.key, 'ending') ~= ending then return end
clear_ending(job)
redis.call('HDEL', job.key, 'failures', 'error_code', 'error', 'result', 'finished', 'progress')
move(job, 'queued')
publish(job, false)
