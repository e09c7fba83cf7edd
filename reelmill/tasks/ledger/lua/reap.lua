-- Requeues what ran out, and finds messages that left a queue without being claimed.
-- Its cost does not depend on the backlog. Gives how many timers it handled.
local lease, cap, limit = tonumber(args[1]), tonumber(args[2]), args[3]

-- Leases could not be renewed while Redis was down, so after a restart they get one more.
local uptime = tonumber(string.match(redis.call('INFO', 'server'), 'uptime_in_seconds:(%d+)'))
local grace = lease - math.max(uptime - 1, 0) * 1000

local due = redis.call('ZRANGEBYSCORE', ns .. 'timers', '-inf', now, 'LIMIT', 0, limit)
for _, id in ipairs(due) do
  local job = load(id)
  redis.call('ZREM', ns .. 'timers', id)
  if job and job.status == 'queued' then
    publish(job, true)
  elseif job and job.status == 'running' and grace > 0 then
    redis.call('ZADD', ns .. 'timers', now + math.min(grace, 1000), id)
  elseif job and job.status == 'running' then
    take_back(job, 0, cap, 'worker_lost', 'The worker that ran this job stopped answering.')
  end
end

-- A ticket below that of the next message to leave has left. It gets one lease to be claimed.
local handled = #due
for _, task in ipairs({'transcribe', 'ask'}) do
  for priority = 0, 3 do
    local queue = queue_of(task, priority)
    local next_out = redis.call('LINDEX', ns .. queue, -1)
    local bound = '+inf'
    if next_out then
      local ours, ticket = pcall(function() return cjson.decode(next_out).headers.ticket + 0 end)
      bound = ours and string.format('(%d', ticket) or '-inf'
    end
    local left = redis.call('ZRANGEBYSCORE', ns .. 'sent:' .. queue, '-inf', bound, 'LIMIT', 0, limit)
    for _, id in ipairs(left) do
      redis.call('ZREM', ns .. 'sent:' .. queue, id)
      redis.call('ZADD', ns .. 'timers', now + lease, id)
    end
    handled = handled + #left
  end
end
return handled
