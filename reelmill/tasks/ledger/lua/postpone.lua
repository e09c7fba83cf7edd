-- Makes a pending delivery due after `delay`. It is not a try: the count and the error stay.
allow_writes_when_full()
local id, times_ended, kind, delay = unpack(args)
local state = redis.call('HMGET', ns .. 'job:' .. id, 'ending', kind .. '.status')
if state[1] == times_ended and state[2] == 'pending' then
  redis.call('ZADD', ns .. 'outbox:' .. kind, now + delay, id)
end
