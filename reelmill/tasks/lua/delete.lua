-- Forgets a job in any state, which fences its running attempt.
local job = load(args[1])
if job then forget(job) end
