-- Pops up to ARGV[1] messages from the first of KEYS that has any. Returns that key's position and
-- the messages. It runs without the prelude. `reap` finds the messages of a lost reply.
for position, key in ipairs(KEYS) do
  local reply = {position - 1}
  for i = 1, math.min(ARGV[1], redis.call('LLEN', key)) do
    reply[i + 1] = redis.call('RPOP', key)
  end
  if #reply > 1 then return reply end
end
return {0}
