export const get = /* lua */ `
local function waitReason(job)
  if controlsOf(job.queue).isPaused then return 'resume' end
  if job.token then return 'worker' end
  if isBlocked(job) then return 'order' end
  if freePlaces(job.concurrency) == 0 then return 'concurrency' end
  return freeStarts(job.rate) == 0 and 'rate' or 'worker'
end

local function describe(job)
  local fields = call('HMGET', jobKey(job.id), 'call', 'progress', 'result', 'error', 'attempts')
  local state = job.state == 'delayed' and job.runAt <= now and 'waiting' or job.state
  local isExpired = job.expiresAt and job.expiresAt <= realNow or nil
  return {
    id = job.id, queue = job.queue, name = job.name, state = state, priority = job.priority,
    waitingFor = state == 'waiting' and waitReason(job) or nil,
    tags = job.tags, attempt = job.attempt, recovered = job.recovered == true, isExpired = isExpired,
    call = not isExpired and fields[1] or nil, progress = fields[2] or nil,
    result = fields[3] or nil, error = fields[4] or nil, attempts = fields[5] or '',
    createdAt = math.floor(job.created / 1000), runAt = job.runAt - (job.finishedAt and 0 or offset),
    startedAt = state == 'running' and job.startedAt or nil, finishedAt = job.finishedAt,
  }
end

local jobs = {}
for index, id in ipairs(input) do
  local job = resolve(id)
  jobs[index] = job and describe(job) or false
end
return jobs
`;

const INDEXES = /* lua */ `
local filter = input.filter
local function stampOf(instant) return string.format('%.0f', instant * 1000) end
local min = filter.since and stampOf(filter.since) or '-inf'
local max = filter['until'] and '(' .. stampOf(filter['until']) or '+inf'

local keys = {}
for _, queue in ipairs(filter.queue and { filter.queue } or call('SMEMBERS', base .. 'queues')) do
  for _, state in ipairs(filter.states) do
    keys[#keys + 1] = input.byFailure and base .. 'dead:' .. queue or indexKey(state, queue)
  end
end
`;

/** For a filter that the indexes answer by themselves. */
export const count = /* lua */ `${INDEXES}
local total = 0
for _, key in ipairs(keys) do total = total + call('ZCOUNT', key, min, max) end
return total
`;

/** Looks at the next `input.size` jobs, the newest first. Gives those that match. */
export const scan = /* lua */ `${INDEXES}
if filter.tag then keys = { base .. 'tag:' .. filter.tag } end
if input.after and tonumber(input.after) < (tonumber(max:sub(2)) or math.huge) then
  max = '(' .. input.after
end

local entries = {}
for _, key in ipairs(keys) do
  local found = call('ZREVRANGEBYSCORE', key, max, min, 'WITHSCORES', 'LIMIT', 0, input.size)
  for index = 1, #found, 2 do
    entries[#entries + 1] = { id = found[index], score = tonumber(found[index + 1]) }
  end
end
table.sort(entries, function(a, b) return a.score > b.score end)

local states = {}
for _, state in ipairs(filter.states) do states[state] = true end
local function matches(id)
  if not (filter.tag or filter.name or filter.error) then return true end
  local job = load(id)
  return states[job.state] and job.queue == (filter.queue or job.queue)
    and job.name == (filter.name or job.name) and job.errorName == (filter.error or job.errorName)
end

local found, position = {}, nil
for index = 1, math.min(#entries, input.size) do
  position = string.format('%.0f', entries[index].score)
  if matches(entries[index].id) then
    found[#found + 1] = { id = entries[index].id, position = position }
  end
end
return { found = found, next = #entries >= input.size and position or nil }
`;

export const deadGroups = /* lua */ `return call('HGETALL', base .. 'dead-groups')`;

export const queues = /* lua */ `
local function oldestWaiting(queue)
  local runAt = now
  for _, set in ipairs({ 'ready:', 'parked:' }) do
    local id = call('ZRANGE', base .. set .. queue, 0, 0)[1]
    if id then runAt = math.min(runAt, load(id).runAt) end
  end
  return now - runAt
end

local function lastHour(queue)
  local totals = { completed = 0, recovered = 0, retried = 0, dead = 0 }
  local fields = call('HGETALL', base .. 'hour:' .. queue)
  for index = 1, #fields, 2 do
    local minute, outcome = fields[index]:match('(%d+) (%a+)')
    if tonumber(minute) >= math.floor(realNow / 60000) - 60 then
      totals[outcome] = totals[outcome] + fields[index + 1]
    end
  end
  return totals
end

local all = {}
for index, queue in ipairs(call('SMEMBERS', base .. 'queues')) do
  all[index] = {
    queue = queue, controls = controlsOf(queue),
    oldestWaiting = oldestWaiting(queue), lastHour = lastHour(queue),
  }
  for _, state in ipairs({ 'waiting', 'delayed', 'running', 'dead' }) do
    all[index][state] = call('ZCARD', indexKey(state, queue))
  end
end
return all
`;
