// `workers` has what a worker says of itself. `heartbeats` has the little that changes, or that
// every other worker reads each second.

const SIGNS = /* lua */ `
local function allSigns()
  local all = call('HVALS', base .. 'heartbeats')
  for index, json in ipairs(all) do
    all[index] = cjson.decode(json)
    all[index].silentFor = math.max(0, realNow - all[index].lastSeenAt)
  end
  return all
end

local function claimsOf(worker)
  local jobs = {}
  for _, id in ipairs(call('SMEMBERS', base .. 'claims:' .. worker)) do jobs[#jobs + 1] = load(id) end
  return jobs
end
`;

/** Gives nothing if it needs `input.info`, which the caller leaves out while that has not changed. */
export const heartbeat = /* lua */ `${SIGNS}
local signs = input.signs
local stored = readJson('heartbeats', signs.id)
if not (input.info or stored and stored.revision == signs.revision) then return nil end
if input.info then call('HSET', base .. 'workers', signs.id, input.info) end
signs.startedAt = stored and stored.startedAt or input.startedAt or realNow
signs.registered, signs.lastSeenAt = stored and stored.registered or stamp(), realNow
call('HSET', base .. 'heartbeats', signs.id, cjson.encode(signs))

local minute = math.floor(realNow / 60000)
for _, outcome in ipairs(input.outcomes) do
  call('HINCRBY', base .. 'outcomes:' .. minute, outcome.field, outcome.count)
end
if #input.outcomes > 0 and call('ZADD', base .. 'outcome-minutes', minute, minute) == 1 then
  for _, old in ipairs(upTo(base .. 'outcome-minutes', minute - 61, BATCH)) do
    call('UNLINK', base .. 'outcomes:' .. old)
    call('ZREM', base .. 'outcome-minutes', old)
  end
end

local claims = {}
for index, job in ipairs(claimsOf(signs.id)) do
  claims[index] = {
    id = job.id, token = job.token, isFinished = isFinished(job) or nil,
    inboxVersion = job.isWorkflow and (job.inboxVersion or 0),
  }
end

local info = redis.pcall('INFO', 'server')
return {
  claims = claims, workers = allSigns(), startedAt = signs.startedAt, wasUnknown = not stored,
  uptime = type(info) == 'string' and tonumber(info:match('uptime_in_seconds:(%d+)')) or nil,
}
`;

export const evict = /* lua */ `${SIGNS}
local signs = readJson('heartbeats', input.worker)
if not signs or math.max(0, realNow - signs.lastSeenAt) < input.silentFor then return end

for _, job in ipairs(claimsOf(input.worker)) do
  if job.state == 'running' then
    if not signs.isLeaving then
      job.crashes = (job.crashes or 0) + 1
      if job.isAlone then job.loneCrashes = (job.loneCrashes or 0) + 1 end
    end
    addAttempt(job, cjson.encode({
      attempt = job.attempt, outcome = signs.isLeaving and 'interrupted' or 'crashed',
      startedAt = job.startedAt, finishedAt = realNow, worker = job.worker,
    }))
  end
  endClaim(job)
  if not isFinished(job) then
    job.hasLapsed = not signs.isLeaving or nil
    enqueue(job)
  end
end
call('UNLINK', base .. 'claims:' .. input.worker)
call('HDEL', base .. 'heartbeats', input.worker)
call('HDEL', base .. 'workers', input.worker)
`;

export const workers = /* lua */ `${SIGNS}
local all = allSigns()
table.sort(all, function(a, b)
  return a.startedAt < b.startedAt or a.startedAt == b.startedAt and a.registered < b.registered
end)
for _, worker in ipairs(all) do
  worker.info, worker.running = call('HGET', base .. 'workers', worker.id), 0
  for _, job in ipairs(claimsOf(worker.id)) do
    if job.state == 'running' then worker.running = worker.running + 1 end
  end
end
return all
`;

export const outcomes = /* lua */ `
local totals = {}
local first = math.floor(realNow / 60000) - math.min(input, 60)
for _, minute in ipairs(call('ZRANGEBYSCORE', base .. 'outcome-minutes', first, '+inf')) do
  local counts = call('HGETALL', base .. 'outcomes:' .. minute)
  for index = 1, #counts, 2 do
    totals[counts[index]] = (totals[counts[index]] or 0) + counts[index + 1]
  end
end
return totals
`;
