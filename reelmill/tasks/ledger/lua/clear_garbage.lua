-- Records that all of a job's data has left the store.
redis.call('ZREM', ns .. 'garbage', args[1])
redis.call('HDEL', ns .. 'deleted', args[1])
