"""The ledger in Redis: its connection, job records, fleet figures and Lua scripts."""
