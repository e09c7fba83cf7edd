-- Replaces one file's record if it is still the one that the caller read. Returns 1 if the record
-- is now the caller's, so that a call sent twice gets the same answer.
--
-- KEYS[1]   watch:<id>   hash   a file's key -> its record, as JSON
local key, expected, new = unpack(ARGV)
local stored = redis.call('HGET', KEYS[1], key) or ''
if stored == expected then
  redis.call('HSET', KEYS[1], key, new)
  return 1
end
return stored == new and 1 or 0
