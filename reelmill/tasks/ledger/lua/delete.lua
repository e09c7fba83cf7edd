-- Forgets a job in any state, which fences its running attempt, and marks its memory to go too.
-- Gives 1 when no attempt can be at work. Else the sweep waits for it to let go, or for one lease.
even_when_full()
local id, lease = unpack(args)
local job = load(id)
if not job then return 0 end
local at_work = job.status == 'running' or (job.status == 'cancelled' and job.attempt ~= '0')
forget(job)
redis.call('HSET', ns .. 'deleted', id, '')
if at_work then redis.call('ZADD', ns .. 'garbage', now + lease, id) end
return at_work and 0 or 1
