-- Returns the members of an outbox or of `garbage` that are due, and hides them for `hold`.
allow_writes_when_full()
local key, hold, limit = ns .. args[1], args[2], args[3]
local due = redis.call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, limit)
for _, member in ipairs(due) do redis.call('ZADD', key, now + hold, member) end
return due
