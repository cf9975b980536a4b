export const get = /* lua */ `
local function waitReason(job)
  if controlsOf(job.queue).isPaused then return 'resume' end
  if job.token then return 'worker' end
  if waitsForEarlierJob(job) then return 'order' end
  if freePlaces(job.concurrency) == 0 then return 'concurrency' end
  return freeTokens(job.rate) == 0 and 'rate' or 'worker'
end

local function keysOf(job)
  local debounce = job.debounce and { key = job.debounce }
  local keys = { dedupe = job.dedupe, debounce = debounce, concurrency = job.concurrency, rate = job.rate }
  return next(keys) and keys
end

local function describe(job)
  local fields = call('HMGET', jobKey(job.id), 'progress', 'result', 'error', 'attempts')
  local state = job.state == 'delayed' and job.runAt <= now and 'waiting' or job.state
  local isExpired = job.expiresAt and job.expiresAt <= realNow or nil
  return {
    id = job.id, queue = job.queue, name = job.name, state = state, priority = job.priority,
    waitingFor = state == 'waiting' and waitReason(job) or job.suspendedFor,
    classes = state == 'waiting' and job.classes or nil,
    tags = job.tags, attempt = job.attempt, recovered = job.recovered == true, isExpired = isExpired,
    call = input.withCall and not isExpired and call('HGET', jobKey(job.id), 'call') or nil,
    progress = fields[1] or nil, result = fields[2] or nil, error = fields[3] or nil,
    attempts = fields[4] or '', createdAt = math.floor(job.created / 1000),
    runAt = job.runAt - (job.finishedAt and 0 or offset), finishedAt = job.finishedAt,
    startedAt = state == 'running' and job.startedAt or nil,
    worker = state == 'running' and job.worker or nil,
    keys = keysOf(job), isStopping = job.token and isFinished(job) or nil,
    endsItself = endsItself(job),
    isCancelling = isCancelling(job) or nil,
    isWorkflow = job.isWorkflow, parent = job.parents and job.parents[1].id, children = job.children,
  }
end

local jobs = {}
for index, id in ipairs(input.ids) do
  local job = resolve(id)
  jobs[index] = job and describe(job) or false
end
return jobs
`;

export const follow = /* lua */ `
for _, id in ipairs(input) do
  local job = resolve(id)
  if job and not job.isWatched then
    job.isWatched = true
    save(job)
  end
end
`;

/** The indexes that together have the jobs of the filter's states, queue and name. */
const INDEXES = /* lua */ `
local filter = input.filter
local function listOf(given) return type(given) == 'table' and given or { given } end
local methods = {}
for _, method in ipairs(listOf(filter.name)) do methods[method] = true end
local function stampOf(instant) return string.format('%.0f', instant * 1000) end
local min = filter.since and stampOf(filter.since) or '-inf'
-- A job is created before it finishes. In a burst, stamps can be a little ahead of the clock.
local createdBefore = math.min(filter['until'] or math.huge, (filter.finishedBefore or math.huge) + 1000)
local max = createdBefore < math.huge and '(' .. stampOf(createdBefore) or '+inf'

local keys = {}
for _, name in ipairs(filter.states) do
  if input.byFailure then
    keys[1] = base .. 'dead' .. (filter.queue and ':' .. filter.queue or '')
  elseif not filter.name then
    keys[#keys + 1] = base .. (filter.queue and 'index:' .. name .. ':' .. filter.queue or 'all:' .. name)
  else
    for method in pairs(methods) do
      for _, queue in ipairs(call('SMEMBERS', base .. 'queues-of:' .. method)) do
        if queue == (filter.queue or queue) then
          keys[#keys + 1] = base .. 'named:' .. name .. ':' .. queue .. ':' .. method
        end
      end
    end
  end
end

local function sizeOf(indexes)
  local total = 0
  for _, key in ipairs(indexes) do total = total + call('ZCOUNT', key, min, max) end
  return total
end
`;

/** For a filter that the indexes answer by themselves. */
export const count = /* lua */ `${INDEXES}
return sizeOf(keys)
`;

