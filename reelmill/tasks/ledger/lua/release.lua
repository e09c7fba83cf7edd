-- Hands a running job back, to be queued again after `delay`.
even_when_full()
local id, attempt, delay, cap, code, message = unpack(args)
local job = load(id)
if holds(job, attempt) then
  take_back(job, tonumber(delay), tonumber(cap), code, message)
elseif not job then
  redis.call('ZADD', ns .. 'garbage', now, id)  -- deleted while it ran; it may have stored more
end
