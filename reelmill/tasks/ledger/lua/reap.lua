-- Requeues jobs whose timer has run out, and finds messages that were popped but never claimed.
-- Its cost does not depend on the backlog. Returns how many jobs it handled.
local lease, max_attempts, limit = tonumber(args[1]), tonumber(args[2]), args[3]

-- Leases could not be renewed while Redis was down, so after a restart they get one more.
local uptime = tonumber(string.match(redis.call('INFO', 'server'), 'uptime_in_seconds:(%d+)'))
local grace = lease - math.max(uptime - 1, 0) * 1000

local due = redis.call('ZRANGEBYSCORE', ns .. 'timers', '-inf', now, 'LIMIT', 0, limit)
for _, id in ipairs(due) do
  local job = load_job(id)
  redis.call('ZREM', ns .. 'timers', id)
  if job and job.status == 'queued' then
    publish(job, true)
  elseif job and job.status == 'running' and grace > 0 then
    redis.call('ZADD', ns .. 'timers', now + math.min(grace, 1000), id)
  elseif job and job.status == 'running' then
    requeue_or_fail(job, 0, max_attempts, 'worker_lost',
      'The worker that ran this job stopped answering.')
  end
end

-- A message whose ticket is below that of the queue's next message has been popped. Its job gets
-- one lease time to be claimed, and is then published again.
local handled = #due
for _, task in ipairs({'transcribe', 'ask'}) do
  for priority = 0, 3 do
    local queue = queue_of(task, priority)
    local next_message = redis.call('LINDEX', ns .. queue, -1)
    local bound = '+inf'
    if next_message then
      local ours, ticket = pcall(function()
        return cjson.decode(next_message).headers.ticket + 0
      end)
      bound = ours and string.format('(%d', ticket) or '-inf'
    end
    local sent = ns .. 'sent:' .. queue
    local popped = redis.call('ZRANGEBYSCORE', sent, '-inf', bound, 'LIMIT', 0, limit)
    for _, id in ipairs(popped) do
      redis.call('ZREM', sent, id)
      redis.call('ZADD', ns .. 'timers', now + lease, id)
    end
    handled = handled + #popped
  end
end
return handled