/** Looks at the next `input.size` jobs of the smallest index that fits. Gives those that match. */
export const scan = /* lua */ `${INDEXES}
local function prefer(key)
  if sizeOf({ key }) < sizeOf(keys) then keys = { key } end
end
local tags = listOf(filter.tag)
for _, tag in ipairs(tags) do prefer(base .. 'tag:' .. tag) end
if filter.parent then prefer(base .. 'children:' .. filter.parent) end

local position = tonumber(input.after)
if position and input.isOldestFirst then
  if position >= (filter.since or 0) * 1000 then min = '(' .. input.after end
elseif position and position < createdBefore * 1000 then
  max = '(' .. input.after
end

local entries = {}
for _, key in ipairs(keys) do
  local found = input.isOldestFirst
    and call('ZRANGEBYSCORE', key, min, max, 'WITHSCORES', 'LIMIT', 0, input.size)
    or call('ZREVRANGEBYSCORE', key, max, min, 'WITHSCORES', 'LIMIT', 0, input.size)
  for index = 1, #found, 2 do
    entries[#entries + 1] = { id = found[index], score = tonumber(found[index + 1]) }
  end
end
local sign = input.isOldestFirst and 1 or -1
table.sort(entries, function(a, b) return sign * a.score < sign * b.score end)

local states = {}
for _, name in ipairs(filter.states) do states[name] = true end
local function isIn(index, name, id) return not name or call('ZSCORE', base .. index .. name, id) end
local function isInGroup(job)
  for _, link in ipairs(job.parents) do
    if link.id == filter.parent and link.group == filter.group then return true end
  end
end
local function matches(id)
  if not input.readsRecords then return true end
  for _, tag in ipairs(tags) do
    if not isIn('tag:', tag, id) then return false end
  end
  local job = load(id)
  return job and states[job.state] and job.queue == (filter.queue or job.queue)
    and (not filter.name or methods[job.name]) and job.errorName == (filter.error or job.errorName)
    and (not filter.finishedBefore or (job.finishedAt or math.huge) < filter.finishedBefore)
    and isIn('children:', filter.parent, id) and (not filter.group or isInGroup(job))
end

local found, last = {}, nil
for index = 1, math.min(#entries, input.size) do
  last = string.format('%.0f', entries[index].score)
  if matches(entries[index].id) then found[#found + 1] = { item = entries[index].id, position = last } end
end
return { found = found, next = #entries >= input.size and last or nil }
`;

export const deadGroups = /* lua */ `return call('HGETALL', base .. 'dead-groups')`;

export const neededKeys = /* lua */ `
local function holdersOf(job)
  if job.dedupe then return dedupeHolders(job.dedupe) end
  local holders = {}
  for _, id in ipairs(call('LRANGE', debounceKey(job), 0, -1)) do
    local holder = load(id)
    if holder and not isFinished(holder) then holders[#holders + 1] = id end
  end
  return holders
end

local found = {}
for index, id in ipairs(input) do
  local job = load(id)
  local key = job and job.state == 'dead' and (job.dedupe or job.debounce)
  found[index] = key and { id = id, key = key, created = job.created, holders = holdersOf(job) } or false
end
return found
`;

export const queueNames = /* lua */ `return call('HKEYS', base .. 'declared')`;

export const queues = /* lua */ `
local function describeBacklog(queue, stored)
  local oldest, limited, listed = math.min(now, firstScore(base .. 'prioritized:' .. queue) or now), {}, {}
  for _, kind in ipairs(call('SMEMBERS', base .. 'due-kinds:' .. queue)) do
    local parts, ready, blocked = parseKind(kind), base .. 'ready-jobs:' .. kind, base .. 'blocked-jobs:' .. kind
    for _, key in ipairs({ ready, blocked }) do
      local first = call('ZRANGEBYSCORE', key, 0, 0, 'LIMIT', 0, 1)[1]
      if first then oldest = math.min(oldest, tonumber(first:sub(1, TIME_LENGTH))) end
    end
    local held = call('ZCARD', blocked) + math.max(0, call('ZCARD', ready) - roomFor(parts))
    if #parts.classes > 0 then
      local waiting = call('ZCARD', ready) + call('ZCARD', blocked)
      table.insert(stored.backlog, { name = parts.name, classes = parts.classes, waiting = waiting, limited = held })
      listed[parts.name] = (listed[parts.name] or 0) + waiting
    else
      limited[parts.name] = (limited[parts.name] or 0) + held
    end
  end
  stored.oldestWaiting = now - oldest

  for _, name in ipairs(call('SMEMBERS', base .. 'names:' .. queue)) do
    local waiting = call('ZCARD', base .. 'named:waiting:' .. queue .. ':' .. name) - (listed[name] or 0)
    if waiting > 0 then
      table.insert(stored.backlog, { name = name, waiting = waiting, limited = limited[name] or 0 })
    end
  end
end

local all = {}
for _, queue in ipairs(call('SMEMBERS', base .. 'queues')) do
  local stored = { queue = queue, controls = controlsOf(queue), oldestWaiting = 0, backlog = {} }
  for _, name in ipairs({ 'waiting', 'delayed', 'running', 'dead' }) do
    stored[name] = call('ZCARD', base .. 'index:' .. name .. ':' .. queue)
  end
  if stored.waiting > 0 then describeBacklog(queue, stored) end
  local hasJobs = stored.waiting + stored.delayed + stored.running + stored.dead > 0
  if hasJobs or call('HEXISTS', base .. 'declared', queue) == 1 then all[#all + 1] = stored end
end
return all
`;
