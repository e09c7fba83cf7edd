-- Replaces one file's record if it is still the one that the caller read. Gives 1 if the record is
-- now the caller's, so that a call sent twice has the same answer.
--
-- KEYS[1]   watch:<id>   hash   a file's key -> its record, as JSON
local key, read, wanted = unpack(ARGV)
local stored = redis.call('HGET', KEYS[1], key) or ''
if stored == read then
  redis.call('HSET', KEYS[1], key, wanted)
  return 1
end
return stored == wanted and 1 or 0
