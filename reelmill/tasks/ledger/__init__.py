"""The ledger in Redis: its connection, job records, fleet statistics and Lua scripts."""
