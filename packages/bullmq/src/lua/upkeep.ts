/** All of a watching process's periodic work. When nothing is due, its cost is constant. */
export const poll = /* lua */ `
local function free(job)
  if job.state == 'running' then
    job.crashes = (job.crashes or 0) + 1
    if job.isAlone then job.loneCrashes = (job.loneCrashes or 0) + 1 end
    call('HSET', jobKey(job.id), 'attempts', withAttempt(job, cjson.encode({
      attempt = job.attempt, outcome = 'crashed', startedAt = job.startedAt, finishedAt = realNow,
    })))
  end
  endClaim(job)
  job.hasLapsed, job.graceEnd = true, nil
  if isFinished(job) then sync(job) else park(job) end
  publish('poll')
end

-- A gap in the polls may have been an outage, in which live workers could not renew their claims.
-- They get time to do so, but only once for each renewal, or repeated gaps would never free a job.
local LONGEST_GAP, GRACE = 2500, 3000
local function freeLapsedClaims()
  local times = call('HMGET', base .. 'meta', 'polledAt', 'graceEnd')
  local hadGap = input.hasFailed or realNow - (tonumber(times[1]) or 0) > LONGEST_GAP
  local graceEnd = hadGap and realNow + GRACE or tonumber(times[2])
  -- A full Redis refuses this, and the poll must still remove expired jobs.
  redis.pcall('HSET', base .. 'meta', 'polledAt', realNow, 'graceEnd', graceEnd)

  local jobs, hasMore = dueJobs('leases', realNow)
  for _, job in ipairs(jobs) do
    if realNow < graceEnd and job.graceEnd ~= tonumber(call('ZSCORE', base .. 'leases', job.id)) then
      job.graceEnd = graceEnd
      call('ZADD', base .. 'leases', graceEnd, job.id)
    else
      free(job)
    end
    save(job)
  end
  return hasMore
end

local function resumeSyncing()
  local members = upTo(base .. 'unsynced', realNow, BATCH)
  for _, member in ipairs(members) do
    local id, queue = member:match('^(%S+) (.*)$')
    syncAgain(id, queue)
    local ticket = tickets[ticketPlaces[id] or 0]
    if ticket and (ticket.action == 'issue' or ticket.action == 'remove') then
      markUnsynced(id, queue)
    else
      call('ZREM', base .. 'unsynced', member)
    end
  end
  return #members == BATCH
end

local function eraseExpired()
  local jobs, hasMore = dueJobs('expired', realNow)
  for _, job in ipairs(jobs) do
    if job.token then call('ZADD', base .. 'expired', realNow + LINGER, job.id) else erase(job) end
  end
  return hasMore
end

local hasMore = false
for _, step in ipairs({ expire, eraseExpired, resumeSyncing, promoteDue, freeLapsedClaims }) do
  hasMore = step() or hasMore
end

local busy = {}
for _, queue in ipairs(call('SMEMBERS', base .. 'busy')) do
  local ready = call('ZCARD', base .. 'ready:' .. queue)
  if ready == 0 and call('EXISTS', base .. 'parked:' .. queue) == 0 then
    call('SREM', base .. 'busy', queue)
  elseif not controlsOf(queue).isPaused then
    busy[#busy + 1] = { queue = queue, ready = ready, lanes = lanesOf(queue) }
  end
end

local nextJob, nextTick = firstScore(base .. 'delayed'), firstScore(base .. 'schedule-times')
local controlsVersion = meta[3] or ''
return {
  hasMore = hasMore, busy = busy,
  nextJobIn = nextJob and nextJob - now, nextTickIn = nextTick and nextTick - now,
  controlsVersion = controlsVersion,
  controls = controlsVersion ~= input.controlsVersion and call('HGETALL', base .. 'controls') or nil,
}
`;

/** Brings the indexes up to date before a look-up. True if it must be called again. */
export const refresh = /* lua */ `
local hasMore = promoteDue()
return expire() or hasMore
`;

/**
 * Finds the jobs that BullMQ will never hand out: the ticket is active and nobody has claimed the
 * job, or the ticket is gone. That is also true for an instant of any job on its way to a worker,
 * so only those that were suspects in the audit before are repaired. Gives the new suspects.
 */
export const audit = /* lua */ `
local suspects = {}
local ids = input.isDrained and call('ZRANGE', base .. 'ready:' .. input.queue, 0, BATCH - 1) or {}
for _, id in ipairs(input.active) do ids[#ids + 1] = id end

for _, id in ipairs(ids) do
  local job = load(id)
  local version = job and job.version or 0
  if job and job.token then
    suspects[id] = nil
  elseif input.suspects[id] ~= version then
    suspects[id] = version
  elseif job and job.state == 'waiting' then
    withdraw(job)
    park(job)
    save(job)
    publish('poll')
  else
    syncAgain(id, input.queue)
  end
end
return suspects
`;

export const fastForward = /* lua */ `
local passed = input
for _, key in ipairs({ 'delayed', 'schedule-times' }) do
  passed = math.min(passed, math.max(0, (firstScore(base .. key) or math.huge) - now))
end
for _, queue in ipairs(call('SMEMBERS', base .. 'busy')) do
  for _, lane in ipairs(lanesOf(queue)) do passed = math.min(passed, lane.opensIn or passed) end
end
call('HSET', base .. 'meta', 'offset', offset + math.ceil(passed))
publish('poll')
return passed
`;

/** Deletes a batch of jobs. With the last, it deletes all else but the names of the queues. */
export const clear = /* lua */ `
local queues = call('SMEMBERS', base .. 'queues')
local keys = { base .. 'expired' }
for _, queue in ipairs(queues) do
  for _, state in ipairs(input) do keys[#keys + 1] = indexKey(state, queue) end
end
for _, key in ipairs(keys) do
  local ids = call('ZRANGE', key, 0, BATCH - 1)
  for _, id in ipairs(ids) do
    local job = load(id)
    if job.token then endClaim(job) end
    erase(job)
  end
  if #ids > 0 then return { hasMore = true } end
end

for _, queue in ipairs(queues) do call('DEL', base .. 'hour:' .. queue) end
for _, key in ipairs({ 'controls', 'rates', 'schedules', 'schedule-keys', 'schedule-times' }) do
  call('DEL', base .. key)
end
call('HSET', base .. 'meta', 'controls', stamp())
publish('poll')
return { queues = queues }
`;
